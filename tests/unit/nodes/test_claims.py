from datetime import UTC, datetime

import pytest

from activities.drain.admit import _claim
from drover.model.common.errors import Code, DroverError
from drover.model.common.payloads import NodeTarget
from drover.model.drain.payloads import DrainInput
from drover.model.drain.plan import Plan
from drover.model.nodes.record import NodeRecord
from tests.support.fakes.fleet import OPERATION, node


def test_a_notice_that_is_lifted_between_the_plan_and_the_claim_ends_its_drain():
    now, target = datetime.now(UTC), NodeTarget(operation=OPERATION, node=node("source").ref)
    order = DrainInput(target=target, attempt="a", policy="graceful", deadline=now, notice=True)
    record = NodeRecord(history=[target.history_entry(action, action, "", now) for action in ("held", "resumed")])

    with pytest.raises(DroverError) as refusal:
        _claim(order, Plan(node="source", policy="graceful"), record)

    assert (refusal.value.code, record.claim) == (Code.SUPERSEDED, None)
