"""Sets up multi-node jobs, and reads what became of them."""

from drover.lab.kube import objects
from drover.lab.manifests import nodes, workloads

SPARES = ("gpu-4", "gpu-5", "gpu-6", "gpu-7")


async def start_job_on(fleet, names, *manifests, app="train", pods=None):
    """Start a job whose first pods land on the named nodes. Return the first object once the pods are Ready."""
    others = {node.name for node in await fleet.nodes() if not node.cordoned} - set(names)
    await fleet.set_cordons(others, True)
    created = await fleet.create(*manifests)
    await until_job_ready(fleet, pods or len(names), app)
    await fleet.set_cordons(others, False)
    return created[0]


async def until_job_ready(fleet, pods, app="train"):
    return await fleet.until_pods(app, lambda found: [pod.ready for pod in found] == [True] * pods)


async def add_spares(fleet, count):
    await fleet.add_nodes(*map(nodes.node, SPARES[:count]))


async def add_competing_job(fleet, ranks=1):
    """Add a job that waits for the same GPUs."""
    [rival] = await fleet.create(workloads.indexed_job("rival", ranks))
    await fleet.until_pods("rival", lambda pods: [pod.condition("PodScheduled") for pod in pods] == ["False"] * ranks)
    return rival


def ever_bound(fleet, app="train"):
    """Return the node of each pod that the app has ever had, by UID."""
    pods = (change.item for change in fleet.checker.changes if change.resource == "pods")
    bound = (pod for pod in pods if objects.labels(pod).get("app") == app and objects.node_of(pod))
    return {objects.uid(pod): objects.node_of(pod) for pod in bound}


async def nodes_of(fleet, app="train"):
    return sorted(pod.node for pod in await fleet.pods(app) if pod.ready and objects.requests(pod)[objects.GPU])


async def assert_job_unaffected(fleet, job):
    """Assert that the job is running, has used no retry, and has none of Drover's marks."""
    found = await fleet.get(job)
    status = found.get("status", {})
    assert [status.get(name, 0) for name in ("failed", "succeeded", "restarts", "retryCount")] == [0] * 4
    assert not (found["spec"].get("suspend"))
    assert not (found["spec"].get("runPolicy", {}).get("suspend"))
    assert [key for key in found.annotations if key.startswith("gpu-drover.io/")] == []


def outage_of(result, workload="train"):
    [found] = [outage for outage in result["outages"] if outage["workload"].endswith(f"/{workload}")]
    return found
