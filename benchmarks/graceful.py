"""Measures a graceful drain of single-replica Deployments, each with a PDB that allows no eviction."""

from statistics import median

from benchmarks.harness import NODE, POD_START, BenchmarkLab, require
from benchmarks.report import BenchmarkRow, format_timings
from drover.lab.manifests import workloads
from drover.lab.measuring.outage import OutageMeter, measuring_outages
from drover.model.common import marks

_NAMES = [f"server-{number}" for number in range(8)]
# No request reaches these pods. The time that a cutover adds has its own target, in `traffic`.
_WORK = [workloads.deployment(name, annotations={marks.CUTOVER_TIMEOUT: "0s"}) for name in _NAMES]
_WORK += map(workloads.service, _NAMES)
_PDBS = [workloads.pdb(name, minAvailable=1) for name in _NAMES]
_TARGET = POD_START + 2.5
_KUBECTL_TIMEOUT = 9  # This is past the target, and leaves kubectl time for a second attempt.


async def measure(bench: BenchmarkLab, repeats: int) -> list[BenchmarkRow]:
    left = await _kubectl_with_pdbs(bench)
    drover, kubectl = [], []
    for _ in range(repeats):
        drover.append(await _drain(bench, by_drover=True))
        kubectl.append(await _drain(bench, by_drover=False))
    (seconds, outages), (kubectl_seconds, kubectl_outages) = zip(*drover, strict=True), zip(*kubectl, strict=True)
    return [
        BenchmarkRow(
            f"Graceful drain, {len(_NAMES)} Deployments:\nlongest outage of a Service",
            "0 s in every run",
            format_timings(outages),
            [f"kubectl drain, no budgets: {format_timings(kubectl_outages)}"],
            met=not any(outages),
        ),
        BenchmarkRow(
            f"Graceful drain, {len(_NAMES)} Deployments:\ntime, with a {POD_START} s pod start and no cutover",
            f"at most {_TARGET:g} s",
            format_timings(seconds),
            [
                f"kubectl drain: timed out at {_KUBECTL_TIMEOUT} s, {left} pods left (one run)",
                f"kubectl drain, no budgets: {format_timings(kubectl_seconds)}",
            ],
            met=median(seconds) <= _TARGET,
        ),
    ]


async def _kubectl_with_pdbs(bench: BenchmarkLab) -> int:
    """Return how many pods kubectl leaves on the node."""
    async with bench.with_workloads(*_WORK, *_PDBS) as cluster:
        stuck = await bench.kubectl("drain", NODE, f"--timeout={_KUBECTL_TIMEOUT}s", status=1)
        require("disruption budget" in stuck.output, f"kubectl failed, but not because of a PDB: {stuck.output}")
        return len(await cluster.pods_on(NODE))


async def _drain(bench: BenchmarkLab, *, by_drover: bool) -> tuple[float, float]:
    """Return the command's time and the longest outage. kubectl gets no PDBs, or it would move nothing."""
    work = _WORK + _PDBS if by_drover else _WORK
    async with bench.with_workloads(*work) as cluster, measuring_outages(bench.kube, cluster.namespace) as meter:
        done = await (bench.drover if by_drover else bench.kubectl)("drain", NODE)
        await bench.require_drained(cluster, *work)
        return done.seconds, await _longest_outage(meter)


async def _longest_outage(meter: OutageMeter) -> float:
    outages = [await meter.seconds(name) for name in _NAMES]
    require(not any(map(meter.is_down, _NAMES)), "A Service did not come back.")
    return max(outages)
