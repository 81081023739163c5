"""Decodes a Pod, with its scheduling needs and Drover's marks."""

import re
from collections.abc import Iterator

from drover.kube.client import Json
from drover.kube.decode.devices import decode_gpu_share, decode_pod_claims
from drover.kube.decode.host_paths import declared_cache_paths, writable_host_paths
from drover.kube.decode.images import containers_of, pod_images
from drover.kube.decode.meta import controller_of, find_condition, identity_fields, parse_timestamp, read_mark
from drover.kube.decode.ownership import own_node_selector, read_gang, read_tags
from drover.kube.quantities import pod_requests
from drover.model.cluster.objects import Pod, SchedulingNeeds
from drover.model.common import marks
from drover.model.cutover.results import UNREADY_REASON
from drover.model.drain import pod_marks
from drover.model.drain.pod_preferences import parse_preferences
from drover.model.owners.kinds import UNKNOWN_OWNER, OwnerTable, StopBehaviour
from drover.model.owners.known import DEFAULT_OWNERS
from drover.model.repair.gpu_reset import ResetPause

_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
_ORDINARY_WAITS = ("ContainerCreating", "PodInitializing")
_RESTARTS_OF_A_CRASH_LOOP = 2
_MODEL_SERVER = re.compile(r"vllm|sglang|text-generation|llm-d|\btgi\b")
_KARPENTERS_MARK = "karpenter.sh/do-not-disrupt"
_GO_DURATION = re.compile(r"(?=.*[1-9])([0-9.]{1,20}(h|m|[mnuµ]?s)){1,6}")


def decode_pod(item: Json, owners: OwnerTable = DEFAULT_OWNERS) -> Pod:
    meta, spec, status = item["metadata"], item["spec"], item.get("status", {})
    labels, annotations = meta.get("labels", {}), meta.get("annotations", {})
    ready, scheduled = find_condition(item, "Ready"), find_condition(item, "PodScheduled")
    is_ready = ready.get("status") == "True"
    out_of_traffic = not is_ready and ready.get("reason") == UNREADY_REASON
    index = annotations.get("batch.kubernetes.io/job-completion-index", "")
    volumes = spec.get("volumes") or ()
    independent = (annotations.get(marks.INDEPENDENT) or labels.get(marks.INDEPENDENT, "")).strip().lower() == "true"
    preferences = parse_preferences(annotations, declared_ports(spec))
    owner, tags, detached = controller_of(item), read_tags(item, owners), _detached(item)
    if owner and (owner.kind == "Namespace" or (detached and owner.kind == "Deployment")):
        owner = None  # Drover named it for `kubectl drain`, and it would not replace the pod.
    labels_and_tags = {**labels, **tags} if tags else labels
    kind = owners.kind_for_pod((owner.group, owner.kind) if owner else None, labels_and_tags)
    gang, gang_size = read_gang(meta, labels_and_tags, owners)
    restarts = spec.get("restartPolicy")
    pull = read_mark(item, marks.PULL, pod_marks.PullMark) if marks.PULLER in labels else None
    cutover = read_mark(item, marks.OUT_OF_TRAFFIC, pod_marks.CutoverMark)
    return Pod(
        **identity_fields(item),
        labels=labels,
        owner=owner,
        owner_kind=kind,
        needs=_needs(annotations, spec, own_node_selector(item, tags)),
        node=spec.get("nodeName", ""),
        nominated_node=status.get("nominatedNodeName", ""),
        created=parse_timestamp(meta.get("creationTimestamp")) or 0,
        grace=meta.get("deletionGracePeriodSeconds", spec.get("terminationGracePeriodSeconds", 30)),
        stop_by=parse_timestamp(meta.get("deletionTimestamp")),
        finished=status.get("phase") in ("Succeeded", "Failed"),
        succeeded=status.get("phase") == "Succeeded",
        running=status.get("phase") == "Running",
        admitted="startTime" in status,
        runs_once=restarts == "Never" or (restarts == "OnFailure" and kind is UNKNOWN_OWNER),
        busy=kind.busy(item) if status.get("phase") == "Running" else "",
        expendable=spec.get("priority", 0) <= owners.expendable_priority,
        shares_mounts=_shares_mounts(spec),
        ready_since=(parse_timestamp(ready.get("lastTransitionTime")) or 0) if is_ready else None,
        out_of_traffic=out_of_traffic,
        has_readiness_gates=bool(spec.get("readinessGates")),
        runs_model_server=any(map(_is_model_server, spec["containers"])),
        mirror="kubernetes.io/config.mirror" in annotations,
        do_not_disrupt=_do_not_disrupt({**labels, **annotations}),
        index=index if index.isdecimal() else "",
        gang="" if independent else gang,
        gang_size=gang_size,
        tags=tags,
        independent=independent,
        preferences=preferences,
        address=status.get("podIP", "") if preferences.port else "",
        images=pod_images(spec),
        pull_secrets=tuple(ref["name"] for ref in spec.get("imagePullSecrets") or () if ref.get("name")),
        pulling=bool(pull) and _is_pulling(status),
        scratch_volumes=tuple(volume["name"] for volume in volumes if _is_scratch(volume)),
        ephemeral_claims=tuple(f"{meta['name']}-{volume['name']}" for volume in volumes if "ephemeral" in volume),
        host_paths=() if kind.departure is StopBehaviour.HELPER and not kind.keeps_data else writable_host_paths(item),
        cache_paths=declared_cache_paths(annotations),
        unschedulable=_scheduler_message(scheduled) if scheduled.get("status") == "False" else "",
        gated=bool(spec.get("schedulingGates")) or scheduled.get("reason") == "SchedulingGated",
        failing="" if is_ready or out_of_traffic else _failure_reason(status),
        deletion_cost=annotations.get(marks.DELETION_COST),
        detached=detached,
        reservation=read_mark(item, marks.RESERVATION, pod_marks.ReservationMark) if _is_placeholder(spec) else None,
        handover=read_mark(item, marks.HANDOVER, pod_marks.HandoverMark),
        surplus=read_mark(item, marks.SURPLUS, pod_marks.SurplusMark),
        pull=pull,
        checkpoint_request=read_mark(item, marks.CHECKPOINT_REQUESTED, pod_marks.CheckpointRequest),
        checkpoint_confirmed=annotations.get(marks.CHECKPOINT_CONFIRMED, "").strip(),
        cutover=cutover if cutover and cutover.uid == meta.get("uid") else None,
        reset_pause=read_mark(item, marks.RESET_PAUSE, ResetPause),
        validation=read_mark(item, marks.VALIDATION, pod_marks.OperationMark),
    )


def _needs(annotations: dict[str, str], spec: Json, node_selector: dict[str, str]) -> SchedulingNeeds:
    affinity = spec.get("affinity") or {}
    ports = [port for container in containers_of(spec) for port in container.get("ports") or () if port.get("hostPort")]
    claims = [volume.get("persistentVolumeClaim") for volume in spec.get("volumes") or ()]
    spread = spec.get("topologySpreadConstraints") or ()
    return SchedulingNeeds(
        requests=pod_requests(spec),
        node_selector=node_selector,
        node_affinity=affinity.get("nodeAffinity", {}).get(_REQUIRED, {}).get("nodeSelectorTerms") or (),
        tolerations=spec.get("tolerations") or (),
        affinity=affinity.get("podAffinity", {}).get(_REQUIRED) or (),
        anti_affinity=affinity.get("podAntiAffinity", {}).get(_REQUIRED) or (),
        spread=tuple(constraint for constraint in spread if constraint["whenUnsatisfiable"] == "DoNotSchedule"),
        host_ports=frozenset((port.get("protocol", "TCP"), port["hostPort"]) for port in ports),
        volume_claims=tuple(claim["claimName"] for claim in claims if claim),
        device_claims=bool(spec.get("resourceClaims")),
        claims=decode_pod_claims(spec),
        gpu_share=decode_gpu_share(annotations),
        runtime_class=spec.get("runtimeClassName", ""),
        scheduler=spec.get("schedulerName", "default-scheduler"),
        priority=spec.get("priority", 0),
        preempts=spec.get("preemptionPolicy") != "Never",
    )


def _detached(item: Json) -> pod_marks.DetachedMark | None:
    """Return the mark only if the pod also has the matching owner. A copy of a detached pod has only the annotation."""
    found = read_mark(item, marks.DETACHED, pod_marks.DetachedMark)
    owners = (owner["uid"] for owner in item["metadata"].get("ownerReferences") or ())
    return found if found and (found.owner_uid or found.headcount.workload_uid) in owners else None


def _is_model_server(container: Json) -> bool:
    command = (*container.get("command", ()), *container.get("args", ()))
    return bool(_MODEL_SERVER.search(" ".join((container.get("name", ""), container.get("image", ""), *command))))


def _is_placeholder(spec: Json) -> bool:
    return spec.get("priorityClassName") == marks.PLACEHOLDER_PRIORITY_CLASS


def _do_not_disrupt(tags: dict[str, str]) -> str:
    """Return the tag that forbids disruption. A duration in Karpenter's tag counts as `true`, even after it passes."""
    if (span := tags.get(_KARPENTERS_MARK)) and _GO_DURATION.fullmatch(span):
        return f"{_KARPENTERS_MARK}={span}"
    present = (f"{key}={value}" for key, value in marks.DO_NOT_DISRUPT.items() if tags.get(key, "").lower() == value)
    return next(present, "")


def _shares_mounts(spec: Json) -> bool:
    mounts = (mount for container in spec["containers"] for mount in container.get("volumeMounts") or ())
    return any(mount.get("mountPropagation") == "Bidirectional" for mount in mounts)


def declared_ports(spec: Json) -> Iterator[tuple[str, int]]:
    for container in containers_of(spec):
        yield from ((port.get("name", ""), port["containerPort"]) for port in container.get("ports") or ())


def _is_pulling(status: Json) -> bool:
    containers = status.get("containerStatuses") or [{"state": {"waiting": {}}}]
    waits = [entry["state"]["waiting"] for entry in containers if "waiting" in entry.get("state", {})]
    creating = any(wait.get("reason", "ContainerCreating") in _ORDINARY_WAITS for wait in waits)
    return creating and status.get("phase") not in ("Succeeded", "Failed")


def _is_scratch(volume: Json) -> bool:
    return "ephemeral" in volume or ("emptyDir" in volume and not volume["emptyDir"].get("medium"))


def _scheduler_message(scheduled: Json) -> str:
    message: str = scheduled.get("message") or scheduled.get("reason") or "unschedulable"
    return message.partition(" preemption:")[0].replace(" no new claims to deallocate,", "").rstrip(". ")


def _failure_reason(status: Json) -> str:
    for container in (*(status.get("initContainerStatuses") or ()), *(status.get("containerStatuses") or ())):
        reason = container.get("state", {}).get("waiting", {}).get("reason")
        if reason and reason not in _ORDINARY_WAITS:
            return f"container {container['name']} is in {reason}"
        if not container.get("ready") and container.get("restartCount", 0) >= _RESTARTS_OF_A_CRASH_LOOP:
            return f"container {container['name']} is in CrashLoopBackOff"
    return ""
