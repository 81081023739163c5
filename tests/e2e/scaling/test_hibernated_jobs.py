"""Tests that hibernating requests checkpoints and suspends jobs, and that waking resumes only those jobs."""

import json

from drover.lab import lab_marks
from drover.lab.manifests import workloads
from drover.model.common import marks
from drover.model.common.enums import Cloud
from tests.support.fakes.job_controllers import QUEUE, resource, running_controllers
from tests.support.groups import start_on_groups
from tests.support.jobs import assert_job_unaffected, start_job_on, until_job_ready
from tests.support.machines import add_cloud_group
from tests.support.operations import evictions

SAVING = {marks.CHECKPOINT: "annotation"}


async def asked_for_checkpoints(fleet, ranks):
    return await fleet.until_pods(
        "train", lambda pods: [marks.CHECKPOINT_REQUESTED in pod.annotations for pod in pods] == [True] * ranks
    )


async def is_suspended(fleet, job):
    return bool((await fleet.get(job))["spec"].get("suspend"))


async def test_jobs_checkpoint_stay_suspended_through_the_clean_up_and_resume_with_their_last_group(fleet):
    await add_cloud_group(fleet, Cloud.AWS, 2, "east")
    await add_cloud_group(fleet, Cloud.GCP, 1, "west")
    train = await start_job_on(fleet, ["east-0", "west-0"], workloads.indexed_job("train", 2, annotations=SAVING))
    fragile = workloads.job("tune", {"backoffLimit": 0}, pod_spec={"nodeSelector": {marks.GROUP: "east"}})
    tune = await start_job_on(fleet, ["east-1"], fragile, app="tune")
    [theirs] = await fleet.create(workloads.job("theirs", {"suspend": True}))
    names = [f"Job {fleet.namespace}/{name}" for name in ("train", "tune")]
    worker = await fleet.start_worker()

    cancelled = await start_on_groups(fleet, "HibernateGroups", "east", "west")
    await asked_for_checkpoints(fleet, 2)
    await fleet.until(lambda: is_suspended(fleet, tune))
    await cancelled.cancel()
    assert await fleet.checker.leftovers() == []
    await assert_job_unaffected(fleet, tune)
    await until_job_ready(fleet, 1, "tune")

    hibernating = await start_on_groups(fleet, "HibernateGroups", "east", "west")
    ranks = await asked_for_checkpoints(fleet, 2)
    await worker.kill()
    await fleet.start_worker()
    for pod in ranks:
        assert not await is_suspended(fleet, train)
        request = json.loads(pod.annotations[marks.CHECKPOINT_REQUESTED])
        await fleet.annotate(pod, marks.CHECKPOINT_CONFIRMED, request["id"])
    slept = await hibernating.result()
    assert (slept["suspended"], await fleet.nodes(), evictions(fleet)) == (names, [], [])
    assert not [warning for warning in slept["warnings"] if "without confirming" in warning]

    east = await (await start_on_groups(fleet, "WakeGroups", "east")).result()
    assert (east["resumed"], east["warnings"]) == (names[1:], [f"Suspended until west wakes too: {names[0]}."])
    assert await is_suspended(fleet, train)
    assert (await (await start_on_groups(fleet, "WakeGroups", "west")).result())["resumed"] == names[:1]
    for job, pods in ((train, 2), (tune, 1)):
        await until_job_ready(fleet, pods, job["metadata"]["name"])
        await assert_job_unaffected(fleet, job)
    assert await is_suspended(fleet, theirs)


async def test_a_job_that_is_left_to_finish_keeps_only_its_own_node(fleet):
    await add_cloud_group(fleet, size=2)
    job = await start_job_on(fleet, ["gpu-0"], workloads.job("train", annotations={marks.LET_FINISH: "1h"}))
    await fleet.start_worker()
    hibernating = await start_on_groups(fleet, "HibernateGroups", "gpu")
    await hibernating.until_waiting("is left to finish")
    assert ([node.name for node in await fleet.nodes()], await is_suspended(fleet, job)) == (["gpu-0"], False)
    await fleet.annotate(await fleet.pod("train"), lab_marks.FINISH_SECONDS, 0)
    assert ((await hibernating.result())["suspended"], await fleet.nodes(), evictions(fleet)) == ([], [], [])


async def test_operator_and_kueue_jobs_are_suspended_too_and_a_delete_leaves_them_suspended(fleet):
    await add_cloud_group(fleet, size=2)
    async with running_controllers(fleet, "JobSet", "Workload", quota=2):
        job_set = await start_job_on(fleet, ["gpu-0"], resource("JobSet", pod={"gpus": 4}), pods=2)
        ignoring = {"rules": [{"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget"}]}]}
        manifest = workloads.indexed_job("queued", 2, {"suspend": True, "podFailurePolicy": ignoring}, gpus=4)
        manifest["metadata"]["labels"] = QUEUE
        queued = await start_job_on(fleet, ["gpu-1"], manifest, app="queued", pods=2)

        plan = await fleet.drover("group", "hibernate", "gpu", "--dry-run", status=0)
        assert f"JobSet {fleet.namespace}/train 2 8 it is suspended" in plan.output
        assert f"Queued anew by Kueue on waking: Job {fleet.namespace}/queued." in plan.output
        assert len((await (await start_on_groups(fleet, "HibernateGroups", "gpu")).result())["suspended"]) == 2
        assert (await is_suspended(fleet, job_set), await is_suspended(fleet, queued)) == (True, True)
        await fleet.patch(job_set, {"spec": {"suspend": False}})  # its owner does not wait for the waking

        woken = await (await start_on_groups(fleet, "WakeGroups", "gpu")).result()
        assert (woken["resumed"], evictions(fleet)) == ([f"Job {fleet.namespace}/queued"], [])
        for job in (job_set, queued):
            await until_job_ready(fleet, 2, job["metadata"]["name"])
            await assert_job_unaffected(fleet, job)

        await (await start_on_groups(fleet, "HibernateGroups", "gpu")).result()
        deleted = await fleet.drover("group", "delete", "gpu", "--delete-adopted-pool", status=0)
        assert "Its hibernated jobs stay suspended until you resume them" in deleted.output
        assert (await is_suspended(fleet, job_set), (await fleet.get(job_set)).annotations) == (True, {})
