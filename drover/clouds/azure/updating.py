"""Changes in place. The version and the image go back as they were read: any other would have AKS roll the nodes."""

from drover.clouds.azure.api import Api, Resource
from drover.clouds.azure.pools import read_pool
from drover.clouds.azure.machines import put_pool
from drover.model.clouds.pools import CloudError, CloudErrorKind, PoolSpec
from drover.model.groups.spec import Taint


def update_pool(api: Api, wanted: PoolSpec) -> bool:
    if (now := read_pool(api, wanted.name)) is None:
        raise CloudError(CloudErrorKind.GONE, f"Pool {wanted.name} no longer exists.")
    properties = now.agent_pool["properties"]
    least, most = wanted.cloud_autoscaler_bounds or (None, None)
    present = (properties.get("minCount"), properties.get("maxCount")) if properties.get("enableAutoScaling") else None
    if (
        wanted.sets_autoscaler and present != wanted.cloud_autoscaler_bounds
    ):  # alone: AKS takes no new count along with it
        scaling = {"enableAutoScaling": most is not None, "minCount": least, "maxCount": most}
        put_pool(api, now.agent_pool, scaling, properties.get("eTag"), f"set the autoscaler of {wanted.name}")
        return False
    if wanted.spec.adopt or not (changes := _changes(wanted, properties)):
        return True
    if now.provisioning_state == "Succeeded" and not properties.get("enableAutoScaling"):
        changes["count"] = max(now.members.capacity, len(now.members))  # its own is stale after a Spot eviction
    put_pool(api, now.agent_pool, changes, properties.get("eTag"), f"update pool {wanted.name}")
    return False


def _changes(wanted: PoolSpec, properties: Resource) -> Resource:
    labels, tags = dict(properties.get("nodeLabels") or {}), dict(properties.get("tags") or {})
    taints = [Taint.model_validate(each) for each in properties.get("nodeTaints") or ()]
    fields: dict[str, tuple[object, object]] = {
        "nodeLabels": (labels, wanted.merged_labels(labels)),
        "nodeTaints": (list(map(str, taints)), list(map(str, wanted.merged_taints(taints)))),
        "tags": (tags, wanted.merged_tags(tags)),
    }
    return {field: new for field, (old, new) in fields.items() if old != new}
