from datetime import timedelta
from itertools import count, repeat
from types import SimpleNamespace
from unittest.mock import AsyncMock

import pytest

from drover.control import polling
from drover.model.common.errors import DroverError
from drover.model.common.status import Status

ANSWER = Status(summary="Pause gpu-0")


@pytest.fixture
def silent_run(monkeypatch):
    """A workflow handle that answers its third query. `polls` holds the workers' latest poll time at each check."""

    def make(polls):
        monkeypatch.setattr(polling, "QUERY_TIMEOUT", timedelta())
        monkeypatch.setattr(polling, "latest_polls", AsyncMock(side_effect=({at} for at in polls)))
        monkeypatch.setattr(polling, "_has_started_task", AsyncMock(return_value=False))
        session = SimpleNamespace(last_response_at=0.0, settings=SimpleNamespace(task_queue="drover"))
        return SimpleNamespace(
            id="waits", started_here=False, session=session, status=AsyncMock(side_effect=[None, None, ANSWER])
        )

    return make


async def test_a_status_is_waited_for_while_the_workers_are_only_busy(silent_run):
    assert await polling.await_status(silent_run(count())) == ANSWER


async def test_a_status_is_not_waited_for_when_no_worker_polls(silent_run):
    with pytest.raises(DroverError, match="No worker is serving task queue drover"):
        await polling.await_status(silent_run(repeat(1)))
