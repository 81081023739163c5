"""The manifest's JSON Schema, for editors."""

from typing import Any

from drover.manifests.own import NodeGroup


def manifest_schema() -> dict[str, Any]:
    """Return the model's schema, widened to accept the short forms that people write most."""
    schema = NodeGroup.model_json_schema()
    spec = schema["$defs"]["GroupSpec"]["properties"]
    spec["taints"]["items"] = {"anyOf": [spec["taints"]["items"], {"type": "string", "pattern": "^[^=:]+=?[^:]*:.+$"}]}
    spec["availabilityZones"]["items"] = {"type": ["string", "integer"]}
    scalar = {"type": ["string", "number", "boolean"]}
    for name in ("labels", "tags", "nodeSelector"):
        spec[name]["additionalProperties"] = scalar
    schema["$defs"]["Taint"]["properties"]["value"] = scalar
    schema["$defs"]["Driver"]["properties"]["version"] = {"type": ["string", "number"]}
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **schema}
