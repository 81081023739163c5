"""Runs the pod that tests a node before it takes work. A group reboot's maintenance pod is run in the same way."""

import time
from copy import deepcopy
from datetime import timedelta
from pathlib import Path
from typing import NamedTuple

from drover.kube.client import ApiError, Json, KubeClient
from drover.kube.health.all_gpus import ensure_all_gpus_claim, spec_with_all_gpus
from drover.kube.kinds import PODS
from drover.model.cluster.objects import Node
from drover.model.common import marks
from drover.model.common.errors import Code, DroverError
from drover.model.common.text import fingerprint, printable, shorten
from drover.model.drain.pod_marks import OperationMark
from drover.yaml_files import read_mapping

_COMMAND_NOT_RUN = (126, 127)  # A shell's exit codes for a command that is not executable or not found.


class PodOutcome(NamedTuple):
    description: str
    passed: bool | None = None  # None until the pod has ended.


class ValidationPods:
    def __init__(self, client: KubeClient, namespace: str, purpose: str = "validation") -> None:
        self._client = client
        self._purpose = purpose
        self._namespace = namespace

    async def start(
        self, template: Path | Json, node: Node, mark: OperationMark, attempt: str, timeout: timedelta
    ) -> PodOutcome:
        name = self._name(node, mark, attempt)
        manifest = _manifest(_read(template) if isinstance(template, Path) else template, node, mark, timeout, name)
        manifest["metadata"]["name"] = name
        try:
            await self._client.create_if_missing(PODS.path(self._namespace), manifest)
        except ApiError as error:
            if error.transient:
                raise
            return PodOutcome(shorten(f"its {self._purpose} pod cannot be created: {error.message}"), passed=False)
        return PodOutcome(f"{self._purpose} pod {name} is running")

    async def poll(self, node: Node, mark: OperationMark, attempt: str, timeout: timedelta | None) -> PodOutcome | None:
        """Return the pod's outcome so far, or None if no pod has been started in this boot."""
        name = self._name(node, mark, attempt)
        if (pod := await self._client.find(PODS.path(self._namespace, name))) is None:
            return None
        await ensure_all_gpus_claim(self._client, pod, node)
        status, decoded, subject = pod.get("status", {}), PODS.decode(pod), f"{self._purpose} pod {name}"
        # The exit code of a pod that someone has stopped says nothing about the node. It is run again once it has gone.
        if decoded.ended_by_itself and decoded.succeeded:
            return PodOutcome(f"{subject} succeeded", passed=True)
        if decoded.ended_by_itself:
            ends = [entry.get("state", {}).get("terminated", {}) for entry in status.get("containerStatuses", ())]
            why = "; ".join(end.get("message") or f"exit code {end['exitCode']}" for end in ends if end.get("exitCode"))
            return PodOutcome(shorten(printable(f"{subject} failed: {why or status.get('message')}")), passed=False)
        if timeout and (decoded.created + timeout.total_seconds()) < time.time():
            return PodOutcome(f"{subject} did not finish in time", passed=False)
        return PodOutcome(f"{subject} cannot start: {decoded.failing}" if decoded.failing else f"{subject} is running")

    async def has_run(self, node: Node, mark: OperationMark, attempt: str) -> bool:
        """Return whether the pod's command ran. A pod that was refused or could not pull its image tested nothing."""
        pod = await self._client.find(PODS.path(self._namespace, self._name(node, mark, attempt)))
        return pod is not None and has_run(pod.get("status", {}))

    async def remove(self, node_uid: str) -> None:
        for pod in await self._client.items(PODS.path(self._namespace), labelSelector=f"{marks.VALIDATES}={node_uid}"):
            await self._client.delete(PODS.path(self._namespace, pod["metadata"]["name"]), uid=pod["metadata"]["uid"])

    async def dry_run_error(self, template: Json, node: Node, mark: OperationMark, timeout: timedelta) -> str:
        """Return the API server's objection to the pod, if any. The dry run also reports unknown fields."""
        manifest: Json = {"apiVersion": "v1", "kind": "Pod", **_manifest(template, node, mark, timeout, self._purpose)}
        manifest["metadata"]["generateName"] = f"{self._purpose}-"
        try:
            await self._client.create(PODS.path(self._namespace), manifest, dryRun="All", fieldValidation="Strict")
        except ApiError as error:
            if error.transient:
                raise
            return shorten(printable(error.message))
        return ""

    def _name(self, node: Node, mark: OperationMark, attempt: str) -> str:
        return f"{self._purpose}-{fingerprint(f'{node.uid} {node.boot_id} {mark.operation.key} {attempt}')}"


def has_run(status: Json) -> bool:
    containers = [*status.get("initContainerStatuses", ()), *status.get("containerStatuses", ())]
    for state in (container.get("state", {}) for container in containers):
        end = state.get("terminated", {})
        # The kubelet gives this reason to a container that it never started.
        started = end.get("reason") != "ContainerStatusUnknown"
        if "running" in state or (started and end.get("exitCode", 0) not in (0, *_COMMAND_NOT_RUN)):
            return True
    return False


def _read(path: Path) -> Json:
    template = read_mapping(path, Code.BAD_SETTINGS)
    spec, meta = template.get("spec"), template.get("metadata") or {}
    if not (isinstance(spec, dict) and isinstance(meta, dict) and isinstance(spec.get("containers"), list)):
        raise DroverError(Code.BAD_SETTINGS, f"{path} is not a Pod's manifest: it has no `spec.containers`.")
    return template


def _manifest(template: Json, node: Node, mark: OperationMark, timeout: timedelta, claim: str) -> Json:
    spec, meta = spec_with_all_gpus(deepcopy(template["spec"]), node, claim), template.get("metadata") or {}
    placed = {"restartPolicy": "Never", "tolerations": [{"operator": "Exists"}]}
    return {
        "metadata": {
            "labels": {**(meta.get("labels") or {}), marks.VALIDATES: node.uid},
            "annotations": {**(meta.get("annotations") or {}), marks.VALIDATION: mark.model_dump_json()},
        },
        "spec": spec | placed | {"activeDeadlineSeconds": max(1, round(timeout.total_seconds()))},
    }
