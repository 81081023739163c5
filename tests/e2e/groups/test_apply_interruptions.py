"""Tests that an `apply` that is interrupted at any step creates the group once or is undone."""

import asyncio
import math
from itertools import count, product

import pytest

from drover.lab.clouds.faults import ApiFaultKind
from drover.lab.clouds.models import LedgerAction, MachinePhase
from drover.model.common.enums import Cloud
from tests.support.groups import (
    HOSTED,
    apply,
    assert_apply_refused,
    assert_made_once,
    cloud_writes,
    group_actions,
    node_groups,
    spec_on,
    speed_up_clouds,
    start_apply,
)
from tests.support.sweeps import WHOLE_SWEEP, sample

SIZE = 2
# These texts first appear in each write of a NodeGroup. AKS provisions nodes with the pool, so it needs no intent.
RECORDS = {"record": "'applied'", "intend": "'sent_at'", "accept": "'accepted': True", "finish": "'complete': True"}
NOT_ON_AZURE = ("intend", "accept")


@pytest.fixture
def clouds(fleet):
    return speed_up_clouds(fleet)


def nth_call(action, nth):
    seen = count(1)
    return lambda call: call.action == action and next(seen) == nth


def is_struck(after, position):
    """In the sample, the worker dies either before or after each write, in turn."""
    return WHOLE_SWEEP or after == bool(position % 2)


def recording(name, words):
    def match(request):
        about = request.path.endswith(f"/nodegroups/{name}") or f"'name': '{name}'" in str(request.body)
        return request.is_write and "/nodegroups" in request.path and about and words in str(request.body)

    return match


async def assert_all_finish_once(fleet, started):
    for (cloud, name), operation in started.items():
        assert (await operation.result())["size"] == SIZE
        await assert_made_once(fleet, cloud, name, SIZE)
        assert await group_actions(fleet, name) == ["creating", "created"]


@pytest.mark.sweep
async def test_each_group_is_made_once_when_the_worker_dies_before_or_after_each_write_to_a_cloud(fleet, clouds):
    """One group is stopped at each point, so that a single kill interrupts them all."""
    worker, started = await fleet.start_worker(), {}

    async def stop_one_at_each_write(cloud):
        spec = spec_on(cloud, minNodes=SIZE)
        await apply(fleet, f"{cloud}whole", spec)
        actions = [call.action for call in cloud_writes(fleet, cloud)]
        assert actions
        for index, after in product(range(len(actions)), (False, True)):
            if not is_struck(after, len(actions) - index):  # the sample is killed after each cloud's last write
                continue
            side, fault_kind = ("post", ApiFaultKind.DROP_REPLY) if after else ("pre", ApiFaultKind.LOSE)
            name, nth = f"{cloud}{side}{index}", actions[: index + 1].count(actions[index])
            fault = clouds[cloud].inject_fault(fault_kind, nth_call(actions[index], nth), hold=True)
            started[cloud, name] = await start_apply(fleet, name, spec)
            await fleet.until(lambda: fault.hits)  # noqa: B023

    await asyncio.gather(*map(stop_one_at_each_write, Cloud))
    await worker.kill()
    for emulator in clouds.values():
        emulator.clear_faults()
    await fleet.start_worker()
    await assert_all_finish_once(fleet, started)


@pytest.mark.sweep
async def test_each_group_is_made_once_when_the_worker_dies_before_or_after_each_write_of_its_record(fleet, clouds):
    proxy = await fleet.proxy()
    worker, started, traps = await fleet.start_worker(proxy), {}, []
    for (turn, cloud), (index, step), after in product(enumerate(Cloud), enumerate(RECORDS), (False, True)):
        if (cloud is not Cloud.AZURE or step not in NOT_ON_AZURE) and is_struck(after, turn + index):
            name = f"{cloud}{'post' if after else 'pre'}{index}"
            traps.append(proxy.hold(recording(name, RECORDS[step]), after=after, times=None))
            started[cloud, name] = await start_apply(fleet, name, spec_on(cloud, minNodes=SIZE))
    for trap in traps:
        await trap.reached()
    await worker.kill()
    await proxy.down()
    await fleet.start_worker()
    await assert_all_finish_once(fleet, started)


async def test_each_group_is_made_once_though_the_reply_to_each_write_is_dropped(fleet, clouds):
    proxy = await fleet.proxy()
    await fleet.start_worker(proxy)
    faults = [emulator.inject_fault(ApiFaultKind.DROP_REPLY, times=math.inf) for emulator in clouds.values()]
    traps = [
        proxy.drop_reply(recording(cloud.value, RECORDS[step])) for cloud in Cloud for step in ("record", "finish")
    ]
    traps += [
        proxy.drop_reply(recording(cloud.value, RECORDS["intend"])) for cloud in Cloud if cloud is not Cloud.AZURE
    ]
    started = {
        (cloud, cloud.value): await start_apply(fleet, cloud.value, spec_on(cloud, minNodes=SIZE)) for cloud in Cloud
    }
    await assert_all_finish_once(fleet, started)
    assert all(fault.hits for fault in faults)
    assert all(trap.was_reached for trap in traps)


async def test_a_node_request_without_a_token_that_lands_late_is_not_sent_again(fleet, clouds):
    emulator = clouds[Cloud.LAMBDA]
    fault = emulator.inject_fault(ApiFaultKind.LOSE)
    operation = await start_apply(fleet, "late", spec_on(Cloud.LAMBDA, minNodes=1))
    [launch] = await fleet.until(lambda: fault.hits)
    await asyncio.sleep(0.6)  # two of the worker's polls, and well within the account's settling time
    launch.answer()
    await operation.result()
    await assert_made_once(fleet, Cloud.LAMBDA, "late", 1)


async def test_of_several_applies_at_once_one_makes_the_group(fleet, clouds):
    async def race(cloud):
        started = [await start_apply(fleet, cloud.value, spec_on(cloud, minNodes=SIZE)) for _ in range(3)]
        ends = await asyncio.gather(*(operation.result() for operation in started), return_exceptions=True)
        words = [end["action"] if isinstance(end, dict) else end.cause.type for end in ends]
        words.remove("create")
        assert set(words) <= {"GroupBusy", "PoolExists", "finish", "unchanged"}
        await assert_made_once(fleet, cloud, cloud.value, SIZE)

    await asyncio.gather(*map(race, Cloud))


async def test_a_group_that_gets_no_machine_is_undone_by_its_deadline_a_cancel_or_a_late_quota(fleet, clouds):
    async def out_of_stock(cloud):
        clouds[cloud].model.conditions.stock[""] = 0
        waiting = await start_apply(fleet, f"{cloud}late", spec_on(cloud, minNodes=SIZE), timeout="10s")
        cancelled = await start_apply(fleet, f"{cloud}gone", spec_on(cloud, minNodes=SIZE))
        await fleet.until(lambda: getattr(clouds[cloud].model.pools.get(f"{cloud}gone"), "made", 0))
        await cancelled.cancel()
        return await waiting.failure("OutOfStock")

    async def out_of_quota(cloud):
        clouds[cloud].model.conditions.quota_left = 0
        return await (await start_apply(fleet, "quota", spec_on(cloud, minNodes=SIZE))).failure("OutOfQuota")

    for failure in await asyncio.gather(*map(out_of_stock, HOSTED), out_of_quota(Cloud.LAMBDA)):
        assert "Nothing is left of the group." in failure["cause"]
    assert await node_groups(fleet) == {}
    for cloud, emulator in clouds.items():
        assert (emulator.model.machines, emulator.model.ledger_entries(LedgerAction.BUY)) == ([], [])
        assert cloud not in HOSTED or emulator.model.pools == {}


@pytest.mark.sweep
@pytest.mark.parametrize(
    ("ending", "sampled"),
    [("cancel", (Cloud.AWS, Cloud.LAMBDA)), ("terminate", (Cloud.AZURE, Cloud.GCP))],
    ids=["cancel", "terminate"],
)
async def test_an_apply_that_is_ended_halfway_keeps_its_machine_asks_for_no_more_and_can_be_finished(
    fleet, clouds, ending, sampled
):
    async def end_and_finish(cloud):
        model, name, spec = clouds[cloud].model, cloud.value, spec_on(cloud, minNodes=SIZE)
        model.conditions.stock[""] = 1
        operation = await start_apply(fleet, name, spec)
        await operation.until(lambda status: status["step"].startswith("1 of 2"))
        await (operation.cancel() if ending == "cancel" else operation.handle.terminate())
        await fleet.until(lambda: node_groups(fleet), lambda groups: "sizing" not in groups[name]["status"])
        assert [machine.phase for machine in model.machines] == [MachinePhase.RUNNING]
        assert (await group_actions(fleet, name))[-1] == {"cancel": "left-incomplete"}.get(ending, "cleaned-up")
        assert "not finished" in await assert_apply_refused(
            fleet, name, {**spec, "kind": "managed"}, "ChangeNotSupported"
        )
        model.conditions.stock.clear()
        assert (await apply(fleet, name, spec))["action"] == "finish"
        deeds = model.ledger_entries(
            LedgerAction.CREATE_POOL,
            LedgerAction.BUY,
            LedgerAction.RELEASE,
            LedgerAction.CLOUD_SCALE_IN,
            LedgerAction.DELETE_POOL,
        )
        assert [entry.deed for entry in deeds] == [LedgerAction.CREATE_POOL] * (cloud in HOSTED) + [
            LedgerAction.BUY
        ] * SIZE
        assert (await node_groups(fleet))[name]["status"]["complete"]

    await asyncio.gather(*map(end_and_finish, sample(Cloud, *sampled)))
