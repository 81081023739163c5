"""Checks the cluster, our permissions and each account. A worker does it where one runs, as its credentials count."""

import asyncio

from temporalio import activity

from activities.common.context import Tools
from activities.views.doctor_agents import diagnose_agents
from activities.views.doctor_lost_state import foreign_marks, orphans
from drover.clouds.access import CloudAccount, Clouds
from drover.kube.budgets.halt import HaltSwitch
from drover.kube.client import KubeClient
from drover.kube.cutover.policy import has_cutover_policy
from drover.kube.installation import missing_objects, not_installed
from drover.kube.rbac import missing_rights
from drover.kube.snapshot import read_groups
from drover.model.common.errors import DroverError
from drover.model.common.marks import CUTOVER_POLICY
from drover.model.common.text import count, sentence, some
from drover.model.groups.status import Group
from drover.model.nodes.record import Operation
from drover.model.views.doctor import Diagnosis, Grade, Symptom
from drover.plan.groups.validation import other_cluster
from drover.settings import Settings


class Diagnosing:
    def __init__(self, tools: Tools) -> None:
        self._tools = tools

    @activity.defn(name="diagnose")
    async def diagnose(self, _: Operation) -> Diagnosis:
        tools = self._tools
        found, agents = await asyncio.gather(
            examine(tools.settings, tools.cache.client, tools.clouds), diagnose_agents(tools)
        )
        if any(symptom.check == "permissions" and symptom.state is Grade.OK for symptom in found):
            await tools.liveness.require_same_namespace()
            found += await foreign_marks(tools.cache.client, tools.settings, tools.liveness.namespace_id)
        return Diagnosis(checks=[*found, *agents])


async def examine(settings: Settings, kube: KubeClient | None, clouds: Clouds) -> list[Symptom]:
    found, groups = await _cluster(settings, kube, clouds) if kube else ([], [])
    server = kube.server if kube else ""
    accounts = await asyncio.gather(*(examine_account(each, server) for each in clouds.accounts.values()))
    of_groups = await asyncio.gather(*(_group(each, clouds) for each in groups))
    if not clouds.accounts:
        found.append(Symptom(check="accounts", detail="None is set. Pause, drain and recall need none."))
    return [*found, *(symptom for symptoms in (*accounts, *of_groups) for symptom in symptoms)]


async def _cluster(settings: Settings, kube: KubeClient, clouds: Clouds) -> tuple[list[Symptom], list[Group]]:
    found: list[Symptom] = []
    try:
        await kube.check()
        version = (await kube.get("/version"))["gitVersion"]
        found.append(Symptom(check="cluster", detail=f"Kubernetes {version} at {kube.server}"))
        if deleted := await missing_objects(kube, settings.namespace):
            return [*found, Symptom.of("installation", not_installed(deleted))], []
        if missing := await missing_rights(kube, settings.namespace, agents_by_proxy=settings.agent.through_api_server):
            detail = f"Context {kube.context.name} may not: {some(missing, 100)}."
            way_out = "Add those to the role of the worker's user or service account."
            return [*found, Symptom(check="permissions", state=Grade.FAILED, detail=detail, way_out=way_out)], []
        found.append(Symptom(check="permissions", detail=f"Context {kube.context.name} has all that a worker needs"))
        if not await has_cutover_policy(kube):
            detail = f"The admission policy {CUTOVER_POLICY} is missing, so a kubelet can undo a pod's cutover."
            way_out = "On Kubernetes 1.30 or later, install the chart or apply its `files/cutover-policy.yaml`."
            found.append(Symptom(check="cutover", state=Grade.WARNING, detail=detail, way_out=way_out))
        if halt := await HaltSwitch(kube, settings.namespace).read():
            found.append(Symptom(check="halt", state=Grade.WARNING, detail=str(halt), way_out="`drover unhalt`"))
        groups = await read_groups(kube)
        return [*found, *await orphans(kube, settings, clouds, groups)], groups
    except DroverError as error:
        return [*found, Symptom.of("cluster", error)], []


async def examine_account(account: CloudAccount, server: str) -> list[Symptom]:
    check = f"account {account.name}"
    try:
        identity, hosted, traits = await account.ask(lambda it: (it.identity(), it.cluster(), it.traits))
        catalog = await account.catalog(account.settings.region)
    except DroverError as error:
        return [Symptom.of(check, error)]
    sells = f"{count(len(catalog.machine_types), 'machine type')} in {catalog.region}"
    doubts = []
    if all(each.on_demand_price is None for each in catalog.machine_types):
        doubts.append((" ".join(["No price is known.", *catalog.notes]), ""))
    if traits.service and not hosted:
        doubts.append((f"It names no {traits.service} cluster, so it can have no pool.", "Set its `cluster`."))
    elif hosted and server and (other := other_cluster(account.name, hosted, server)):
        doubts.append((other, "Check its `cluster`."))
    return [Symptom(check=check, detail=f"{traits.title}, as {identity}; {sells}"), *_warnings(check, doubts)]


async def _group(group: Group, clouds: Clouds) -> list[Symptom]:
    check, wanted = f"group {group.name}", group.status.pool
    if group.unreadable:
        way_out = f"`kubectl edit nodegroup {group.name}`"
        return [Symptom(check=check, state=Grade.FAILED, detail=group.unreadable, way_out=way_out)]
    if not group.status.applied and not group.spec.node_selector:
        detail, way_out = "It was made without Drover, and has no pool.", "`drover apply` its manifest."
        return [Symptom(check=check, state=Grade.WARNING, detail=detail, way_out=way_out)]
    if not wanted:
        return []
    try:
        account = clouds.choose(wanted.account, group.status.provider)
        pool, always_on = await account.pool(wanted.name), (await account.traits()).always_on
    except DroverError as error:
        return [Symptom.of(check, error)]
    doubts = [(f"{hazard.feature} is on. {sentence(hazard.cause)}", hazard.way_out) for hazard in pool.hazards]
    if pool.autoscaler:
        doubts.append((f"Its size is owned by {pool.autoscaler}.", "Turn that off, for Drover to scale or release."))
    if not group.status.complete and not group.status.sizing:
        doubts.append(("Its creation was not finished.", "`drover apply` its manifest again."))
    if (group.status.replacement and not group.status.replacer) or wanted.outdated:
        doubts.append(("A change to it was not finished.", "`drover apply` its manifest again, or the old one."))
    facts = [f"Pool {pool.name} has {count(len(pool.live), 'machine')}", always_on]
    healthy = Symptom(check=check, detail=". ".join(filter(None, facts)))
    return _warnings(check, doubts) or [healthy]


def _warnings(check: str, doubts: list[tuple[str, str]]) -> list[Symptom]:
    return [Symptom(check=check, state=Grade.WARNING, detail=detail, way_out=way_out) for detail, way_out in doubts]
