"""Tests that a machine that cannot be released stays on record, and causes only one notification."""

from dataclasses import replace
from types import SimpleNamespace
from unittest.mock import AsyncMock, Mock

import pytest
from temporalio.client import WorkflowExecutionStatus, WorkflowFailureError

from activities.scaling import release_surplus
from drover.model.clouds.pools import Machine, MachineState, Pool, PoolState, machine_key
from drover.model.common.errors import Code
from drover.model.common.notifications import NotificationTopic
from drover.model.drain.plan import Blocker
from drover.model.groups.status import SurplusRecord
from drover.model.nodes.record import NodeRecord, Surge
from drover.model.scaling.results import ScalePlan
from drover.temporal.failures import as_failure
from drover.temporal.liveness import OperationTracker
from tests.support.fakes.groups import at, fleet_of, group, member

REFUSAL = Blocker(code=Code.LOCAL_DATA, cause="extra holds the data of db.", way_out="Move the data.")


def temporal_where_every_run_was_refused():
    error = ScalePlan(group="g", size=2, count=1, kept=[REFUSAL]).refusal()
    run = SimpleNamespace(
        describe=AsyncMock(return_value=SimpleNamespace(status=WorkflowExecutionStatus.FAILED, run_id="run")),
        result=AsyncMock(side_effect=WorkflowFailureError(cause=as_failure(error))),
    )
    return SimpleNamespace(get_workflow_handle=Mock(return_value=run))


@pytest.mark.parametrize("bought_for", ["a surge", "a zone"])
async def test_a_refused_release_is_reported_once_and_retried_until_the_machine_is_gone(monkeypatch, bought_for):
    ours = group()
    extra = member(ours, "extra")
    source = member(ours, "source", record=NodeRecord(surge=Surge(node=extra.ref, group="g", at=at(0))))
    machines = [Machine(name, name, f"cloud://{name}", MachineState.RUNNING) for name in ("source", "extra")]
    pool, clock = Pool(name="g", state=PoolState.READY, size=2, machines=machines), Mock(return_value=0)
    monkeypatch.setattr(
        release_surplus, "read_merged_pool", AsyncMock(side_effect=lambda *_: replace(pool, machines=machines))
    )
    monkeypatch.setattr(release_surplus, "is_surge_node_surplus", AsyncMock(return_value=True))
    monkeypatch.setattr(release_surplus, "start_workflow", start := AsyncMock())
    monkeypatch.setattr(release_surplus, "time", SimpleNamespace(time=clock))
    monkeypatch.setattr(release_surplus, "now", lambda: at(0))
    deps = SimpleNamespace(
        fleet=fleet_of(ours, source, extra),
        groups=SimpleNamespace(
            read=AsyncMock(return_value=ours), edit=AsyncMock(side_effect=lambda _, change: change(ours, ours.status))
        ),
        nodes=SimpleNamespace(read=AsyncMock(return_value=source), edit_unless_gone=AsyncMock()),
        liveness=OperationTracker(temporal_where_every_run_was_refused(), "namespace", Mock()),
        notifier=SimpleNamespace(notify=AsyncMock()),
        settings=SimpleNamespace(task_queue="q"),
        temporal=None,
    )
    if bought_for == "a surge":
        for _ in ("one worker", "another"):
            await release_surplus.release_unused_surge(deps, source)
    else:
        ours.status.surplus.append(
            SurplusRecord(key="zone", machines=[machine_key("cloud://extra")], reason="", due=at(0))
        )
    for seconds in (0, 10, 600, 1200):
        clock.return_value = seconds
        await release_surplus.release_surplus_machines(deps, ours)
    assert len({call.args[3] for call in start.call_args_list}) == 3
    assert (start.call_args.args[4].only, start.call_args.args[4].count) == (["extra"], 1)
    [(message,)] = (call.args for call in deps.notifier.notify.call_args_list)
    assert (message.topic, REFUSAL.cause in message.cause) == (NotificationTopic.NEEDS_PERSON, True)
    assert all(words in message.way_out for words in (REFUSAL.way_out, "drover release extra", "drover scale g 2"))
    machines.pop()
    await release_surplus.release_surplus_machines(deps, ours)
    assert ours.status.surplus == []
