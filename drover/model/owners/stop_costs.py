"""Works out what a stop would cost, for the owners where that depends on their spec or status."""

from collections.abc import Iterator

from drover.model.owners.kinds import Json, StopCost

_VOLCANO_ENDS = ("AbortJob", "TerminateJob", "CompleteJob")
_VOLCANO_RETRIES = ("RestartJob", "RestartTask", "RestartPartition", "RestartPod")
# A stopped pod becomes Failed or Succeeded, depending on an exit code that cannot be predicted, and is then deleted.
_VOLCANO_EVENTS = {
    "PodEvicted": "an eviction",
    "PodFailed": "a pod that fails as it is stopped",
    "TaskCompleted": "pods that exit with 0 as they are stopped",
}
_SLURM_STATE = "SlurmNodeState"
_SLURM_BUSY = ("Allocated", "Mixed", "Completing")


def ray_job_cost(ray_job: Json) -> StopCost | None:
    spec = ray_job.get("spec") or {}
    if spec.get("clusterSelector") or not spec.get("shutdownAfterJobFinishes"):
        return StopCost("KubeRay suspends only a RayJob that has its own cluster and `shutdownAfterJobFinishes`", True)
    if spec.get("submissionMode") == "InteractiveMode":
        return StopCost("in `InteractiveMode`, KubeRay submits nothing to a resumed job's new cluster", True)
    return None


def volcano_job_cost(job: Json) -> StopCost | None:
    """Return a stop's cost. Resuming an aborted job uses a retry, so only an eviction with no policy is free."""
    spec = job.get("spec") or {}
    retries, restarts_job = 0, False
    causes: list[str] = []
    for task in spec.get("tasks") or [{}]:
        reactions = list(_volcano_reactions([*(task.get("policies") or ()), *(spec.get("policies") or ())]))
        for cause, action in reactions:
            if action in _VOLCANO_ENDS:
                return StopCost(f"its policy answers {cause} with {action}", True)
        actions = {action: cause for cause, action in reversed(reactions) if action in _VOLCANO_RETRIES}
        causes += actions.values()
        restarts_job |= "RestartJob" in actions
        if actions.keys() & {"RestartPod", "RestartPartition"}:
            retries += task.get("replicas") or 1
        elif "RestartTask" in actions:
            retries += 1
    if not causes:
        return None
    retries += restarts_job
    used, allowed = (job.get("status") or {}).get("retryCount", 0), spec.get("maxRetry") or 3
    why = f"its policy answers {causes[0]} with a restart, and it has used {used} of its `maxRetry` of {allowed}"
    return StopCost(f"{why}; the stop can spend {retries}" if retries > 1 else why, used + retries >= allowed)


def _volcano_reactions(policies: list[Json]) -> Iterator[tuple[str, str]]:
    """Yield each event that a stop can cause, with the action of the first policy that matches the event."""
    handled: set[str] = set()
    for policy in policies:
        events = {policy.get("event"), *(policy.get("events") or ())}
        causes = [cause for event, cause in _VOLCANO_EVENTS.items() if events & {event, "*"}]
        if policy.get("exitCode") and _VOLCANO_EVENTS["PodFailed"] not in handled:
            causes.append(f"a pod that exits with {policy['exitCode']} as it is stopped")
        yield from ((cause, policy.get("action", "")) for cause in causes if cause not in handled)
        handled.update(causes)


def slurm_busy_reason(pod: Json) -> str:
    """Describe the pod's Slurm work. Slinky copies the Slurm state to its conditions, and drains it on a cordon."""
    conditions = (pod.get("status") or {}).get("conditions") or ()
    states = {
        found["type"].removeprefix(_SLURM_STATE)
        for found in conditions
        if found["type"].startswith(_SLURM_STATE) and found.get("status") == "True"
    }
    if states.intersection(_SLURM_BUSY) or "nodeset.slinky.slurm.net/pod-protect" in pod["metadata"].get("labels", {}):
        return "is running Slurm jobs"
    return "can still be given Slurm jobs" if states and states.isdisjoint(("Drain", "Down")) else ""
