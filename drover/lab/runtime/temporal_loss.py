"""Two ways to make Temporal lose every workflow, for testing `drover recover`."""

from contextlib import suppress
from datetime import timedelta
from pathlib import Path

from google.protobuf.duration_pb2 import Duration
from temporalio.api.operatorservice.v1 import DeleteNamespaceRequest
from temporalio.api.workflowservice.v1 import RegisterNamespaceRequest
from temporalio.client import Client
from temporalio.service import RPCError

from drover.lab.waiting import until

_RETENTION = Duration(seconds=int(timedelta(days=1).total_seconds()))


def erase_database(state_dir: Path) -> None:
    """Delete a stopped development server's database. It restarts empty, with a new id for its namespace."""
    for path in state_dir.glob("temporal.db*"):
        path.unlink()


async def replace_namespace(client: Client) -> None:
    """Delete the client's namespace, and create an empty one of the same name."""
    await client.operator_service.delete_namespace(DeleteNamespaceRequest(namespace=client.namespace))
    request = RegisterNamespaceRequest(namespace=client.namespace, workflow_execution_retention_period=_RETENTION)
    await client.workflow_service.register_namespace(request)

    async def is_served() -> bool:
        """Return whether the namespace works yet. The server uses its cached namespaces for some seconds."""
        with suppress(RPCError):
            await client.count_workflows()
            return True
        return False

    await until(is_served, "Temporal to serve the new namespace")
