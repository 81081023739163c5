"""The HTTP API between a worker and a node's agent."""

from typing import Annotated

from pydantic import BaseModel, Field

from drover.model.common.validation import must_match

CHECKS_PATH = "/v1/checks"  # POST a CheckConfig to run the checks, or GET their latest results.
ABOUT_PATH = "/v1/about"
GPUS_PATH = "/v1/gpus"
CONNECTIONS_PATH = "/v1/connections"  # POST a ConnectionsQuery. It changes nothing.
CLIENTS_PATH = "/v1/clients"
RESET_PATH = "/v1/reset"
REBOOT_PATH = "/v1/reboot"
NUDGE_PATH = "/alerts/agent"  # The route of `drover serve` to which an agent reports a fault.
FAULTS_ONLY = "faults-only"  # A query parameter that omits healthy and skipped results.
TOKEN_HEADER = "X-Drover-Token"  # The API server's proxy does not forward the Authorization header.
MIN_TOKEN_LENGTH = 16
COMMAND_SECONDS = 120  # The timeout of `agent.reset_command` and `agent.reboot_command`.
RESET_SECONDS = COMMAND_SECONDS + 80  # An agent first waits for any checks that are reading its GPUs.
_GPU = r"GPU-[-0-9a-fA-F]{1,60}|[0-9a-fA-F]{4,8}:[0-9a-fA-F]{2}:[0-9a-fA-F]{2}(\.[0-7])?"


class AgentInfo(BaseModel):
    node: str
    boot_id: str
    can_reset: bool
    can_reboot: bool


class AgentGpu(BaseModel):
    uuid: str
    pci: str = ""  # For example, 0000:3b:00.
    index: int  # NVML's index, from the last time that every card was visible.
    pods: list[str] = []  # The namespace/name of each pod to which the kubelet assigned the GPU.


class AgentGpus(BaseModel):
    node: str
    cards: list[AgentGpu] = []


class GpuClient(BaseModel):
    """A process that has a GPU open."""

    pid: int
    name: str
    pod_uid: str = ""  # Empty for a host process.


class GpuClients(BaseModel):
    node: str
    clients: list[GpuClient] = []


class ConnectionsQuery(BaseModel):
    container: Annotated[str, must_match(r"[-0-9a-zA-Z]{12,200}", "a container's id")]  # Any container of the pod.
    ports: Annotated[list[Annotated[int, Field(ge=1, le=65535)]], Field(min_length=1, max_length=100)]


class Connections(BaseModel):
    node: str
    open: Annotated[int, Field(ge=0)]  # The connections that are open to the queried ports.
    accepted: Annotated[int, Field(ge=0)]  # The connections accepted on any port since the pod started.


class AgentRebootRequest(BaseModel):
    """The request names the boot that it ends, so a late repeat does nothing."""

    node: str
    boot_id: Annotated[str, Field(min_length=1)]


class AgentResetRequest(AgentRebootRequest):
    gpu: Annotated[str, must_match(_GPU, "a GPU's UUID or PCI address")]
    token: Annotated[str, Field(min_length=1, max_length=100)]  # An idempotency key.
