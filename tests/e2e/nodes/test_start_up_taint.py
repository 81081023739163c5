"""Tests that a new node gets no work before it passes the readiness gate, whoever added it and even with no worker."""

import asyncio
import json

from drover.lab import lab_marks
from drover.lab.manifests import workloads
from drover.model.common import marks
from drover.model.common.enums import Cloud
from tests.support.groups import apply, members, spec_on, speed_up_clouds
from tests.support.health import VALIDATION_POD, validation_pod, worker_with
from tests.support.shared_lab import AGENT_GROUP, HEALTH

KEY = marks.START_UP_TAINT["key"]


def effects(node):
    return [taint["effect"] for taint in node["spec"].get("taints") or () if taint["key"] == KEY]


async def test_on_every_cloud_a_node_registers_with_the_taint_and_is_never_open_before_it_has_passed(fleet):
    speed_up_clouds(fleet)
    await fleet.start_worker(health=json.dumps(HEALTH | {"groups": {cloud: {"agent": True} for cloud in Cloud}}))
    await asyncio.gather(*(apply(fleet, cloud.value, spec_on(cloud, minNodes=1)) for cloud in Cloud))
    await apply(fleet, "aws", spec_on(Cloud.AWS, minNodes=1, labels={"team": "ml"}))  # the cloud puts its taints back
    for cloud in Cloud:
        [node] = await fleet.until(lambda: members(fleet, cloud), lambda nodes: not effects(nodes[0]))  # noqa: B023
        assert (node.cordoned, node.annotations[marks.HISTORY].count('"action":"held-for-checks"')) == (False, 1)
        seen = [change.item for change in fleet.checker.changes if change.item["metadata"]["name"] == node.name]
        early = [item for item in seen if "spec" in item and "passed-checks" not in str(item["metadata"])]
        assert effects(early[0]) == ["NoSchedule"], cloud
        assert all(effects(item) == ["NoSchedule"] or item["spec"].get("unschedulable") for item in early), cloud


async def test_a_node_that_the_cloud_adds_waits_for_a_worker_and_then_runs_only_daemons_until_it_passes(fleet):
    model = speed_up_clouds(fleet)[Cloud.AWS].model
    worker = await worker_with(fleet)
    await apply(fleet, AGENT_GROUP, spec_on(Cloud.AWS))
    await worker.kill()
    aimed = {"nodeSelector": {marks.GROUP: AGENT_GROUP}}
    await fleet.create(workloads.deployment("llm", pod_spec=aimed), workloads.daemon_set("plugin", pod_spec=aimed))
    model.seed(model.pools[AGENT_GROUP], 1)
    [node] = await fleet.until(lambda: members(fleet, AGENT_GROUP))
    await fleet.until_node(node.name, lambda found: found["spec"]["taints"] == [marks.START_UP_TAINT])

    await worker_with(fleet, {"validation_pod": VALIDATION_POD})
    testing = await validation_pod(fleet)
    await fleet.until_pods("plugin", lambda pods: [pod.ready for pod in pods] == [True])
    [node] = await members(fleet, AGENT_GROUP)
    assert (effects(node), node.holds, (await fleet.pod("llm")).phase) == (["PreferNoSchedule"], ["checks"], "Pending")
    await fleet.annotate(testing, lab_marks.FINISH_SECONDS, 0)
    await fleet.until_pods("llm", lambda pods: [pod.ready for pod in pods] == [True])
    assert effects(await fleet.node(node.name)) == []
