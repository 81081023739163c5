"""The `moves` settings, which say how long a drain waits for workloads."""

from datetime import timedelta
from typing import Annotated

from pydantic import Field

from drover.model.common.config_base import ConfigModel
from drover.model.common.durations import Delay, Duration
from drover.model.common.validation import must_match


class MoveSettings(ConfigModel):
    join_window: Delay = timedelta(seconds=10)
    """A multi-node job is stopped only when no more of its nodes have been held for this long, so it restarts once."""
    keep_room: Delay = timedelta(hours=2)
    """How long a job that was stopped without enough capacity waits for more, keeping what it has reserved."""
    longest_wait: Duration = timedelta(hours=6)
    """The upper limit on a workload's `let-finish`, its `checkpoint-timeout` and each wait of its cutover."""
    fault_wait: Delay = timedelta(minutes=2)
    """The upper limit on `let-finish` and `checkpoint-timeout` on a recalled node."""
    pull_timeout: Delay = timedelta(minutes=15)
    """How long to wait for an image to be pulled on the destination node. With `0s`, no image is pulled ahead."""
    expendable_priority: Annotated[int, Field(lt=0)] = -10
    """A pod of this priority or lower gives up its capacity to a pod that must move, and needs no capacity itself."""
    cutover_timeout: Delay | None = None
    """How long a pod that is out of traffic has to finish its requests. Default: 5 minutes where Drover can see them,
    and the pod's termination grace period where it cannot. With `0s`, no pod is cut over."""
    cutover_wait: Delay | None = None
    """Replaces `cutover_timeout` for pods whose requests Drover cannot see."""
    routing_delay: Delay = timedelta(seconds=2)
    """How long kube-proxy and other routers take to follow a Service's EndpointSlices."""
    load_balancer_delay: Delay = timedelta(seconds=60)
    """The routing delay for a pod behind a cloud load balancer."""
    dns_delay: Delay = timedelta(seconds=30)
    """The routing delay for a pod behind a headless Service, whose clients cache its address from DNS."""
    metrics_url: Annotated[str, must_match(r"https?://([^\s{}]|\{(address|port)\})+", "a URL")] = (
        "http://{address}:{port}"
    )
    """The base URL at which a worker reads a model server's request count. The metrics path is appended."""
