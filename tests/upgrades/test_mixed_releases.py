"""During a rolling upgrade, this release's workers read what a later release's have written."""

import json
from typing import get_args

import pytest
from pydantic import BaseModel

from drover.kube.decode.groups import decode_group
from drover.model.alerts.alert import Alert
from drover.model.alerts.state import AlertLog
from drover.model.budgets.slots import NodeBudgetState
from drover.model.common.config_base import ConfigModel
from drover.model.common.errors import DroverError
from drover.model.common.record_base import StoredModel
from drover.model.common.requests import Request
from drover.model.drain.pod_marks import OperationMark
from drover.model.groups.spec import GroupSpec
from drover.model.groups.status import GroupStatus
from drover.model.jobs.moves import JobMove
from drover.model.nodes.record import NodeRecord, Operation
from drover.model.repair.requests import RecallRequest
from drover.temporal.converter import DATA_CONVERTER

REWRITTEN = (NodeRecord, GroupStatus, NodeBudgetState, JobMove, OperationMark)


def models_within(kind):
    """Yield the nested models, except those that people write, in which a worker refuses an unknown field."""
    if isinstance(kind, type) and issubclass(kind, BaseModel) and not issubclass(kind, ConfigModel | Request):
        yield kind
        for field in kind.model_fields.values():
            yield from models_within(field.annotation)
    for argument in get_args(kind):
        yield from models_within(argument)


def test_every_part_of_a_record_keeps_the_fields_that_it_does_not_know():
    parts = {part for record in REWRITTEN for part in models_within(record)}
    assert len(parts) > 30
    assert [part for part in parts if not issubclass(part, StoredModel)] == []


def test_a_later_field_outlasts_a_change_by_this_release():
    ticket = {"operation": {"type": "DrainNode", "workflow_id": "a", "run_id": "b", "later": 1}, "node": "gpu-0"}
    slots = NodeBudgetState.model_validate_json(json.dumps({"queue": [ticket | {"later": 2}], "later": 3})).model_copy(
        deep=True
    )
    slots.holders.append(slots.queue.pop())
    assert json.loads(slots.model_dump_json(exclude_defaults=True)) == {"holders": [ticket | {"later": 2}], "later": 3}


def test_a_later_field_does_not_make_an_operation_another():
    known = {"type": "DrainNode", "workflow_id": "a", "run_id": "b"}
    assert (
        len({OperationMark(operation=Operation(**known)), OperationMark(operation=Operation(**known, later=False))})
        == 1
    )
    assert Operation(**known) != Operation(**known, temporal="other")


def test_a_later_option_is_refused_only_where_it_is_used():
    class Later(RecallRequest):
        gently: bool = False

    def as_it_arrives(request):
        converter = DATA_CONVERTER.payload_converter
        return RecallRequest.parse(*converter.from_payloads(converter.to_payloads([request])))

    assert as_it_arrives(Later(node="gpu-0", auto=True)) == RecallRequest(node="gpu-0", auto=True)
    with pytest.raises(DroverError, match="no field `gently`"):
        as_it_arrives(Later(node="gpu-0", gently=True))


def test_a_deferred_alert_is_stored_without_the_fields_that_it_does_not_use():
    class Later(Alert):
        urgency: int = 0

    log = json.loads(AlertLog(deferred=[Later(node="gpu-0")]).model_dump_json())
    assert log["deferred"] == [{"node": "gpu-0"}]


def test_a_group_that_uses_a_later_field_is_left_alone_and_one_that_does_not_is_read():
    class Later(GroupSpec):
        warm_spares: int = 0

    def as_read(spec):
        return decode_group({"metadata": {"name": "ml"}, "spec": spec.non_default_fields()})

    assert as_read(Later(min_nodes=2)).spec == GroupSpec(min_nodes=2)
    assert "warmSpares" in as_read(Later(warm_spares=1)).unreadable
