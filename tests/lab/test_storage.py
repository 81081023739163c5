from drover.lab import lab_marks
from drover.lab.kube import objects
from drover.lab.manifests import volumes
from drover.lab.manifests.workloads import pod, stateful_set


async def attachments(fleet):
    return await fleet.kube.items("/apis/storage.k8s.io/v1/volumeattachments")


async def test_a_claim_template_gets_a_volume_in_its_pods_zone_which_goes_with_the_claim(fleet):
    [db] = await fleet.apply(stateful_set("db", spec={"volumeClaimTemplates": [volumes.claim("data")]}), on="gpu-1")
    [volume] = await fleet.kube.items("/api/v1/persistentvolumes")
    [term] = volume["spec"]["nodeAffinity"]["required"]["nodeSelectorTerms"]
    assert term["matchExpressions"][0]["values"] == [(await fleet.node("gpu-1")).labels[objects.ZONE]]
    [attachment] = await attachments(fleet)
    assert (attachment["spec"]["nodeName"], attachment["status"]["attached"]) == ("gpu-1", True)

    await fleet.delete(db)
    await fleet.delete(volumes.claim("data-db-0"))
    await fleet.until(lambda: fleet.kube.items("/api/v1/persistentvolumes"), lambda left: not left)


async def test_a_held_detach_keeps_the_next_pod_from_starting_elsewhere(fleet):
    volume, claim = volumes.disk("data", annotations={lab_marks.HOLD_DETACH: "true"})
    *_, first = await fleet.apply(volume, claim, pod("first", claims=["data"]), on="gpu-0")
    await fleet.delete(first)
    await fleet.until(lambda: attachments(fleet), lambda found: objects.terminating(found[0]))
    [second] = await fleet.apply(pod("second", claims=["data"]), on="gpu-1", ready=False)
    [waiting] = await fleet.until_pods("second", lambda pods: pods[0].container)
    assert waiting.phase == "Pending"

    await fleet.annotate(volume, lab_marks.DETACH_SECONDS, 0.2)
    await fleet.annotate(volume, lab_marks.HOLD_DETACH, None)
    await fleet.until_ready(second)
    assert [found["spec"]["nodeName"] for found in await attachments(fleet)] == ["gpu-1"]


async def test_a_local_disk_draws_its_pod_to_its_node(fleet):
    await fleet.apply(*volumes.local_disk("scratch", "gpu-2"), pod("llm", claims=["scratch"]))
    assert (await fleet.pod("llm")).node == "gpu-2"
