"""Decides in which order a whole group's nodes are drained, and which go in the same wave."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable

from drover.model.cluster.fleet import Fleet
from drover.model.cluster.objects import Node
from drover.model.common.enums import Allow
from drover.model.drain.plan import Blocker
from drover.plan.drain import blockers
from drover.plan.drain.methods import runs_drover
from drover.plan.jobs.discovery import job_of

MAX_WAVE_SIZE = 100  # each node is a child workflow
_MAX_JOB_WARNINGS = 10


def permanent_drain_blocker(fleet: Fleet, node: Node, allow: Collection[Allow]) -> Blocker | None:
    """Return what would block the node's drain however much free capacity the cluster had."""
    for pod in fleet.pods_to_drain(node.name):
        alone = blockers.for_single_pod(fleet, pod, fleet.workload_of(pod))
        for found in (blockers.for_any_pod(fleet, pod) if job_of(fleet, pod) else alone) if pod.live else ():
            if blockers.PERMISSION_FOR_CODE.get(found.code) not in allow:
                return found.model_copy(update={"cause": f"{node.name}: {found.cause}"})
    return None


def choose_wave(fleet: Fleet, nodes: Iterable[Node], size: int, own_pod: str) -> list[Node]:
    """Return up to `size` nodes, those with the fewest pods first. Claimed nodes, then Drover's own, come last.

    The nodes of a multi-node job go in one wave if they fit in one, so that the job restarts once.
    """
    units: defaultdict[str, list[Node]] = defaultdict(list)
    costs: dict[str, tuple[bool, bool, int]] = {}
    for node in sorted(nodes, key=lambda node: node.name):
        pods = fleet.pods_to_drain(node.name)
        jobs = (job.name for pod in pods if (job := job_of(fleet, pod)))
        units[min(jobs, default=node.name)].append(node)
        costs[node.name] = any(runs_drover(pod, own_pod) for pod in pods), bool(node.record.claim), len(pods)

    def cost(unit: list[Node]) -> tuple[bool, bool, int, int]:
        essential, busy, pods = max(costs[node.name] for node in unit)
        return essential, busy, len(unit), pods

    wave: list[Node] = []
    for unit in sorted(units.values(), key=cost):
        if len(wave) + len(unit) > size:
            return wave or unit[:size]
        wave += unit
    return wave


def job_restart_warnings(fleet: Fleet, nodes: Iterable[Node], size: int) -> list[str]:
    """Return a warning for each multi-node job that runs on more of these nodes than fit in one wave."""
    jobs = ({job.name for pod in fleet.pods_to_drain(node.name) if (job := job_of(fleet, pod))} for node in nodes)
    spread = Counter(name for names in jobs for name in names)
    return [
        f"{name} is on {count} of these nodes, and the node budget lets {size} go at once: it restarts with each wave. "
        "Raise `budget.maxDisrupted` to restart it less often."
        for name, count in sorted(spread.items())
        if count > size
    ][:_MAX_JOB_WARNINGS]
