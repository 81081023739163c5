"""A drain never fails a Job."""

import pytest

from drover.lab import lab_marks
from drover.lab.manifests import workloads
from drover.model.common import marks
from tests.support.operations import SOURCE, drain, evictions, plan, spread_over, start_drain, warnings

NO_RETRY = {"backoffLimit": 0}
INDEXED = {"completionMode": "Indexed", "completions": 2, "parallelism": 2}
IGNORES_EVICTIONS = {
    "podFailurePolicy": {"rules": [{"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget"}]}]}
}


def counted(job):
    return job["status"].get("failed", 0), job["status"].get("succeeded", 0), job.condition("Failed")


@pytest.mark.parametrize("spec", [NO_RETRY, NO_RETRY | INDEXED, {}], ids=["no-retry", "indexed", "retries-left"])
async def test_a_job_is_suspended_and_resumed_with_no_failure_or_completion_counted(fleet, spec):
    [job] = await fleet.apply(
        workloads.job("train", spec, annotations={lab_marks.EXIT_ZERO_ON_SIGTERM: "true"}), on=SOURCE
    )

    result = await drain(fleet)

    assert [move["suspend"] for move in result["moved"]] == [True] * spec.get("parallelism", 1)
    assert [pod.ready and pod.node != SOURCE for pod in await fleet.pods("train")] == [True] * len(result["moved"])
    job = await fleet.get(job)
    assert (counted(job), job["spec"]["suspend"], marks.SUSPENDED_BY in job.annotations) == ((0, 0, None), False, False)
    assert evictions(fleet) == []


async def test_a_job_is_resumed_only_once_its_pods_are_gone_even_after_the_deadline(fleet):
    [job] = await fleet.apply(workloads.job("train", NO_RETRY), on=SOURCE)
    old = await fleet.pod("train")
    await fleet.annotate(old, lab_marks.STOP_SECONDS, 25)

    draining = await start_drain(fleet, timeout="4s")
    await draining.until(lambda status: status["step"] == "Undoing")

    assert (await fleet.get(job))["spec"]["suspend"]
    assert (await fleet.pod("train")).uid == old.uid
    await fleet.annotate(old, lab_marks.STOP_SECONDS, None)
    await draining.failure("DrainTimedOut")
    await fleet.until_pods("train", lambda pods: [pod.ready for pod in pods] == [True])
    assert counted(await fleet.get(job)) == (0, 0, None)


async def test_a_job_is_not_suspended_past_its_pdb(fleet):
    await fleet.apply(workloads.job("train", NO_RETRY), on=SOURCE)
    [other] = await fleet.apply(
        workloads.pod("peer", labels={"app": "train"}, annotations={lab_marks.NEVER_READY: "true"}),
        on="gpu-1",
        ready=False,
    )
    await fleet.apply(workloads.pdb("train", minAvailable=1))

    draining = await start_drain(fleet)
    await draining.until_waiting("refuses to let")

    assert fleet.writes("jobs") == []
    await fleet.annotate(other, lab_marks.NEVER_READY, None)
    await draining.result()


async def test_one_of_many_independent_workers_is_evicted_if_the_job_ignores_that(fleet):
    job = workloads.job("crunch", NO_RETRY | IGNORES_EVICTIONS | {"completions": 10})
    await spread_over(fleet, job, SOURCE, "gpu-1")
    [bystander] = await fleet.pods("crunch", on="gpu-1")
    assert "counts as completed if it exits 0 on SIGTERM" in warnings(await plan(fleet))

    [move] = (await drain(fleet))["moved"]

    assert (move["method"], move["suspend"]) == ("placeholder", False)
    assert (await fleet.get(bystander)).ready
    assert sum(pod.ready for pod in await fleet.pods("crunch")) == 2
    assert counted(await fleet.get(job)) == (0, 0, None)


async def test_a_job_on_two_nodes_that_has_no_retry_left_is_moved_as_one(fleet):
    job = workloads.job("train", NO_RETRY | {"completions": 2})
    await spread_over(fleet, job, SOURCE, "gpu-1")

    [move] = (await drain(fleet))["moved"]

    assert (move["method"], evictions(fleet)) == ("job", [])
    assert [pod.ready and pod.node != SOURCE for pod in await fleet.pods("train")] == [True, True]
    assert counted(await fleet.get(job)) == (0, 0, None)


async def test_a_job_that_finishes_during_the_drain_is_left_finished(fleet):
    [job] = await fleet.apply(workloads.job("train", NO_RETRY), on=SOURCE)
    await fleet.deny_evictions("not yet")
    draining = await start_drain(fleet)
    await draining.until_waiting("not yet")

    await fleet.annotate(await fleet.pod("train"), lab_marks.FINISH_SECONDS, 0)
    await draining.result()

    assert (await fleet.pod("train")).phase == "Succeeded"
    assert counted(await fleet.get(job)) == (0, 1, None)
