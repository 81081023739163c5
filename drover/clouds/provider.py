"""The contract that each cloud's provider keeps.

Providers block, and are called from threads, several at once. Each failure is a `CloudError`. The SDK's own retries
are off: a read goes through `patiently`, and a write is sent once and returns as soon as the cloud has accepted it.
A `token` is a UUID that is the same when the same intent is sent again, for clouds that take one.
"""

from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from typing import ClassVar, Protocol, runtime_checkable

from drover.model.clouds.hardware import Catalog
from drover.model.clouds.pools import CloudGpuSoftware, CloudTraits, HostedCluster, Machine, Pool, PoolSpec, Quota
from drover.model.drain.plan import Blocker


class Provider(ABC):
    """Built from its account, with no call and no file read."""

    traits: ClassVar[CloudTraits]

    @abstractmethod
    def identity(self) -> str:
        """Proves the credentials with one cheap call, and says whose they are."""

    @abstractmethod
    def cluster(self) -> HostedCluster | None:
        """None where the cloud runs no Kubernetes, or the account names no cluster. GONE if it names a wrong one."""

    @abstractmethod
    def catalog(self, region: str) -> Catalog:
        """Every machine type sold there. A price that cannot be read is None, with a note, and fails nothing."""

    @abstractmethod
    def quotas(self, wanted: PoolSpec) -> list[Quota]:
        """Those that a machine of the first type draws on, as far as the cloud shows them."""

    @abstractmethod
    def vet(self, wanted: PoolSpec) -> list[Blocker]:
        """All that this cloud would refuse and `traits` cannot say. Only reads. There may be no machine type yet."""

    @abstractmethod
    def installs(self, wanted: PoolSpec) -> CloudGpuSoftware:
        """Return the GPU software that the cloud would install on the pool's new nodes."""

    @abstractmethod
    def pool(self, name: str) -> Pool | None:
        """In a number of calls that grows only with the pages. A cloud without pools has one of every name."""

    @abstractmethod
    def create_pool(self, wanted: PoolSpec, token: str) -> None:
        """Asks for at most `minNodes` machines, and tags them. Safe to repeat: a pool of that name is success."""

    def finish_pool(self, wanted: PoolSpec, pool: Pool) -> None:  # noqa: B027
        """Sets what can be set only once the pool exists. Safe to repeat."""

    @abstractmethod
    def update_pool(self, wanted: PoolSpec, pool: Pool) -> bool:
        """Brings a READY pool's labels, taints, tags and settings in line, by no call that recreates a node.

        It reads first and sends what differs, so it is safe to repeat. False after it has begun a long operation: call
        it again once the pool is READY. True when nothing differs.
        """

    def tag_machines(self, wanted: PoolSpec, machines: Sequence[Machine]) -> None:  # noqa: B027
        """Where only a rolling update would change the template that machines get their tags from. Safe to repeat."""

    @abstractmethod
    def delete_pool(self, name: str) -> None:
        """With its machines and whatever `create_pool` made for it, even if the pool is gone. Safe to repeat."""

    def places(self, wanted: PoolSpec, pool: Pool) -> list[str]:
        """The zones or machine types that `grow` can choose among. None where the cloud chooses."""
        return []

    @abstractmethod
    def grow(self, wanted: PoolSpec, pool: Pool, size: int, token: str, places: Collection[str] = ()) -> None:
        """Raises `pool.size`, which was just read, to `size`; or by one, where a call buys one machine.

        It never lowers a size, and buys only in `places` if any are given. Sent again, with the same token and a
        pool read since, it buys nothing twice. Stock and quota may fail now, or later in the pool's `failures`.
        """

    @abstractmethod
    def withdraw(self, pool: Pool, token: str) -> None:
        """Takes back the requests that are not filled, so that none is filled and billed later. Ends no machine."""

    @abstractmethod
    def release(self, pool: Pool, machine: Machine, token: str) -> None:
        """Ends that very machine and lowers the size by one. Gone already is success. `pool` was just read."""

    @abstractmethod
    def reboot(self, pool: Pool, machine: Machine, token: str) -> None:
        """Unless `traits.repeats_are_safe`, a repeat reboots again."""


@runtime_checkable
class CanChooseZone(Protocol):
    def grow_in(self, zone: str, wanted: PoolSpec, pool: Pool, size: int, token: str) -> None:
        """As `grow`, with every new machine in that zone; or in that region, where the cloud has no zones."""


@runtime_checkable
class CanStart(Protocol):
    def start(self, pool: Pool, machine: Machine, token: str) -> None:
        """Powers a stopped machine on. Safe to repeat."""


@runtime_checkable
class CanPowerOff(CanStart, Protocol):
    def power_off(self, pool: Pool, machine: Machine, token: str) -> None:
        """Cuts the power, and the pool keeps the machine. Safe to repeat."""
