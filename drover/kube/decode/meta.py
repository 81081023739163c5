from contextlib import suppress
from datetime import datetime
from typing import Any, TypeVar

from pydantic import ValidationError

from drover.kube.client import Json
from drover.model.cluster.objects import Owner
from drover.model.drain.plan import Mark

SomeMark = TypeVar("SomeMark", bound=Mark)


def identity(item: Json) -> dict[str, Any]:
    meta = item["metadata"]
    return {
        "name": meta["name"],
        "namespace": meta.get("namespace", ""),
        "uid": meta.get("uid", ""),
        "version": int(meta.get("resourceVersion") or 0),
    }


def controller(item: Json) -> Owner | None:
    for owner in item["metadata"].get("ownerReferences") or ():
        if owner.get("controller"):
            return owner_named(owner["kind"], owner["name"], owner["uid"], owner["apiVersion"])
    return None


def owner_named(kind: str, name: str, uid: str, api_version: str) -> Owner:
    group, _, version = api_version.rpartition("/")
    return Owner(kind, name, uid, group, version)


def condition(item: Json, name: str) -> Json:
    return next((each for each in (item.get("status") or {}).get("conditions") or () if each["type"] == name), {})


def moment(text: str | None) -> float | None:
    return datetime.fromisoformat(text).timestamp() if text else None


def mark(item: Json, annotation: str, kind: type[SomeMark]) -> SomeMark | None:
    """Anyone who can make a pod can write anything in its annotations: what does not parse is not ours."""
    if text := item["metadata"].get("annotations", {}).get(annotation):
        with suppress(ValidationError):
            return kind.model_validate_json(text)
    return None
