"""A provider, its emulator, and the steps that their tests share."""

import asyncio
from uuid import uuid4

import pytest
from pydantic import TypeAdapter

from drover.clouds.registry import provider_for
from drover.model.clouds.accounts import Account
from drover.model.clouds.pools import CloudError, MachineState, Outdated, PoolSpec, PoolState
from drover.model.common import marks
from drover.model.groups.spec import GroupSpec

WAIT_SECONDS = 30


def token():
    return str(uuid4())


class ProviderHarness:
    """Makes the provider's methods awaitable, as in `await harness.pool("h100")`."""

    def __init__(self, emulator):
        emulator.reset()
        self.emulator, self.api, self.model = emulator, emulator.api, emulator.model
        self.conditions = self.model.conditions
        self.conditions.boot_seconds = self.conditions.operation_seconds = 0.05
        self.use_account()

    def use_account(self, **changes):
        self.account = TypeAdapter(Account).validate_python(self.emulator.account | changes)
        self.provider = provider_for(self.account)
        self.traits = self.provider.traits

    def __getattr__(self, name):
        method = getattr(self.provider, name)
        return lambda *arguments: asyncio.to_thread(method, *arguments)

    async def wanted(self, name="h100", types=None, zones=None, **fields):
        """Return a `PoolSpec`, by default for the first offer in the cluster's zones. `fields` are as in a manifest."""
        sold = {offer.name: offer for offer in (await self.catalog(self.api.region)).machine_types}
        spec = GroupSpec.model_validate(fields)
        return PoolSpec(
            name=name,
            account="lab",
            region=self.api.region,
            zones=zones or list(self.api.zones if self.traits.has_zones else ()),
            machine_types=[sold[type_name] for type_name in types or [self.api.offers[0].name]],
            max_nodes=10 if spec.max_nodes is None else spec.max_nodes,
            labels={**spec.labels, marks.GROUP: name},
            spec=spec,
        )

    async def until(self, name, test):
        pool = None
        try:
            async with asyncio.timeout(WAIT_SECONDS):
                while not test(pool := await self.pool(name)):  # noqa: ASYNC110
                    await asyncio.sleep(0.03)
        except TimeoutError:
            raise AssertionError(f"The pool stayed at {pool}") from None
        return pool

    async def until_running(self, name, machines):
        def running(pool):
            states = [machine.state for machine in pool.machines] if pool else None
            return states == [MachineState.RUNNING] * machines and pool.state is PoolState.READY

        return await self.until(name, running)

    async def accepted(self, name, write):
        """Retry `write(pool)` with a fresh pool until the cloud is not too busy to accept it."""
        async with asyncio.timeout(WAIT_SECONDS):
            while True:
                try:
                    return await write(await self.pool(name))
                except CloudError as error:
                    if not error.transient or error.may_have_succeeded:
                        raise
                await asyncio.sleep(0.03)

    async def create(self, wanted):
        await self.create_pool(wanted, token())
        await self.until(wanted.name, lambda pool: pool and pool.state is PoolState.READY)
        await self.accepted(wanted.name, lambda pool: self.finish_pool(wanted, pool))

    async def change(self, before, **fields):
        """Change the pool in place to the labels, taints, tags and settings in `fields`, and return its new spec."""
        spec = GroupSpec.model_validate(fields)
        outdated = Outdated(labels=list(before.spec.labels), taints=before.spec.taints, tags=list(before.spec.tags))
        labels = {**spec.labels, marks.GROUP: before.name}
        wanted = before.model_copy(update={"spec": spec, "labels": labels, "outdated": outdated})
        while True:
            pool = await self.until(wanted.name, lambda pool: pool.state is PoolState.READY)
            if await self.accepted(wanted.name, lambda pool: self.update_pool(wanted, pool)):
                await self.tag_machines(wanted, pool.live)
                return wanted

    async def grow_to(self, wanted, size, places=()):
        while (before := (await self.pool(wanted.name)).size) < size:
            await self.accepted(wanted.name, lambda pool: self.grow(wanted, pool, size, token(), places))
            await self.until(wanted.name, lambda pool: pool.size > before)

    async def running(self, machines, name="h100", **fields):
        """Create a pool with this many machines, and return its spec and the pool."""
        wanted = await self.wanted(name, **fields)
        await self.create(wanted)
        await self.grow_to(wanted, machines)
        return wanted, await self.until_running(name, machines)

    async def failure(self, call):
        with pytest.raises(CloudError) as raised:
            await call
        return raised.value

    def writes(self):
        return [call for call in self.emulator.calls if call.writes]

    def sent(self, action):
        """Return the parameters of each call of this action."""
        return [call.params for call in self.emulator.calls if call.action == action]
