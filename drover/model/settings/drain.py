"""How long a drain waits for a workload's sake."""

from datetime import timedelta
from typing import Annotated

from pydantic import Field

from drover.model.common.config_base import ConfigModel
from drover.model.common.durations import Delay, Duration
from drover.model.common.validation import must_match


class MoveSettings(ConfigModel):
    join_window: Delay = timedelta(seconds=10)
    """A job stops only when no more of its nodes have been held for this long."""
    keep_room: Delay = timedelta(hours=2)
    """A job that was stopped without room waits this long for it, and keeps the room that it has."""
    longest_wait: Duration = timedelta(hours=6)
    """Caps a workload's `let-finish`, its `checkpoint-timeout` and each wait of its cutover."""
    fault_wait: Delay = timedelta(minutes=2)
    """Caps `let-finish` and `checkpoint-timeout` on a recalled node."""
    pull_timeout: Delay = timedelta(minutes=15)
    """For a destination's image pull. With `0s`, no image is pulled ahead."""
    expendable_priority: Annotated[int, Field(lt=0)] = -10
    """A pod of this priority or lower gives its room to a pod that must move, and needs no room itself."""
    cutover_timeout: Delay | None = None
    """How long a pod that is out of traffic has to finish its requests. Default: 5 minutes where Drover can see them,
    and the pod's termination grace period where it cannot. With `0s`, no pod is cut over."""
    cutover_wait: Delay | None = None
    """Replaces `cutover_timeout` where Drover cannot see a pod's requests."""
    routing_delay: Delay = timedelta(seconds=2)
    """How long kube-proxy and other routers take to follow a Service's EndpointSlices."""
    load_balancer_delay: Delay = timedelta(seconds=60)
    """The same for a pod behind a cloud's load balancer."""
    dns_delay: Delay = timedelta(seconds=30)
    """The same for a pod behind a headless Service, whose clients keep its address for as long as DNS allows."""
    metrics_url: Annotated[str, must_match(r"https?://([^\s{}]|\{(address|port)\})+", "a URL")] = (
        "http://{address}:{port}"
    )
    """Where a worker reaches a model server, to read its count of requests. The metrics' path is added to it."""
