"""Reads and saves the attachments of a capacity request."""

from base64 import b64encode
from pathlib import Path

from drover.control.session import CALL_TIMEOUT, TemporalSession, WorkflowRun
from drover.model.common.errors import Code, DroverError
from drover.model.common.temporal_names import REQUEST_CAPACITY
from drover.model.groups.requests import MAX_ATTACHED_BYTES, CapacityRequest


def read_attachment(path: Path) -> dict[str, str]:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_ATTACHED_BYTES + 1)
    except OSError as error:
        raise DroverError(Code.BAD_INPUT, f"Cannot read {path}: {error.strerror}.") from error
    return {"name": path.name, "content": b64encode(data).decode()}


async def read_request(session: TemporalSession, workflow_id: str) -> CapacityRequest:
    run = WorkflowRun(session, workflow_id)
    found = await run.describe() if workflow_id.strip() and workflow_id.isprintable() else None
    if found and found.workflow_type == REQUEST_CAPACITY:
        async for event in run.handle.fetch_history_events(page_size=1, rpc_timeout=CALL_TIMEOUT):
            payloads = event.workflow_execution_started_event_attributes.input.payloads
            return CapacityRequest.parse(*await session.client.data_converter.decode(payloads))
    raise DroverError(Code.UNKNOWN_OPERATION, f"There is no request {workflow_id}.", "`drover ops --all` lists them.")


def save_attachments(request: CapacityRequest, folder: Path) -> list[Path]:
    """Write the attachments to `folder` and return their paths. Raise rather than overwrite a file."""
    paths = [folder / attachment.name for attachment in request.attachments]
    try:
        if taken := next((path for path in paths if path.exists()), None):
            raise DroverError(Code.BAD_INPUT, f"{taken} exists.", "Choose another folder.")
        for path, attachment in zip(paths, request.attachments, strict=True):
            folder.mkdir(parents=True, exist_ok=True)
            with path.open("xb") as file:
                file.write(attachment.data)
    except OSError as error:
        raise DroverError(Code.BAD_INPUT, f"Cannot write {error.filename}: {error.strerror}.") from error
    return paths
