"""The simulated kubelet shows on the API server what the real one shows.

Each scenario runs on a node of either kind, and the two histories must be equal. All of them run at the same time in
one test, because most of their time goes to waiting.
"""

import asyncio
import time
from difflib import unified_diff

from drover.kube.client import PatchType
from drover.lab import lab_marks
from drover.model.common.enums import Cloud
from tests.support.parity import NEEDS_WARMING, SERVES, ParityNode, Program, WatchRecorder, on_sigterm

GATE = "example.com/registered"


def has_phase(phase):
    return lambda pod: pod.phase == phase


async def set_condition(machine, pod, kind, status):
    change = {"status": {"conditions": [{"type": kind, "status": str(status)}]}}
    return await machine.fleet.patch(pod, change, "status", PatchType.STRATEGIC)


async def stop(machine, program, grace=None):
    pod = await machine.start(program)
    await machine.fleet.delete(pod, grace=grace)
    await machine.until_gone(pod)


async def runs_to_its_end(machine):
    pod = await machine.start(on_sigterm("exit 0"), restartPolicy="Never")
    await machine.finish(pod)
    await machine.until(pod, has_phase("Succeeded"))


async def probe(machine):
    pod = await machine.create(NEEDS_WARMING)
    await machine.until(pod, has_phase("Running"))
    for passes in (True, False):
        await machine.pass_probe(pod, passes)
        await machine.until(pod, lambda now, passes=passes: now.ready == passes)


async def readiness_gate(machine):
    pod = await machine.create(readinessGates=[{"conditionType": GATE}])
    await machine.until(pod, has_phase("Running"))
    for is_open in (True, False):
        changed = await set_condition(machine, pod, GATE, is_open)
        await machine.until(changed, lambda now, is_open=is_open: now.ready == is_open)


async def made_unready(machine):
    """A kubelet undoes that at its periodic sync, so the second time comes a period after the first."""
    pod, undone_at = await machine.start(), []
    for _ in range(2):
        changed = await set_condition(machine, pod, "Ready", False)
        await machine.until(changed, lambda now: now.ready)
        undone_at.append(time.monotonic())
    assert undone_at[1] - undone_at[0] > 3, f"{machine.name} did not wait for its next sync."


async def exits_with_0(machine):
    await stop(machine, on_sigterm("exit 0", {lab_marks.EXIT_ZERO_ON_SIGTERM: "true"}))


async def exits_with_143(machine):
    await stop(machine, SERVES)


async def killed(machine):
    await stop(machine, on_sigterm("", {lab_marks.STOP_SECONDS: "3600"}), grace=3)


async def stopped_before_it_starts(machine):
    volumes = [{"name": "absent", "configMap": {"name": "absent"}}]
    pod = await machine.create(Program("true", {lab_marks.START_SECONDS: "3600"}), volumes=volumes)
    await machine.until(pod, lambda now: now.container)
    await machine.fleet.delete(pod)
    await machine.until_gone(pod)


async def evicted(machine):
    pod = await machine.start()
    eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod.name}}
    await machine.fleet.kube.create(f"{await machine.fleet.path(pod)}/eviction", eviction)
    await machine.until_gone(pod)


async def kept_by_a_finalizer(machine):
    pod = await machine.start()
    await machine.fleet.patch(pod, {"metadata": {"finalizers": ["example.com/keep"]}})
    await machine.fleet.delete(pod)
    await machine.until(pod, lambda now: now["metadata"].get("deletionGracePeriodSeconds") == 0)
    await machine.fleet.patch(pod, {"metadata": {"finalizers": None}})
    await machine.until_gone(pod)


async def admission(machine):
    await machine.start(role="first", gpus=7)
    rejected = [
        await machine.create(role="gpus", gpus=2),
        await machine.create(role="memory", requests={"memory": "1Pi"}),
    ]
    await machine.start(role="unknown-resource", requests={"example.com/dongle": "1"})
    for pod in rejected:
        await machine.until(pod, has_phase("Failed"))


async def reboot(machine):
    server, once, with_gpu = await asyncio.gather(
        machine.start(role="server"),
        machine.start(role="once", restartPolicy="Never"),
        machine.start(role="gpu", gpus=1),
    )
    await machine.reboot()
    await machine.until(server, lambda now: now.ready and now.container["restartCount"])
    for pod in (once, with_gpu):
        await machine.until(pod, has_phase("Failed"))
    await machine.until_node(lambda node: node.ready and node.gpus == 0)
    machine.offer_gpus()
    await machine.until_node(lambda node: node.gpus == 8)


async def loss_of_power(machine):
    server, deleted = await asyncio.gather(machine.start(role="server"), machine.start(role="deleted"))
    machine.cut_power()
    await machine.until_node(lambda node: node.condition("Ready") == "Unknown")
    await machine.until(server, lambda now: not now.ready)
    await machine.until(deleted, lambda now: not now.ready)
    await machine.fleet.delete(deleted)
    late = await machine.create(role="late")
    machine.power_on()
    await machine.until_gone(deleted)
    await machine.until(server, lambda now: now.ready and now.container["restartCount"])
    await machine.until(late, lambda now: now.ready)
    await machine.until_node(lambda node: node.ready and node.gpus == 0)


async def planted_difference(machine):
    """The script and the annotations disagree, which the comparison must notice."""
    await stop(machine, on_sigterm("exit 0"))


ON_ONE_NODE = [
    runs_to_its_end,
    probe,
    readiness_gate,
    made_unready,
    exits_with_0,
    exits_with_143,
    killed,
    stopped_before_it_starts,
    evicted,
    kept_by_a_finalizer,
    admission,
    planted_difference,
]
NODE_NUMBERS = dict.fromkeys(ON_ONE_NODE, 0) | {reboot: 1, loss_of_power: 2}


def differences(real, simulated):
    def lines(machine):
        return [f"{role}: {state}" for role, states in sorted(machine.history().items()) for state in states]

    return "\n".join(unified_diff(lines(real), lines(simulated), "real", "simulated", lineterm=""))


async def test_the_simulator_shows_what_a_real_kubelet_shows(fleet):
    await fleet.lab.clouds.add_group(Cloud.AWS, 3)

    async def play(scenario, group):
        machine = ParityNode(recorder, f"{group}-{NODE_NUMBERS[scenario]}", scenario.__name__)
        await scenario(machine)
        return machine

    async with WatchRecorder.watching(fleet) as recorder, asyncio.TaskGroup() as tasks:
        played = {
            scenario: [tasks.create_task(play(scenario, group)) for group in ("real", "gpu")]
            for scenario in NODE_NUMBERS
        }

    found = {scenario: differences(real.result(), fake.result()) for scenario, (real, fake) in played.items()}
    planted = found.pop(planted_difference)
    report = "\n\n".join(f"{scenario.__name__}\n{diff}" for scenario, diff in found.items() if diff)
    assert not report, report
    assert "-pod: Succeeded" in planted
    assert "+pod: Failed" in planted
