"""Tests the time between a stopped pod becoming Failed or Succeeded and its kubelet deleting it."""

import pytest

from drover.lab import lab_marks
from drover.lab.manifests import workloads
from drover.model.common import marks
from tests.support.fakes.job_controllers import resource, running_controllers
from tests.support.groups import start_on_groups
from tests.support.health import VALIDATION_POD, validation_pod, with_agents, worker_with
from tests.support.jobs import assert_job_unaffected, ever_bound, outage_of, start_job_on, until_job_ready
from tests.support.machines import add_cloud_group
from tests.support.operations import SOURCE, drain, start_recall
from tests.support.shared_lab import DROVER_NAMESPACE

TWO = (SOURCE, "gpu-1")
LINGERS = {lab_marks.CLEAN_UP_SECONDS: "2"}


def pytorch_job(annotations):
    return resource("PyTorchJob", pod={"gpus": 8, "annotations": annotations})


@pytest.mark.parametrize("exits", [{}, {lab_marks.EXIT_ZERO_ON_SIGTERM: "true"}], ids=["Failed", "Succeeded"])
async def test_a_moved_job_is_resumed_only_when_its_old_pods_have_left_the_api(fleet, exits):
    async with running_controllers(fleet, "PyTorchJob"):
        job = await start_job_on(fleet, TWO, pytorch_job(LINGERS | exits))

        result = await drain(fleet)

        await assert_job_unaffected(fleet, job)
        assert (outage_of(result)["ongoing"], len(ever_bound(fleet))) == (False, 4)


async def test_a_job_whose_old_pod_is_stuck_stays_suspended_until_that_pod_has_gone(fleet):
    async with running_controllers(fleet, "PyTorchJob"):
        job = await start_job_on(fleet, TWO, pytorch_job({}))
        [stuck] = await fleet.pods("train", on="gpu-1")
        await fleet.patch(stuck, {"metadata": {"finalizers": ["example.com/keep"]}})
        await fleet.start_worker(give_up_after="2s")

        outage = outage_of(await drain(fleet))

        assert outage["ongoing"]
        assert f"until {fleet.namespace}/{stuck.name} can be deleted" in outage["note"]
        await fleet.patch(stuck, {"metadata": {"finalizers": None}})
        await until_job_ready(fleet, 2)
        await assert_job_unaffected(fleet, job)


async def test_a_cancelled_hibernation_resumes_a_job_only_when_its_old_pods_have_left_the_api(fleet):
    await add_cloud_group(fleet, size=3)
    async with running_controllers(fleet, "PyTorchJob"):
        job = await start_job_on(fleet, TWO, pytorch_job({lab_marks.CLEAN_UP_SECONDS: "4"}))
        # Its checkpoint never comes, so no machine is released.
        await start_job_on(
            fleet, ["gpu-2"], workloads.job("tune", annotations={marks.CHECKPOINT: "annotation"}), app="tune"
        )
        hibernating = await start_on_groups(fleet, "HibernateGroups", "gpu")
        await fleet.until_pods("train", lambda pods: all(pod.phase == "Failed" for pod in pods))

        await hibernating.cancel()

        await assert_job_unaffected(fleet, job)
        await until_job_ready(fleet, 2)


async def test_a_node_is_drained_only_when_its_kubelet_has_deleted_the_stopped_pods(fleet):
    await fleet.apply(workloads.deployment("llm", annotations=LINGERS), on=SOURCE)

    await drain(fleet)

    assert await fleet.pods(on=SOURCE) == []


async def test_a_finalizer_on_a_pod_that_its_kubelet_has_deleted_does_not_hold_up_a_drain(fleet):
    await fleet.apply(workloads.deployment("llm"), on=SOURCE)
    old = await fleet.pod("llm")
    await fleet.patch(old, {"metadata": {"finalizers": ["example.com/keep"]}})

    await drain(fleet)

    assert [pod.phase for pod in await fleet.pods(on=SOURCE)] == ["Failed"]
    await fleet.patch(old, {"metadata": {"finalizers": None}})


async def test_a_validation_pod_that_is_stopped_and_exits_with_0_has_not_passed(fleet):
    await with_agents(fleet)
    await worker_with(fleet, {"validation_pod": VALIDATION_POD})
    recall = await start_recall(fleet, SOURCE)
    await recall.until_stage("ready-to-repair")
    await recall.ask("repair")
    await recall.handle.signal("production", {})
    first = await validation_pod(fleet)
    await fleet.until(lambda: fleet.get(first), lambda pod: pod.ready)
    await fleet.patch(first, {"metadata": {"annotations": LINGERS | {lab_marks.EXIT_ZERO_ON_SIGTERM: "true"}}})

    await fleet.delete(first, grace=30)

    [second] = await fleet.until(
        lambda: fleet.pods(namespace=DROVER_NAMESPACE), lambda pods: pods and pods[0].uid != first.uid
    )
    assert (await fleet.node(SOURCE)).cordoned
    await fleet.annotate(second, lab_marks.FINISH_SECONDS, 0)
    assert (await recall.result())["stage"] == "production"
