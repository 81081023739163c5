"""Tests that a drain makes its plan first, and changes nothing if the plan has a blocker."""

from drover.lab import lab_marks
from drover.lab.manifests import nodes, volumes, workloads
from tests.support.operations import (
    SOURCE,
    blockers,
    drain,
    evictions,
    hold_new_pods,
    methods,
    model_server,
    plan,
    start_drain,
    warnings,
)

WORKER = {"app.kubernetes.io/name": "gpu-drover"}
ALL = ["bare-pods", "do-not-disrupt", "local-data", "no-room"]


async def awkward_work(fleet):
    scratch = {"volumes": [{"name": "cache", "emptyDir": {}}, {"name": "shm", "emptyDir": {"medium": "Memory"}}]}
    await fleet.patch(SOURCE, {"metadata": {"labels": {"only": "here"}}})
    await fleet.apply(workloads.daemon_set("plugin"))
    await fleet.apply(
        *model_server(pod_spec=scratch),
        workloads.pod("bare"),
        workloads.deployment("marked", annotations={"cluster-autoscaler.kubernetes.io/safe-to-evict": "false"}),
        *volumes.local_disk("nvme", SOURCE),
        workloads.stateful_set("local", claims=["nvme"]),
        workloads.deployment("picky", pod_spec={"nodeSelector": {"only": "here"}}),
        on=SOURCE,
    )


async def test_a_refused_drain_lists_every_blocker_with_its_fix_and_writes_nothing(fleet):
    await awkward_work(fleet)

    planned, found = await plan(fleet), await blockers(fleet)

    assert fleet.writes() == []
    assert methods(planned["pods"]) == {"llm": "label", "plugin": "stays"} | dict.fromkeys(
        ["bare", "marked", "local", "picky"], "blocked"
    )
    assert warnings(planned) == "loses what it has on disk in cache (emptyDir or ephemeral)"
    codes = ["BarePod", "DoNotDisrupt", "LocalData", "NoRoom"]
    assert sorted(found) == codes
    for code, permission in zip(codes, ALL, strict=True):
        assert f"--allow {permission}" in found[code]


async def test_allowed_pods_stop_after_the_others_have_moved_and_each_permission_is_recorded(fleet):
    await awkward_work(fleet)
    assert sorted(await blockers(fleet, allow=ALL[:2])) == ["LocalData", "NoRoom"]
    let_go = await hold_new_pods(fleet)

    draining = await start_drain(fleet, allow=ALL)
    await draining.until_waiting("goes last")

    assert evictions(fleet) == []
    await let_go()
    await draining.result()
    assert evictions(fleet)[0].name.startswith("llm")
    assert [pod.labels["app"] for pod in await fleet.pods(on=SOURCE)] == ["plugin"]
    assert (await fleet.pod("marked")).ready
    for waiting in ("local", "picky"):
        await fleet.until_pods(waiting, lambda pods: [pod.phase for pod in pods] == ["Pending"])
    recorded = (await fleet.node(SOURCE)).history[-1]["detail"]
    assert all(permission in recorded for permission in ALL)


async def test_the_forecast_and_the_scheduler_agree_on_selectors_taints_and_sidecars(fleet):
    await fleet.keep_nodes(SOURCE)
    h100, taint = {"gpu": "h100"}, [{"key": "team", "value": "other", "effect": "NoSchedule"}]
    await fleet.patch(SOURCE, {"metadata": {"labels": h100}})
    sidecar = {
        "name": "sidecar",
        "image": "x",
        "restartPolicy": "Always",
        "resources": {"limits": {"nvidia.com/gpu": 1}},
    }
    await fleet.apply(*model_server(gpus=2, pod_spec={"nodeSelector": h100, "initContainers": [sidecar]}))
    await fleet.add_nodes(
        nodes.node("wrong-gpu"),
        nodes.node("tainted", labels=h100, taints=taint),
        nodes.node("small", gpus=2, labels=h100),
    )
    why = (await blockers(fleet))["NoRoom"]
    assert all(words in why for words in ("node selector", "taint team", "too little free"))

    await fleet.add_nodes(nodes.node("fits", gpus=3, labels=h100))

    assert [(move["gpus"], move["destination"]) for move in (await plan(fleet))["pods"]] == [(3, "fits")]
    assert (await drain(fleet))["moved"][0]["destination"] == "fits"


async def test_a_pod_that_binds_between_the_plan_and_the_cordon_is_moved_too(fleet):
    proxy = await fleet.proxy()
    await fleet.start_worker(proxy)
    cordoning = proxy.hold("PATCH /api/v1/nodes/gpu-0$")
    draining = await start_drain(fleet)
    await cordoning.reached()

    await fleet.apply(*model_server("late"), on=SOURCE)
    cordoning.release()

    assert methods((await draining.result())["moved"]) == {"late": "label"}
    assert await fleet.outages.seconds("late") == 0


async def test_drovers_own_worker_leaves_last(fleet):
    await fleet.apply(workloads.deployment("a-worker", gpus=0, labels=WORKER), workloads.stateful_set("db"), on=SOURCE)
    await fleet.annotate(db := await fleet.pod("db"), lab_marks.STOP_SECONDS, 25)

    draining = await start_drain(fleet)
    await draining.until_waiting("goes last")

    assert [write.name for write in evictions(fleet)] == ["db-0"]
    await fleet.annotate(db, lab_marks.STOP_SECONDS, None)
    await draining.result()
    assert (await fleet.pod("a-worker")).node != SOURCE


async def test_a_worker_that_dies_with_its_pod_leaves_capacity_for_its_replacement_to_finish_the_drain(fleet):
    proxy = await fleet.proxy()
    worker = await fleet.start_worker(proxy)
    await fleet.keep_nodes(SOURCE, "gpu-1")
    await fleet.apply(workloads.stateful_set("worker", gpus=8, labels=WORKER), on=SOURCE)
    evicted = proxy.hold(lambda request: request.is_write and request.path.endswith("/eviction"), after=True)
    draining = await start_drain(fleet)

    await evicted.reached()
    await worker.kill()

    await fleet.until_pods("worker", lambda pods: [(pod.node, pod.ready) for pod in pods] == [("gpu-1", True)])
    await fleet.start_worker()
    await draining.result()


async def test_a_worker_that_fits_nowhere_else_refuses_under_any_policy_and_permission(fleet):
    await fleet.keep_nodes(SOURCE)
    await fleet.apply(workloads.deployment("worker", gpus=0, labels=WORKER))

    assert list(await blockers(fleet, allow=ALL)) == ["WorkerStranded"]
    assert list(await blockers(fleet, policy="evict")) == ["WorkerStranded"]
