"""What a worker and a node's agent say to each other."""

from typing import Annotated

from pydantic import BaseModel, Field

from drover.model.common.validation import must_match

CHECKS_PATH = "/v1/checks"  # POST a Brief to run them; GET the latest result of each
ABOUT_PATH = "/v1/about"
GPUS_PATH = "/v1/gpus"
CONNECTIONS_PATH = "/v1/connections"  # POST a ConnectionsQuery; it changes nothing
CLIENTS_PATH = "/v1/clients"
RESET_PATH = "/v1/reset"
REBOOT_PATH = "/v1/reboot"
NUDGE_PATH = "/alerts/agent"  # of `drover serve`
FAULTS_ONLY = "faults-only"  # a query parameter: leave out the results that are healthy or skipped
TOKEN_HEADER = "X-Drover-Token"  # the API server's proxy does not pass Authorization on
MIN_TOKEN_LENGTH = 16
COMMAND_SECONDS = 120  # for `agent.reset_command` and `agent.reboot_command`
RESET_SECONDS = COMMAND_SECONDS + 80  # an agent first waits for the checks that are reading its GPUs
_GPU = r"GPU-[-0-9a-fA-F]{1,60}|[0-9a-fA-F]{4,8}:[0-9a-fA-F]{2}:[0-9a-fA-F]{2}(\.[0-7])?"


class AgentInfo(BaseModel):
    node: str
    boot_id: str
    can_reset: bool
    can_reboot: bool


class AgentGpu(BaseModel):
    uuid: str
    pci: str = ""  # as in 0000:3b:00
    index: int  # NVML's, when it last saw every card
    pods: list[str] = []  # namespace/name of those that the kubelet gave it to


class AgentGpus(BaseModel):
    node: str
    cards: list[AgentGpu] = []


class GpuClient(BaseModel):
    """A process that has a GPU open."""

    pid: int
    name: str
    pod_uid: str = ""  # empty for a process of the host


class GpuClients(BaseModel):
    node: str
    clients: list[GpuClient] = []


class ConnectionsQuery(BaseModel):
    container: Annotated[str, must_match(r"[-0-9a-zA-Z]{12,200}", "a container's id")]  # any one of the pod's
    ports: Annotated[list[Annotated[int, Field(ge=1, le=65535)]], Field(min_length=1, max_length=100)]


class Connections(BaseModel):
    node: str
    open: Annotated[int, Field(ge=0)]  # to those ports
    accepted: Annotated[int, Field(ge=0)]  # on any port, since the pod started


class AgentRebootRequest(BaseModel):
    """It names the boot to end, so a repeat that comes late does nothing."""

    node: str
    boot_id: Annotated[str, Field(min_length=1)]


class AgentResetRequest(AgentRebootRequest):
    gpu: Annotated[str, must_match(_GPU, "a GPU's UUID or PCI address")]
    token: Annotated[str, Field(min_length=1, max_length=100)]  # the same for a repeat
