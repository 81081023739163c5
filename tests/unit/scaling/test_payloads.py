"""An activity that was scheduled by 0.1.0 is retried with its old input, which must keep its meaning."""

from datetime import UTC, datetime

import pytest

from drover.model.groups.payloads import GroupTarget
from drover.model.scaling.lifecycle_payloads import FindGroupsInput, ScaleToZeroInput, Transition
from drover.model.scaling.payloads import ScaleUpInput, ScaleUpMode

NOW = datetime(2026, 1, 1, tzinfo=UTC)
OPERATION = {"type": "ScaleGroup", "workflow_id": "scale", "run_id": "1"}
TARGET = GroupTarget(operation=OPERATION, group={"name": "h100"})
CONSTRUCTED = {
    ScaleUpMode.TO_SIZE: ScaleUpInput.to_size(TARGET, 2, NOW),
    ScaleUpMode.EXTRA_NODES: ScaleUpInput.extra_nodes(TARGET, 2, NOW, 1),
    ScaleUpMode.REPLACEMENTS: ScaleUpInput.replacements(TARGET, 2, NOW, 1, [], waits_for_stock=True),
    ScaleUpMode.REQUEST_ONLY: ScaleUpInput.request_only(TARGET, 2, NOW, 1, [], ""),
    ScaleUpMode.WATCH_ONLY: ScaleUpInput.watch_only(TARGET, [], NOW),
}


@pytest.mark.parametrize(
    ("stored", "mode"),
    [
        ({}, ScaleUpMode.TO_SIZE),
        ({"one_more": True}, ScaleUpMode.EXTRA_NODES),
        ({"one_more": True, "stops_at_failure": True}, ScaleUpMode.REPLACEMENTS),
        ({"one_more": True, "until_filled": True}, ScaleUpMode.REQUEST_ONLY),
        ({"watched": []}, ScaleUpMode.WATCH_ONLY),
    ],
)
def test_the_stored_flags_and_the_constructor_give_the_same_mode(stored, mode):
    assert ScaleUpInput(target=TARGET, size=2, deadline=NOW, **stored).mode is mode
    assert CONSTRUCTED[mode].model_dump(include=set(stored)) == stored
    assert CONSTRUCTED[mode].mode is mode


@pytest.mark.parametrize(
    ("workflow", "transition"),
    [("DeleteGroup", Transition.DELETE), ("HibernateGroups", Transition.HIBERNATE), ("WakeGroups", Transition.WAKE)],
)
def test_an_input_without_a_transition_takes_it_from_its_workflow(workflow, transition):
    groups = {"operation": OPERATION | {"type": workflow}, "groups": []}
    assert FindGroupsInput.model_validate(groups).transition is transition
    assert ScaleToZeroInput.model_validate({"errand": groups}).transition is transition
