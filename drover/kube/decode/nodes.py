"""Decodes a Node, with the record that Drover keeps in its annotations."""

from typing import Any

from pydantic import ValidationError
from pydantic_core import from_json

from drover.kube.client import Json
from drover.kube.decode import images
from drover.kube.decode.meta import identity_fields, parse_timestamp, read_mark
from drover.kube.quantities import parse_resources
from drover.model.cluster.objects import Node
from drover.model.common import marks
from drover.model.common.enums import Stage
from drover.model.health.node_conditions import BAD_STATUS
from drover.model.nodes.record import NodeRecord
from drover.model.repair.gpu_reset import ResetPause

RECORD_ANNOTATIONS = {
    "holds": marks.HOLDS,
    "claim": marks.CLAIM,
    "recall": marks.RECALL,
    "history": marks.HISTORY,
    "intent": marks.INTENT,
    "surge": marks.SURGE,
    "idle_since": marks.IDLE_SINCE,
    "alerts": marks.ALERTS,
    "repairs": marks.REPAIRS,
    "breakers": marks.BREAKERS,
    "local_data": marks.LOCAL_DATA,
    "assist": marks.ASSIST,
    "evictions": marks.EVICTIONS,
}
_AKS_EVENTS = ("VMEventScheduled", "PreemptScheduled", "TerminateScheduled", "RedeployScheduled", "RebootScheduled")
# Monitors refresh their conditions every five minutes.
_ABANDONED_AFTER_SECONDS = 1800


def decode_node(item: Json) -> Node:
    meta, spec, status = item["metadata"], item.get("spec", {}), item.get("status", {})
    labels = meta.get("labels", {})
    annotations = meta.get("annotations", {})
    record, unreadable = _record(labels, annotations)
    # Any value but "false" protects the node, because whoever mistyped it still meant to keep the node.
    record.protected = annotations.get(marks.PROTECTION, "false").strip().lower() != "false"
    conditions = {condition["type"]: condition for condition in status.get("conditions") or ()}
    ready = conditions.get("Ready", {}).get("status")
    addresses = {entry["type"]: entry["address"] for entry in reversed(status.get("addresses") or ())}
    drain_conditions = (marks.DRAIN_IN_PROGRESS, marks.DRAINED)
    foreign_cordon = _foreign_cordon(meta) if spec.get("unschedulable") or marks.OUR_CORDON in annotations else {}
    return Node(
        **identity_fields(item),
        labels=labels,
        created=parse_timestamp(meta.get("creationTimestamp")) or 0,
        provider_id=spec.get("providerID", ""),
        taints=spec.get("taints") or (),
        cordoned=spec.get("unschedulable", False),
        cordon_is_ours=marks.OUR_CORDON in annotations and not foreign_cordon,
        cordoned_at=parse_timestamp(foreign_cordon.get("time")) or 0,
        ready=ready == "True",
        silent=ready == "Unknown",
        ready_changed=parse_timestamp(conditions.get("Ready", {}).get("lastTransitionTime")) or 0,
        address=addresses.get("InternalIP") or addresses.get("ExternalIP", ""),
        health={
            dimension: (found.get("reason", "").lower(), found.get("message", ""))
            for dimension, name in marks.HEALTH_CONDITIONS.items()
            if (found := conditions.get(name))
        },
        monitor_conditions=_monitor_conditions(conditions),
        scheduled_events={
            name: (parse_timestamp(found.get("lastTransitionTime")) or 0, found.get("message", "")[:200])
            for name in _AKS_EVENTS
            if (found := conditions.get(name)) and found["status"] == "True"
        },
        boot_id=status.get("nodeInfo", {}).get("bootID", ""),
        system_uuid=status.get("nodeInfo", {}).get("systemUUID", ""),
        keep_marks=[key for key in marks.AUTOSCALER_VETOES if annotations.get(key, "false") != "false"] or (),
        our_keep_marks=[key for key in marks.AUTOSCALER_VETOES if key in annotations.get(marks.OUR_VETOES, "")] or (),
        stands_in_for=annotations.get(marks.STANDS_IN_FOR, ""),
        cluster_api_machine=_cluster_api_machine(annotations),
        node_claim=next((ref["name"] for ref in meta.get("ownerReferences") or () if ref["kind"] == "NodeClaim"), ""),
        capacity=dict(parse_resources(status.get("capacity"))),
        allocatable=dict(parse_resources(status.get("allocatable"))),
        conditions={name: found["status"] == "True" for name in drain_conditions if (found := conditions.get(name))},
        images=images.node_images(status),
        reset_pause=read_mark(item, marks.RESET_PAUSE, ResetPause),
        record=record,
        unreadable=unreadable,
    )


def _monitor_conditions(conditions: dict[str, Json]) -> dict[str, tuple[bool | None, str]]:
    """Return other monitors' conditions, except those that an uninstalled monitor left from an earlier boot."""
    ready = conditions.get("Ready", {})
    ready_since = parse_timestamp(ready.get("lastTransitionTime")) if ready.get("status") == "True" else None

    def is_abandoned(condition: Json) -> bool:
        refreshed = parse_timestamp(condition.get("lastHeartbeatTime"))
        return bool(refreshed and ready_since and refreshed < ready_since - _ABANDONED_AFTER_SECONDS)

    known = {name: condition for name, condition in conditions.items() if name in BAD_STATUS}
    return {name: _problem(condition) for name, condition in known.items() if not is_abandoned(condition)}


def _problem(condition: Json) -> tuple[bool | None, str]:
    status = condition["status"]
    if status not in ("True", "False"):
        return None, "it is Unknown"
    bad = status == BAD_STATUS[condition["type"]]
    return bad, " ".join(filter(None, [condition.get("reason"), condition.get("message")]))[:2000] if bad else ""


def _cluster_api_machine(annotations: dict[str, str]) -> str:
    namespace, name = annotations.get(marks.CLUSTER_API_NAMESPACE), annotations.get(marks.CLUSTER_API_MACHINE)
    return f"{namespace}/{name}" if namespace and name else ""


def _foreign_cordon(meta: Json) -> Json:
    """Return the entry of another field manager that has set the cordon, if there is one.

    Someone may have lifted our cordon and set their own, which leaves our annotation in place.
    """
    others = (entry for entry in meta.get("managedFields") or () if entry.get("manager") != marks.FIELD_MANAGER)
    return next((entry for entry in others if "f:unschedulable" in entry.get("fieldsV1", {}).get("f:spec", {})), {})


def _record(labels: dict[str, str], annotations: dict[str, str]) -> tuple[NodeRecord, str]:
    """Return the node's record, and the name of the annotation that cannot be read, if there is one."""
    fields: dict[str, Any] = {"fences": []}
    for key, text in annotations.items():
        field = next((field for field, name in RECORD_ANNOTATIONS.items() if name == key), None)
        try:
            if field:
                fields[field] = from_json(text)
            elif key.startswith(marks.FENCE_PREFIX):
                fields["fences"].append(from_json(text))
        except ValueError:
            return NodeRecord(), key
    try:
        record = NodeRecord.model_validate(fields)
    except ValidationError as error:
        return NodeRecord(), RECORD_ANNOTATIONS.get(str(error.errors()[0]["loc"][0]), f"{marks.FENCE_PREFIX}*")
    if record.claim and not record.intent:
        record.intent = record.claim.intent
    if record.recall:
        # The label counts only during a recall. On its own it neither recalls a node nor returns one to production.
        label = labels.get(marks.STAGE, "").lower()
        record.stage = Stage(label) if label in (Stage.READY_TO_REPAIR, Stage.REPAIRING) else Stage.RECALLED
    return record, ""
