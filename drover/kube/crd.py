"""Builds the NodeGroup CustomResourceDefinition from the manifest's model, and installs it."""

import asyncio
from typing import Any

from drover.kube.client import Json, KubeClient
from drover.kube.kinds import GROUPS
from drover.model.groups.spec import GroupSpec
from drover.model.groups.status import API_GROUP, API_VERSION, KIND

CRD_COLLECTION = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"
_KEPT = ("type", "description", "enum", "required", "minimum", "maximum", "maxLength", "maxItems", "maxProperties")
# With this, a field that a newer Drover has added is not pruned under this version's definition.
_OPEN = {"x-kubernetes-preserve-unknown-fields": True}
_COLUMNS = {"Kind": ".spec.kind", "Provider": ".status.provider", "Pool": ".status.pool.name"}
_SERVED_SECONDS = 10


def node_group_crd() -> Json:
    schema = GroupSpec.model_json_schema()
    properties = {"spec": _structural(schema, schema["$defs"]), "status": {"type": "object", **_OPEN}}
    columns = [{"name": name, "type": "string", "jsonPath": path} for name, path in _COLUMNS.items()]
    columns.append({"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"})
    version = {
        "name": API_VERSION.rpartition("/")[2],
        "served": True,
        "storage": True,
        "schema": {"openAPIV3Schema": {"type": "object", "properties": properties}},
        "additionalPrinterColumns": columns,
    }
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{GROUPS.plural}.{API_GROUP}"},
        "spec": {
            "group": API_GROUP,
            "scope": "Cluster",
            "names": {"kind": KIND, "plural": GROUPS.plural, "singular": KIND.lower()},
            "versions": [version],
        },
    }


async def is_crd_served(client: KubeClient) -> bool:
    return await client.find(f"{GROUPS.path()}?limit=1") is not None


async def install_node_group_crd(client: KubeClient) -> None:
    """Create the CRD and wait until it is served. If it already exists, no permission on CRDs is needed."""
    if await is_crd_served(client):
        return
    await client.create_if_missing(CRD_COLLECTION, node_group_crd())
    for _ in range(_SERVED_SECONDS * 20):
        if await is_crd_served(client):
            return
        await asyncio.sleep(0.05)
    raise client.unreachable_error(f"it does not serve {GROUPS.plural} after {_SERVED_SECONDS} s")


def _structural(schema: dict[str, Any], definitions: dict[str, Any]) -> Json:
    """Convert to a structural schema, in which Kubernetes allows no `$ref`, and no union but int-or-string."""
    if "$ref" in schema:
        schema = {**definitions[schema["$ref"].rpartition("/")[2]], **schema}
    kept = {key: schema[key] for key in _KEPT if key in schema}
    if choices := [choice for choice in schema.get("anyOf", ()) if choice.get("type") != "null"]:
        chosen = _structural(choices[0], definitions) if len(choices) == 1 else {"x-kubernetes-int-or-string": True}
        return chosen | kept
    if "properties" in schema:
        fields = {name: _structural(field, definitions) for name, field in schema["properties"].items()}
        return kept | {"properties": fields, **_OPEN}
    nested = [key for key in ("items", "additionalProperties") if isinstance(schema.get(key), dict)]
    return kept | {key: _structural(schema[key], definitions) for key in nested}
