import pytest
from hypothesis import given
from hypothesis import strategies as st
from temporalio.api.common.v1 import Payload

from drover.model.common.requests import UnreadablePayload
from drover.model.common.status import Status
from drover.model.drain.requests import DrainRequest
from drover.temporal.converter import DATA_CONVERTER

CONVERTER = DATA_CONVERTER.payload_converter


def payload(data, encoding=b"json/plain"):
    return Payload(metadata={"encoding": encoding}, data=data)


def test_a_request_travels_as_the_json_that_a_person_would_type():
    request = DrainRequest.parse({"node": "gpu-3", "timeout": "90m"})
    [arrived] = CONVERTER.from_payloads(CONVERTER.to_payloads([request]))
    assert arrived["timeout"] == "1h30m"
    assert DrainRequest.parse(arrived) == request


@pytest.mark.parametrize(
    "broken",
    [payload(b"{node: gpu-3}"), payload(b""), payload(b"\xff"), payload(b"[" * 5000), payload(b"x", b"unheard/of")],
    ids=["unquoted", "empty", "not UTF-8", "too deep", "unknown encoding"],
)
def test_a_payload_that_cannot_be_read_still_arrives(broken):
    unreadable, whole = CONVERTER.from_payloads([broken, payload(b'"gpu-3"')])
    assert isinstance(unreadable, UnreadablePayload)
    assert whole == "gpu-3"


def test_a_payload_between_drover_components_is_checked_against_its_type():
    assert CONVERTER.from_payloads([payload(b'{"summary": "x"}')], [Status]) == [Status(summary="x")]
    with pytest.raises(Exception, match=r"(?i)valid"):
        CONVERTER.from_payloads([payload(b"{}")], [Status])


@given(st.binary(), st.sampled_from([b"json/plain", b"json/protobuf", b"binary/null", b"binary/plain", b""]))
def test_no_input_fails_a_workflow_task(data, encoding):
    assert len(CONVERTER.from_payloads([payload(data, encoding)])) == 1
