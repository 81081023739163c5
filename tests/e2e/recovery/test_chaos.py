"""Runs a short chaos test in its own lab. `make chaos` runs the long one."""

from benchmarks.chaos import scenario
from benchmarks.chaos.chaos_lab import running_chaos_lab
from benchmarks.chaos.plan import KillTarget, build_plan
from benchmarks.chaos.run import ChaosRun
from benchmarks.chaos.settling import build_fleet
from drover.kube.client import KubeClient
from drover.lab.folder import LabFolder
from drover.lab.kube import objects
from drover.lab.manifests import workloads
from drover.model.common.enums import Cloud

# Faults can end any one drain before it evicts a pod. This plan has eight, and six come after the database is lost.
# So do a defragmentation and another tool's drain.
SEED = 42096


async def test_a_short_run_violates_no_invariant_and_then_finds_planted_violations(tmp_path):
    async with running_chaos_lab(LabFolder.under(tmp_path)) as chaos:
        run = ChaosRun(chaos)
        await build_fleet(chaos, run.operators)
        await run.play(build_plan(seed=SEED, operations=24, kills=4))
        result = run.result
        assert result.findings == [], f"The logs are in {result.logs}"
        assert (result.planned.total(), result.faults.kills) == (24, dict.fromkeys(KillTarget, 1))
        assert (len(result.faults.thaws), len(result.faults.recoveries)) == (1, 1)
        assert result.actions["evictions"] > 0

        await chaos.cluster.create(workloads.pod("stray"), workloads.job("idle", {"suspend": True}))
        cloud = chaos.clouds.emulators[Cloud.AWS]
        cloud.model.conditions.never_join = 1
        cloud.model.request(cloud.api.add_external_pool("forgotten"))
        victim = next(pod for pod in chaos.items("pods") if objects.labels(pod).get("app") == "tuner")
        async with KubeClient.from_kubeconfig(str(chaos.lab.folder.rogue_kubeconfig)) as drover:
            await drover.delete(
                f"/api/v1/namespaces/{scenario.NAMESPACE}/pods/{objects.name(victim)}", uid=objects.uid(victim)
            )
        run.settling.cleanup_seconds = 0
        await run.play([])
    for planted in (
        "left over: pod work/stray has no controller",
        "left over: job idle is left suspended",
        "left over: pool forgotten is left, with 1 machines",
        f"I1: work/{objects.name(victim)} was deleted, not evicted, without budget-override",
    ):
        assert planted in result.findings
