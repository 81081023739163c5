"""Every pod, as far as a list of nodes shows it: whose it is, where it runs and what it takes.

As JSON, a fleet's pods are most of that list's time, at the API server and here. As protobuf they are cheap to send,
and the fields that are not named below are skipped unread.
"""

from functools import cache
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.message import DecodeError
from pydantic_core import from_json

from drover.kube.client import PAGE_SIZE, Json, KubeClient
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
# These pods are few, and have rules of their own.
_READ_IN_FULL, _KAI_RESERVATION = {marks.DETACHED, marks.RESERVATION, GPU_FRACTION, GPU_MEMORY}, "gpu-reservation-"
# Kubernetes' own field numbers, which it never changes. A map is a list of pairs.
_MESSAGES: dict[str, dict[str, tuple[int, str]]] = {
    "Envelope": {"raw": (2, "List")},
    "List": {"metadata": (1, "ListMeta"), "items": (2, "[Pod]")},
    "ListMeta": {"more": (3, "string")},
    "Pod": {"metadata": (1, "Meta"), "spec": (2, "Spec"), "status": (3, "Status")},
    "Meta": {
        "name": (1, "string"),
        "namespace": (3, "string"),
        "uid": (5, "string"),
        "labels": (11, "[Annotation]"),
        "annotations": (12, "[Annotation]"),
        "owners": (13, "[Owner]"),
    },
    "Annotation": {"key": (1, "string"), "value": (2, "bytes")},
    "Owner": {
        "kind": (1, "string"),
        "name": (3, "string"),
        "uid": (4, "string"),
        "api_version": (5, "string"),
        "controller": (6, "bool"),
    },
    "Spec": {
        "containers": (2, "[Container]"),
        "node": (10, "string"),
        "init_containers": (20, "[Container]"),
        "priority_class": (24, "string"),
        "runtime_class": (29, "string"),
        "overhead": (32, "[Amount]"),
        "resource_claims": (39, "[Claim]"),
        "resources": (40, "Resources"),
    },
    "Container": {"resources": (8, "Resources"), "restart_policy": (24, "string")},
    "Resources": {"requests": (2, "[Amount]")},
    "Amount": {"key": (1, "string"), "value": (2, "Quantity")},
    "Quantity": {"text": (1, "string")},
    "Claim": {"name": (1, "string"), "claim": (3, "string"), "template": (4, "string")},
    "Status": {"phase": (1, "string")},
}


async def read_pod_summaries(client: KubeClient) -> list[Pod]:
    pods: list[Pod] = []
    needs: dict[bytes, SchedulingNeeds] = {}  # a workload's pods all need the same
    params = {"limit": str(PAGE_SIZE)}
    while True:
        body = await client.get_as(f"{_PROTOBUF}, application/json", PODS.path(), **params)
        try:
            if body.startswith(_MAGIC):
                page = _envelope().FromString(memoryview(body)[len(_MAGIC) :]).raw
                page.DiscardUnknownFields()
                pods += [_occupant(item, needs) for item in page.items]
                more = page.metadata.more
            else:  # from a proxy that speaks only JSON
                page = from_json(body)
                pods += map(decode_pod, page["items"] or ())
                more = page["metadata"].get("continue")
        except (DecodeError, ValueError) as error:
            raise client.unreachable_error(f"its answer makes no sense ({error})") from error
        if not more:
            return pods
        params["continue"] = more


def _occupant(item: Any, needs: dict[bytes, SchedulingNeeds]) -> Pod:
    meta, spec = item.metadata, item.spec
    node, annotations = spec.node, {each.key: each.value for each in meta.annotations}
    if not _READ_IN_FULL.isdisjoint(annotations) or meta.name.startswith(_KAI_RESERVATION):
        return decode_pod(_as_json(item))
    spec.ClearField("node")
    if (key := spec.SerializeToString()) not in needs:
        as_json = _spec_as_json(spec)
        claims, requests = decode_pod_claims(as_json), pod_requests(as_json)
        needs[key] = SchedulingNeeds(
            requests=requests, device_claims=bool(claims), claims=claims, runtime_class=spec.runtime_class
        )
    owners = (make_owner_ref(it.kind, it.name, it.uid, it.api_version) for it in meta.owners if it.controller)
    return Pod(
        name=meta.name,
        namespace=meta.namespace,
        uid=meta.uid,
        owner=next(owners, None),
        node=node,
        needs=needs[key],
        finished=item.status.phase in ("Succeeded", "Failed"),
        mirror=_MIRROR in annotations,
    )


def _as_json(item: Any) -> Json:
    meta = item.metadata
    owners = [
        {"kind": it.kind, "name": it.name, "uid": it.uid, "apiVersion": it.api_version, "controller": it.controller}
        for it in meta.owners
    ]
    annotations = {each.key: each.value.decode(errors="replace") for each in meta.annotations}
    labels = {label.key: label.value.decode(errors="replace") for label in meta.labels}
    identity = {"name": meta.name, "namespace": meta.namespace, "uid": meta.uid}
    return {
        "metadata": {**identity, "labels": labels, "annotations": annotations, "ownerReferences": owners},
        "spec": _spec_as_json(item.spec),
        "status": {"phase": item.status.phase},
    }


def _spec_as_json(spec: Any) -> Json:
    def amounts(pairs: Any) -> Json:
        return {each.key: each.value.text for each in pairs}

    def container(it: Any) -> Json:
        return {"resources": {"requests": amounts(it.resources.requests)}, "restartPolicy": it.restart_policy}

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
    plain = {"string": field.TYPE_STRING, "bytes": field.TYPE_BYTES, "bool": field.TYPE_BOOL}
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
