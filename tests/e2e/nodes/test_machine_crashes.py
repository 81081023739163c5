"""Tests that each intent is carried out once, at whichever cloud call the worker dies or loses the reply.

By default a seeded sample runs, on two clouds for each runbook. `make crashes` runs every call on all four clouds.
"""

import asyncio
import itertools
import random

import pytest

from drover.lab.clouds.aws.autoscaling import scaling_group_of
from drover.lab.clouds.faults import ApiFaultKind, any_call, any_write
from drover.lab.clouds.models import LedgerAction
from drover.model.common.enums import Cloud
from tests.support.machines import add_cloud_group
from tests.support.operations import start
from tests.support.sweeps import WHOLE_SWEEP, sample

pytestmark = pytest.mark.sweep

SIZE = 2
RUNBOOKS = ("scale-up", "scale-down", "release", "reboot")
# What happens to the call, and whether the worker is killed while it waits for the answer.
FAULTS = {
    "killed before": (ApiFaultKind.LOSE, True),
    "killed after": (ApiFaultKind.DROP_REPLY, True),
    "reply dropped": (ApiFaultKind.DROP_REPLY, False),
}
_SAMPLED_CLOUDS = {
    "scale-up": (Cloud.AWS, Cloud.LAMBDA),
    "scale-down": (Cloud.AZURE, Cloud.GCP),
    "release": (Cloud.AWS, Cloud.LAMBDA),
    "reboot": (Cloud.AWS, Cloud.GCP),
}
_SAMPLED_CALLS = 6  # every runbook makes at least as many, on every cloud


class Trial:
    def __init__(self, fleet, groups, worker):
        self.fleet, self.groups, self.worker = fleet, groups, worker

    async def run(self, runbook, fault, nth):
        """Inject the fault at each cloud's `nth` call, or its first write if None. Return that call by cloud."""
        fault_kind, kills = FAULTS[fault]
        before = [(set(group.machines), len(group.model.ledger)) for group in self.groups]
        for group in self.groups:
            group.emulator.calls.clear()
        traps = [group.emulator.inject_fault(fault_kind, _at(nth), hold=kills) for group in self.groups]
        operations = [await self._start(runbook, group) for group in self.groups]
        results = [asyncio.create_task(operation.result()) for operation in operations]
        if kills:
            await self.fleet.until(
                lambda: all(trap.hits or end.done() for trap, end in zip(traps, results, strict=True))
            )
        if kills and any(trap.hits for trap in traps):
            await self.worker.kill()
            for group in self.groups:
                group.emulator.clear_faults()
            self.worker = await self.fleet.start_worker()
        await asyncio.gather(*results)
        for group, (machines, lines) in zip(self.groups, before, strict=True):
            group.emulator.clear_faults()
            await self._check(runbook, group, machines, group.model.ledger[lines:])
        await self.fleet.until_clean()
        for group in self.groups:
            if group.cloud is Cloud.AWS:
                scaling_group = scaling_group_of(group.pool)
                assert (scaling_group.suspended, "repair-hold" in str(scaling_group.tags)) == ({"AZRebalance"}, False)
        await asyncio.gather(*map(self._restore, self.groups))
        return {group.cloud: trap.hits[0].action for group, trap in zip(self.groups, traps, strict=True) if trap.hits}

    async def _restore(self, group):
        """Restore the group without Drover, because a runbook would take longer than the trial did."""
        for name, machine in list(group.machines.items())[SIZE:]:
            group.model.lose(machine)
            if group.cloud is Cloud.AWS:
                scaling_group_of(group.pool).members.pop(machine.id, None)  # or Auto Scaling would replace it
            await self.fleet.delete(name)
        if group.size < SIZE:
            await self.fleet.until_admitted(
                {seeded.node_name for seeded in group.model.seed(group.pool, SIZE - group.size)}
            )

    async def _start(self, runbook, group):
        if runbook.startswith("scale"):
            return await group.start_scale(SIZE + (2 if runbook == "scale-up" else -1))
        return await start(self.fleet, f"{runbook.title()}Node", max(group.machines))

    async def _check(self, runbook, group, earlier, entries):
        deeds, now = [entry.deed for entry in entries], set(group.machines)
        assert group.cloud_writes(), f"{group.cloud} did it unasked"
        if runbook == "scale-up":
            assert (deeds, len(now - earlier), earlier <= now) == ([LedgerAction.BUY] * 2, 2, True), group.cloud
        elif runbook == "reboot":
            assert (deeds, group.done(LedgerAction.REBOOT)[-1], now) == (
                [LedgerAction.REBOOT],
                max(earlier),
                earlier,
            ), group.cloud
        else:
            [gone] = earlier - now
            assert (deeds, group.released()[-1]) == ([LedgerAction.RELEASE], gone), group.cloud
            assert runbook == "scale-down" or gone == max(earlier)
        assert (group.size, await group.nodes()) == (len(now), sorted(now)), group.cloud


def _carries_out_intent(call):
    """Pass over the writes that hold Auto Scaling's health check before a reboot."""
    return any_write(call) and call.action not in ("CreateOrUpdateTags", "SuspendProcesses")


def _at(nth):
    calls = itertools.count(1)
    return _carries_out_intent if nth is None else lambda call: any_call(call) and next(calls) == nth


@pytest.fixture
async def trial(fleet, runbook):
    clouds = sample(Cloud, *_SAMPLED_CLOUDS[runbook])
    groups = [await add_cloud_group(fleet, cloud, SIZE, cloud.value) for cloud in clouds]
    return Trial(fleet, groups, await fleet.start_worker())


def _sample():
    """Pick for each runbook a kill at its write, and another fault at one of its other calls."""
    chance = random.Random(7)
    kills = chance.sample(["killed before", "killed after"] * 2, len(RUNBOOKS))
    return [
        (runbook, kill, chance.choice(list(FAULTS)), chance.randint(1, _SAMPLED_CALLS))
        for runbook, kill in zip(RUNBOOKS, kills, strict=True)
    ]


if WHOLE_SWEEP:

    @pytest.mark.timeout(0)
    @pytest.mark.parametrize("fault", FAULTS)
    @pytest.mark.parametrize("runbook", RUNBOOKS)
    async def test_each_intent_is_carried_out_once_whichever_call_is_struck(trial, runbook, fault):
        struck = list((await trial.run(runbook, fault, None)).items())
        assert len(struck) == len(Cloud)
        for nth in itertools.count(1):
            calls = await trial.run(runbook, fault, nth)
            struck += calls.items()
            trial.groups = [group for group in trial.groups if group.cloud in calls]  # the others have no such call
            if not trial.groups:
                break
        print(f"{runbook}, {fault}: {len(struck)} calls struck, of {len(set(struck))} kinds, in {nth + 1} trials")

else:

    @pytest.mark.parametrize(("runbook", "kill", "fault", "nth"), _sample())
    async def test_each_intent_is_carried_out_once(trial, runbook, kill, fault, nth):
        for case in (("reply dropped", None), (kill, None), (fault, nth)):
            assert len(await trial.run(runbook, *case)) == len(_SAMPLED_CLOUDS[runbook])
