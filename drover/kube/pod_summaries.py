"""Reads a summary of every pod for the node list: its owner, its node and its resource requests.

Read as JSON, a fleet's pods take most of that list's time, both at the API server and here. Protobuf is cheap to send,
and the fields that are not named below are skipped without being parsed.
"""

from dataclasses import replace
from functools import cache
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.message import DecodeError
from pydantic_core import from_json

from drover.kube.client import Json, KubeClient, paginate
from drover.kube.connection_errors import describe_connection_error
from drover.kube.decode.devices import decode_pod_claims
from drover.kube.decode.meta import make_owner_ref
from drover.kube.decode.pods import decode_pod
from drover.kube.kinds import PODS
from drover.kube.quantities import pod_requests
from drover.model.cluster.devices import GPU_FRACTION, GPU_MEMORY
from drover.model.cluster.objects import Pod, SchedulingNeeds
from drover.model.common import marks

_PROTOBUF, _MAGIC = "application/vnd.kubernetes.protobuf", b"k8s\0"
_MIRROR = "kubernetes.io/config.mirror"
# Pods with these annotations or this name prefix are few and need special handling, so they are decoded in full.
_READ_IN_FULL = {marks.DETACHED, marks.RESERVATION, marks.HANDOVER, GPU_FRACTION, GPU_MEMORY}
_KAI_RESERVATION = "gpu-reservation-"
# These are Kubernetes' own field numbers, which never change. A map is encoded as a list of pairs.
_MESSAGES: dict[str, dict[str, tuple[int, str]]] = {
    "Envelope": {"raw": (2, "List")},
    "List": {"metadata": (1, "ListMeta"), "items": (2, "[Pod]")},
    "ListMeta": {"more": (3, "string")},
    "Pod": {"metadata": (1, "Meta"), "spec": (2, "Spec"), "status": (3, "Status")},
    "Meta": {
        "name": (1, "string"),
        "namespace": (3, "string"),
        "uid": (5, "string"),
        "deleted_at": (9, "Time"),
        "labels": (11, "[Annotation]"),
        "annotations": (12, "[Annotation]"),
        "owners": (13, "[Owner]"),
    },
    "Time": {"seconds": (1, "int64")},
    "Annotation": {"key": (1, "string"), "value": (2, "bytes")},
    "Owner": {
        "kind": (1, "string"),
        "name": (3, "string"),
        "uid": (4, "string"),
        "apiVersion": (5, "string"),
        "controller": (6, "bool"),
    },
    "Spec": {
        "containers": (2, "[Container]"),
        "node": (10, "string"),
        "init_containers": (20, "[Container]"),
        "priority_class": (24, "string"),
        "runtime_class": (29, "string"),
        "overhead": (32, "[Amount]"),
        "scheduling_gates": (38, "[Gate]"),
        "resource_claims": (39, "[Claim]"),
        "resources": (40, "Resources"),
    },
    "Container": {"resources": (8, "Resources"), "restart_policy": (24, "string")},
    "Resources": {"requests": (2, "[Amount]")},
    "Amount": {"key": (1, "string"), "value": (2, "Quantity")},
    "Quantity": {"text": (1, "string")},
    "Gate": {"name": (1, "string")},
    "Claim": {"name": (1, "string"), "claim": (3, "string"), "template": (4, "string")},
    "Status": {"phase": (1, "string")},
}


async def read_pod_summaries(client: KubeClient) -> list[Pod]:
    needs: dict[bytes, SchedulingNeeds] = {}  # Pods of one workload have the same spec, so it is decoded once.

    async def read(**query: str) -> tuple[list[Pod], str | None]:
        body = await client.get_as(f"{_PROTOBUF}, application/json", PODS.path(), **query)
        try:
            if body.startswith(_MAGIC):
                page = _envelope().FromString(memoryview(body)[len(_MAGIC) :]).raw
                page.DiscardUnknownFields()
                return [_summarise(item, needs) for item in page.items], page.metadata.more
            page = from_json(body)  # A proxy in front of the server may speak only JSON.
            return list(map(decode_pod, page["items"] or ())), page["metadata"].get("continue")
        except (DecodeError, ValueError) as error:
            raise client.unreachable_error(describe_connection_error(error)) from error

    return [pod async for pods in paginate(read) for pod in pods]


def _summarise(item: Any, needs: dict[bytes, SchedulingNeeds]) -> Pod:
    meta, spec = item.metadata, item.spec
    node, annotations = spec.node, {pair.key: pair.value for pair in meta.annotations}
    gated, stop_by = (False, None) if node else (bool(spec.scheduling_gates), meta.deleted_at.seconds or None)
    if not _READ_IN_FULL.isdisjoint(annotations) or meta.name.startswith(_KAI_RESERVATION):
        return replace(decode_pod(_as_json(item)), gated=gated, stop_by=stop_by)
    spec.ClearField("node")
    if (key := spec.SerializeToString()) not in needs:
        as_json = _spec_as_json(spec)
        claims, requests = decode_pod_claims(as_json), pod_requests(as_json)
        needs[key] = SchedulingNeeds(
            requests=requests, device_claims=bool(claims), claims=claims, runtime_class=spec.runtime_class
        )
    owners = (make_owner_ref(ref.kind, ref.name, ref.uid, ref.apiVersion) for ref in meta.owners if ref.controller)
    return Pod(
        name=meta.name,
        namespace=meta.namespace,
        uid=meta.uid,
        owner=next(owners, None),
        node=node,
        needs=needs[key],
        finished=item.status.phase in ("Succeeded", "Failed"),
        mirror=_MIRROR in annotations,
        gated=gated,
        stop_by=stop_by,
    )


def _as_json(item: Any) -> Json:
    meta = item.metadata
    owners = [{key: getattr(ref, key) for key in _MESSAGES["Owner"]} for ref in meta.owners]
    annotations = {pair.key: pair.value.decode(errors="replace") for pair in meta.annotations}
    labels = {label.key: label.value.decode(errors="replace") for label in meta.labels}
    identity = {"name": meta.name, "namespace": meta.namespace, "uid": meta.uid}
    return {
        "metadata": {**identity, "labels": labels, "annotations": annotations, "ownerReferences": owners},
        "spec": _spec_as_json(item.spec),
        "status": {"phase": item.status.phase},
    }


def _spec_as_json(spec: Any) -> Json:
    def amounts(pairs: Any) -> Json:
        return {pair.key: pair.value.text for pair in pairs}

    def container(message: Any) -> Json:
        return {"resources": {"requests": amounts(message.resources.requests)}, "restartPolicy": message.restart_policy}

    return {
        "containers": list(map(container, spec.containers)),
        "initContainers": list(map(container, spec.init_containers)),
        "resources": {"requests": amounts(spec.resources.requests)},
        "overhead": amounts(spec.overhead),
        "resourceClaims": [
            {"name": claim.name, "resourceClaimName": claim.claim, "resourceClaimTemplateName": claim.template}
            for claim in spec.resource_claims
        ],
        "nodeName": spec.node,
        "priorityClassName": spec.priority_class,
        "runtimeClassName": spec.runtime_class,
    }


@cache
def _envelope() -> Any:
    field, file = descriptor_pb2.FieldDescriptorProto, descriptor_pb2.FileDescriptorProto(name="pods", package="pods")
    plain = {"string": field.TYPE_STRING, "bytes": field.TYPE_BYTES, "bool": field.TYPE_BOOL, "int64": field.TYPE_INT64}
    for message, fields in _MESSAGES.items():
        described = file.message_type.add(name=message)
        for name, (number, written) in fields.items():
            kind, label = written.strip("[]"), field.LABEL_REPEATED if "[" in written else field.LABEL_OPTIONAL
            added = described.field.add(name=name, number=number, label=label, type=plain.get(kind, field.TYPE_MESSAGE))
            if kind not in plain:
                added.type_name = f".pods.{kind}"
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("pods.Envelope"))
