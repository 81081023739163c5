from datetime import timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st
from typer.testing import CliRunner

from drover.model.common.enums import Allow, Policy
from drover.model.common.errors import Code, DroverError
from drover.model.common.requests import NodeRequest, UnreadablePayload, as_note
from drover.model.drain.requests import DrainRequest
from drover.model.groups.requests import ApplyRequest, CapacityRequest
from drover.model.repair.requests import RecallRequest, StageRequest
from drover.model.scaling.requests import ScaleRequest
from drover.model.views.find import FindRequest
from starters.cli import app

ATTACHMENT = {"name": "a.txt", "content": "dGV4dA=="}
KINDS = (NodeRequest, DrainRequest, RecallRequest, StageRequest, FindRequest)
FIELDS = sorted({name for kind in KINDS for name in kind.model_fields})
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text() | st.sampled_from(["gpu-3", "evict", "5m"]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(FIELDS) | st.text(), inner, max_size=3),
    max_leaves=6,
)


def refusal(kind, *arguments):
    with pytest.raises(DroverError) as caught:
        kind.parse(*arguments)
    assert caught.value.code is Code.BAD_INPUT
    return str(caught.value)


@pytest.mark.parametrize("typed", ["gpu-3", " GPU-3\n", "node/gpu-3", {"node": "gpu-3"}, {"Node": "gpu-3"}])
def test_a_node_is_named_by_a_bare_string_or_an_object_in_any_case(typed):
    assert DrainRequest.parse(typed) == DrainRequest(node="gpu-3")


@pytest.mark.parametrize("spelling", ["dry_run", "dryRun", "DryRun", "dry-run", "DRY_RUN"])
def test_a_dry_run_is_recognised_however_it_is_spelt(spelling):
    assert DrainRequest.parse({"node": "gpu-3", spelling: True}).dry_run


def test_options_are_read_in_any_case_and_null_takes_the_default():
    typed = {"node": "a", "policy": " Evict", "allow": ["No-Room, bare-pods", "no-room"], "timeout": None}
    request = DrainRequest.parse(typed)
    assert (request.policy, request.allow) == (Policy.EVICT, [Allow.BARE_PODS, Allow.NO_ROOM])
    assert request.timeout == timedelta(minutes=30)
    assert request.options_text == "--policy evict --timeout 30m --allow bare-pods,no-room"


@pytest.mark.parametrize(
    ("fields", "said"),
    [
        ({"polcy": "evict"}, "There is no field `polcy`. Did you mean policy?"),
        ({"zzz": 1}, "The fields are node, reason"),
        ({"dryRun": True, "dry_run": False}, "dry_run is given twice"),
        ({"node": None}, "`node` is missing"),
        ({"node": 3}, "`node`: should be a valid string, not 3"),
        ({"node": "../pods"}, "'../pods' is not a node's name"),
        ({"node": "a" * 254}, "is not a node's name"),
        ({"policy": "wait"}, "`policy`: should be 'graceful' or 'evict', not 'wait'"),
        ({"allow": "everything"}, "`allow`: should be 'bare-pods'"),
        ({"timeout": "30"}, "`timeout`: '30' is not a duration"),
        ({"dry_run": "perhaps"}, "`dry_run`: should be a valid boolean"),
        ({"reason": "x" * 301}, "`reason`: should have at most 300 characters"),
        ({"reason": "\x1b" * 100}, "`reason`: should have at most 300 characters"),
        ({"approve_within": "1h"}, "needs `require_approval`"),
        ({"alongside": ["a"] * 1001}, "at most 1000 items"),
    ],
)
def test_a_wrong_field_is_named(fields, said):
    assert said in refusal(DrainRequest, {"node": "gpu-3", **fields})


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        ((), "`node` is missing"),
        ((None,), "`node` is missing"),
        ((7,), "The input is 7, not an object"),
        ((["gpu-3"],), "not an object"),
        (("gpu-3", "evict"), "The input is 2 values"),
        ((UnreadablePayload("key must be a string"),), "not JSON: key must be a string"),
    ],
)
def test_input_of_the_wrong_shape_gets_an_example(arguments, said):
    message = refusal(NodeRequest, *arguments)
    assert said in message
    assert '{"node": "gpu-3"}' in message


def test_only_a_recall_may_wait():
    assert RecallRequest.parse({"node": "a", "policy": "wait"}).policy is Policy.WAIT


def test_an_override_needs_a_reason():
    assert "needs a `reason`" in refusal(StageRequest, {"override": True, "reason": " "})


def test_a_lookup_needs_a_node_or_a_selector():
    assert "Name a node" in refusal(FindRequest, {"selector": " "})


def test_the_error_for_huge_input_is_short():
    assert len(refusal(DrainRequest, {f"{number}{'x' * 5000}": 1 for number in range(200)})) < 1500


@given(st.sampled_from(KINDS), st.lists(JSON, max_size=2))
def test_any_json_is_a_request_or_a_refusal(kind, arguments):
    try:
        kind.parse(*arguments)
    except DroverError:
        refusal(kind, *arguments)


@given(st.text(st.characters() | st.sampled_from("\x1b\n\ud800"), max_size=50), st.integers(1, 10**6))
def test_a_request_that_passed_once_passes_again_unchanged(reason, seconds):
    request = RecallRequest.parse({"node": "a", "reason": reason, "timeout": seconds, "allow": "no-room"})
    assert RecallRequest.parse(request.model_dump(mode="json")) == request


@pytest.mark.parametrize("other", ["--auto", "--require-approval"])
def test_undoing_a_recall_is_refused_beside_an_option_that_it_would_ignore(other):
    refused = CliRunner().invoke(app, ["recall", "gpu-0", "--undo", other]).exception
    assert (refused.code, other in str(refused)) == (Code.BAD_INPUT, True)


@given(st.lists(st.text() | st.sampled_from(["", "x" * 300, "\x1b[31m" * 60]), max_size=3))
def test_any_text_becomes_a_note_that_a_request_accepts_unchanged(parts):
    note = as_note(*parts)
    assert NodeRequest(node="gpu-3", reason=note).reason == note


def test_a_note_joins_its_non_empty_parts():
    assert (as_note("Scaling to 2", "Too dear"), as_note("Scaling to 2", "")) == (
        "Scaling to 2: Too dear",
        "Scaling to 2",
    )


def test_the_run_that_continues_an_approved_one_needs_no_further_approval_and_names_its_approver():
    asked = NodeRequest.parse({"node": "gpu-3", "by": "ana", "require_approval": True, "approve_within": "1h"})
    assert asked.as_approved() == NodeRequest(node="gpu-3", by="ana")
    assert NodeRequest.parse(asked.as_approved("ana, approved by " + "b" * 300).to_payload()).by.startswith(
        "ana, approved by b"
    )


def test_a_scale_down_of_named_machines_does_not_attach_to_one_that_releases_other_machines():
    def terms(*only):
        return ScaleRequest(group="h100", count=2, only=list(only)).options_text

    assert len({terms(), terms("i-1"), terms("i-1", "i-2")}) == 3
    assert terms("i-1", "i-2") == terms("i-2", "i-1")


@pytest.mark.parametrize(
    ("fields", "explanation"),
    [
        ({"comment": "  "}, "`comment`"),
        ({"count": -1}, "`count`"),
        ({"count": True}, "`count`: should be a whole number"),
        ({"attachments": [ATTACHMENT | {"name": "../a.txt"}]}, "`attachments[0].name`"),
        ({"attachments": [ATTACHMENT | {"content": "not base64"}]}, "is not base64"),
        ({"attachments": [ATTACHMENT, ATTACHMENT]}, "the same name"),
    ],
)
def test_a_wrong_field_of_a_capacity_request_is_named(fields, explanation):
    assert explanation in refusal(CapacityRequest, {"group": "h100", "comment": "For March", **fields})


@pytest.mark.parametrize(
    ("given", "explanation"), [("h100", "`spec` is missing"), ({"group": "h100", "spec": {"minNode": 1}}, "minNodes?")]
)
def test_a_missing_or_misspelt_part_of_an_apply_is_named(given, explanation):
    assert explanation in refusal(ApplyRequest, given)
