"""Reads the fields that all kinds of object share: identity, owners, conditions and Drover's marks."""

from contextlib import suppress
from datetime import datetime
from typing import Any, TypeVar

from pydantic import ValidationError

from drover.kube.client import Json
from drover.model.cluster.objects import OwnerRef
from drover.model.drain.pod_marks import OperationMark

MarkT = TypeVar("MarkT", bound=OperationMark)


def identity_fields(item: Json) -> dict[str, Any]:
    meta = item["metadata"]
    return {
        "name": meta["name"],
        "namespace": meta.get("namespace", ""),
        "uid": meta.get("uid", ""),
        "version": int(meta.get("resourceVersion") or 0),
    }


def controller_of(item: Json) -> OwnerRef | None:
    for owner in item["metadata"].get("ownerReferences") or ():
        if owner.get("controller"):
            return make_owner_ref(owner["kind"], owner["name"], owner["uid"], owner["apiVersion"])
    return None


def make_owner_ref(kind: str, name: str, uid: str, api_version: str) -> OwnerRef:
    group, _, version = api_version.rpartition("/")
    return OwnerRef(kind, name, uid, group, version)


def find_condition(item: Json, name: str) -> Json:
    conditions = (item.get("status") or {}).get("conditions") or ()
    return next((condition for condition in conditions if condition["type"] == name), {})


def parse_timestamp(text: str | None) -> float | None:
    return datetime.fromisoformat(text).timestamp() if text else None


def read_mark(item: Json, annotation: str, kind: type[MarkT]) -> MarkT | None:
    """Return the mark in an annotation, or None if it does not parse. Anyone who can create a pod can annotate it."""
    if text := item["metadata"].get("annotations", {}).get(annotation):
        with suppress(ValidationError):
            return kind.model_validate_json(text)
    return None
