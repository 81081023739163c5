"""Finds every place in the cluster that names an operation.

It looks for the shape of an operation in all of Drover's annotations, ConfigMaps and NodeGroups, so a new kind of mark
is found with no change here.
"""

from collections.abc import AsyncIterator, Iterator
from contextlib import suppress

from pydantic import ValidationError
from pydantic_core import from_json

from drover.kube.client import Json, KubeClient, ignore_status
from drover.kube.jobs.suspendable_kinds import served_suspendable_kinds
from drover.kube.kinds import GROUPS, JOB_RECORDS, NODES, PODS
from drover.model.common.text import printable, shorten
from drover.model.groups.status import API_GROUP
from drover.model.nodes.record import Operation
from drover.model.owners.kinds import OwnerTable
from drover.model.recovery.payloads import FoundMark
from drover.plan.recovery.takeover import recovery_action_for

_PREFIX = f"{API_GROUP}/"
_LONGEST_NAME = 200


async def read_all_marks(client: KubeClient, own_namespace: str, owners: OwnerTable) -> list[FoundMark]:
    found = [mark async for kind, item in _objects(client, own_namespace, owners) for mark in marks_on(kind, item)]
    return sorted(set(found), key=str)


async def _objects(client: KubeClient, own_namespace: str, owners: OwnerTable) -> AsyncIterator[tuple[str, Json]]:
    annotated = [("Node", NODES.path()), ("Pod", PODS.path())]
    annotated += [(kind.kind, kind.path) for kind in await served_suspendable_kinds(client, owners)]
    for kind, path in annotated:
        async for item in client.list_metadata(path):
            yield kind, item
    for kind, path in (("ConfigMap", JOB_RECORDS.path(own_namespace)), ("NodeGroup", GROUPS.path())):
        with ignore_status(404):
            for item in await client.items(path):
                yield kind, item


def marks_on(kind: str, item: Json) -> Iterator[FoundMark]:
    meta = item["metadata"]
    if "deletionTimestamp" in meta:
        return
    texts = {key: text for key, text in meta.get("annotations", {}).items() if key.startswith(_PREFIX)}
    if kind == "ConfigMap" and meta["name"].startswith("drover-"):
        texts |= item.get("data") or {}
    values = dict(item.get("status") or {}) if kind == "NodeGroup" else {}
    for key, text in texts.items():
        with suppress(ValueError):
            values[key] = from_json(text)
    name = f"{kind} {'/'.join(filter(None, [meta.get('namespace'), meta['name']]))}"
    for key, value in values.items():
        for operation, holder in _operations_in(value, {}):
            action = recovery_action_for(key, holder, operation)
            yield FoundMark(object=name, mark=key.removeprefix(_PREFIX), operation=operation, treatment=action)


def _operations_in(value: object, holder: Json) -> Iterator[tuple[Operation, Json]]:
    """Yield each operation with the record that holds it. Anyone can annotate a pod, so the text is sanitised."""
    if isinstance(value, list):
        for element in value:
            yield from _operations_in(element, holder)
    elif isinstance(value, dict) and {"type", "workflow_id", "run_id"} <= value.keys():
        with suppress(ValidationError):
            fields = vars(Operation.model_validate(value))
            yield Operation(**{key: shorten(printable(text), _LONGEST_NAME) for key, text in fields.items()}), holder
    elif isinstance(value, dict):
        for element in value.values():
            yield from _operations_in(element, value)
