"""The template of a pod to run on each node. Drover validates the fields that it reads, and Kubernetes the rest."""

import json
from typing import Annotated, Any

from pydantic import BaseModel, Field, model_validator

from drover.model.common.text import shorten

MAX_TEMPLATE_BYTES = 64 * 1024  # The template is stored in the workflow history of each node's reboot.


class _Open(BaseModel, extra="allow"):
    @model_validator(mode="before")
    @classmethod
    def _without_nulls(cls, data: Any) -> Any:
        return {key: value for key, value in data.items() if value is not None} if isinstance(data, dict) else data


class _Resources(_Open):
    limits: dict[str, Any] = {}


class _Container(_Open):
    name: str
    image: str
    resources: _Resources = _Resources()
    terminationMessagePolicy: str = "FallbackToLogsOnError"


class _Spec(_Open):
    containers: Annotated[list[_Container], Field(min_length=1)]


class _Metadata(BaseModel, extra="ignore", coerce_numbers_to_str=True):
    labels: dict[str, str] | None = None
    annotations: dict[str, str] | None = None


class PodTemplate(BaseModel, extra="ignore"):
    """From a Pod, a PodTemplate, or the bare `metadata` and `spec` of either."""

    metadata: _Metadata | None = None
    spec: _Spec

    @model_validator(mode="before")
    @classmethod
    def _unwrap(cls, fields: Any) -> Any:
        if not isinstance(fields, dict):
            return fields
        if (kind := str(fields.get("kind") or "Pod")).lower() not in ("pod", "podtemplate"):
            raise ValueError(f"should be a Pod or a PodTemplate, not {shorten(kind, 40)!r}")
        if len(json.dumps(fields, default=str)) > MAX_TEMPLATE_BYTES:
            raise ValueError(f"is larger than {MAX_TEMPLATE_BYTES // 1024} KiB: put a long script in a ConfigMap")
        return fields.get("template", fields)

    @property
    def images(self) -> list[str]:
        return [container.image for container in self.spec.containers]
