"""Changes in place. A pool's resource labels are never updated, as GKE may recreate every node for them."""

from collections.abc import Sequence
from functools import partial

from drover.clouds.gcp.api import Api, Json, unless_gone
from drover.clouds.gcp.creation import gke_taints, management
from drover.clouds.gcp.pools import cluster_path, find_pool, own_taints, read_cluster
from drover.model.clouds.pools import CloudError, Machine, Outcome, PoolSpec


def update(api: Api, wanted: PoolSpec) -> bool:
    """GKE takes one kind of change a call, and replaces labels and taints whole."""
    if (pool := find_pool(read_cluster(api), wanted.name)) is None:
        raise CloudError(Outcome.GONE, f"Pool {wanted.name} no longer exists.")
    path = f"{cluster_path(api)}/nodePools/{wanted.name}"
    labels, taints = dict(pool.config.labels), own_taints(pool.config)
    scaling, bounds = pool.autoscaling, wanted.handed_bounds
    present = (scaling.total_min_node_count, scaling.total_max_node_count) if scaling.enabled else None
    if wanted.sets_autoscaler and present != bounds:
        api.send(api.gke.set_node_pool_autoscaling, name=path, autoscaling=_autoscaling(wanted))
    elif wanted.spec.adopt:
        return True
    elif wanted.taints_over(taints) != taints:
        new_taints = {"taints": gke_taints(wanted.taints_over(taints))}
        api.send(api.gke.update_node_pool, name=path, etag=pool.etag, taints=new_taints)
    elif wanted.labels_over(labels) != labels:
        api.send(api.gke.update_node_pool, name=path, etag=pool.etag, labels={"labels": wanted.labels_over(labels)})
    elif any(getattr(pool.management, name) != on for name, on in management(wanted.spec).items()):
        api.send(api.gke.set_node_pool_management, name=path, management=management(wanted.spec))
    else:
        return True
    return False


def _autoscaling(wanted: PoolSpec) -> Json:
    """The bounds are for the whole pool; GKE's plain ones would be for each zone."""
    if not (bounds := wanted.handed_bounds):
        return {"enabled": False}
    policy = {"location_policy": wanted.spec.gcp.location_policy} if wanted.spec.gcp.location_policy else {}
    return {"enabled": True, "total_min_node_count": bounds[0], "total_max_node_count": bounds[1], **policy}


def tag_machines(api: Api, wanted: PoolSpec, machines: Sequence[Machine]) -> None:
    for machine in machines:
        unless_gone(partial(_tag, api, wanted, machine))


def _tag(api: Api, wanted: PoolSpec, machine: Machine) -> None:
    address = {"zone": machine.zone, "instance": machine.name}
    instance = api.read(api.instances.get, project=api.account.project, **address)
    if (labels := wanted.tags_over(present := dict(instance.labels))) != present:
        change = {"labels": labels, "label_fingerprint": instance.label_fingerprint}
        api.operate(api.instances.set_labels_unary, **address, instances_set_labels_request_resource=change)
