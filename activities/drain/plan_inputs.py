"""Reads what a drain's plan needs from the API server and the settings."""

import asyncio
import math
import time
from dataclasses import replace

from activities.budgets.slots import slot_limit_for
from activities.common.dependencies import Dependencies
from drover.kube.drain.replacement_checks import why_create_is_refused, why_owner_forbids_surge
from drover.model.cluster.objects import Pod
from drover.model.common.enums import Policy
from drover.model.drain.payloads import DrainInput, DrainMode
from drover.model.drain.plan import CreateRefusal
from drover.model.jobs.job import Job
from drover.plan.budgets.slots import require_not_forbidden
from drover.plan.drain.plan_inputs import PlanInputs
from drover.plan.jobs.discovery import job_of

_DRY_RUNS_AT_ONCE = 16


async def read_plan_inputs(deps: Dependencies, drain: DrainInput, as_of: float = math.inf) -> PlanInputs:
    """Read the plan's inputs. The node's pods are listed again unless the cache is current as of `as_of`."""
    name, group = drain.target.node.name, drain.target.node.group
    require_not_forbidden(drain.allow, deps.settings.forbid)
    deps.cache.require_current()
    # A plain eviction books no capacity and touches no machine, so a pod that it misses can be planned for later.
    may_lag = drain.policy is Policy.EVICT and drain.mode in (DrainMode.PLAIN, DrainMode.NOTICE) and as_of < math.inf
    await (deps.cache.refresh_pods_from_watch_cache if may_lag else deps.cache.refresh_pods_on)(name, as_of)
    node = deps.fleet.nodes.get(name)
    inputs = PlanInputs(
        node=name,
        policy=drain.policy,
        allow=drain.allow,
        alongside=drain.alongside,
        only=drain.only,
        returning=drain.returning,
        failed_gpu_pods=drain.stricken,
        failed_gpu_only=drain.mode is DrainMode.FAILED_GPUS,
        notice=drain.is_notice,
        slots=slot_limit_for(deps, group) if drain.alongside else None,
        faulty=drain.is_recall or bool(node and node.record.recall),
        has_agent=deps.settings.has_agent(group),
        settings=deps.settings.moves,
        own_pod=deps.own_pod,
    )
    if drain.policy is Policy.GRACEFUL:
        await deps.inference_pools.refresh()
        refused, no_surge = await _refused_creates(deps, name), await _forbidden_surges(deps, name)
        inputs = replace(inputs, refused_creates=refused, no_surge=no_surge, jobs=await _inspect_jobs(deps, name))
    return replace(inputs, now=time.time())


async def _inspect_jobs(deps: Dependencies, node: str) -> dict[str, Job | None]:
    seen = {job.name: job for pod in deps.fleet.pods_to_drain(node) if pod.live and (job := job_of(deps.fleet, pod))}
    return dict(zip(seen, await asyncio.gather(*map(deps.jobs.inspect, seen.values())), strict=True))


async def _forbidden_surges(deps: Dependencies, node: str) -> dict[str, str]:
    pods = (pod for pod in deps.fleet.pods_to_drain(node) if pod.live and pod.owner_kind.max_surge)
    samples = {workload.uid: (pod, workload) for pod in pods if (workload := deps.fleet.workload_of(pod))}
    reads = (why_owner_forbids_surge(deps.cache.client, *sample) for sample in samples.values())
    return dict(zip(samples, await asyncio.gather(*reads), strict=True))


async def _refused_creates(deps: Dependencies, node: str) -> dict[str, CreateRefusal]:
    """Create one pod of each workload as a dry run, and return admission's refusals by workload UID."""
    pods = (pod for pod in deps.fleet.pods_to_drain(node) if pod.live)
    samples = {workload.uid: pod for pod in pods if (workload := deps.fleet.workload_of(pod))}
    limit = asyncio.Semaphore(_DRY_RUNS_AT_ONCE)

    async def dry_run(pod: Pod) -> CreateRefusal | None:
        async with limit:
            return await why_create_is_refused(deps.cache.client, pod)

    answers = await asyncio.gather(*map(dry_run, samples.values()))
    return {uid: refusal for uid, refusal in zip(samples, answers, strict=True) if refusal}
