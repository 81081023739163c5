"""A short chaos run, in a lab of its own. `make chaos` is the long one."""

from benchmarks.chaos import scene
from benchmarks.chaos.calm import build_fleet
from benchmarks.chaos.plan import Target, plan
from benchmarks.chaos.run import Run
from benchmarks.chaos.stage import running_stage
from drover.kube.client import KubeClient
from drover.lab import objects, workloads
from drover.lab.folder import Folder
from drover.model.common.enums import Cloud


async def test_a_short_run_breaks_no_promise_and_then_finds_what_is_planted(tmp_path):
    async with running_stage(Folder.under(tmp_path)) as stage:
        run = Run(stage)
        await build_fleet(stage, run.people)
        await run.play(plan(seed=1, operations=24, kills=4))
        result = run.result
        assert result.findings == [], f"The logs are in {result.logs}"
        assert (result.planned.total(), result.havoc.kills) == (24, dict.fromkeys(Target, 1))
        assert (len(result.havoc.thaws), len(result.havoc.recoveries)) == (1, 1)
        assert result.deeds["evictions"] > 0

        await stage.cluster.create(workloads.pod("stray"), workloads.job("idle", {"suspend": True}))
        cloud = stage.sky.emulators[Cloud.AWS]
        cloud.model.conditions.never_join = 1
        cloud.model.request(cloud.front.foreign_pool("forgotten"))
        victim = next(pod for pod in stage.items("pods") if objects.labels(pod).get("app") == "tuner")
        async with KubeClient.from_kubeconfig(str(stage.lab.folder.rogue_kubeconfig)) as drover:
            await drover.delete(
                f"/api/v1/namespaces/{scene.NAMESPACE}/pods/{objects.name(victim)}", uid=objects.uid(victim)
            )
        run.calm.cleaning_seconds = 0
        await run.play([])
    for planted in (
        "left over: pod work/stray has no controller",
        "left over: job idle is left suspended",
        "left over: pool forgotten is left, with 1 machines",
        f"I1: work/{objects.name(victim)} was deleted, not evicted, without budget-override",
    ):
        assert planted in result.findings
