"""Checks the cluster, permissions, accounts and groups. `drover doctor` also calls this if no worker answers."""

import asyncio
from functools import partial

from temporalio import activity

from activities.common.dependencies import Activities
from activities.views.doctor_agents import diagnose_agents
from activities.views.doctor_bmcs import diagnose_bmcs
from activities.views.doctor_eviction_webhook import diagnose_eviction_webhook
from activities.views.doctor_lost_state import diagnose_foreign_marks, diagnose_orphans
from drover.backends.pools import PoolBackends
from drover.clouds.cloud_accounts import CloudAccount, CloudAccounts
from drover.kube.budgets.halt import HaltStore
from drover.kube.client import KubeClient
from drover.kube.cutover.policy import has_cutover_policy
from drover.kube.installation import missing_objects, not_installed_error
from drover.kube.rbac import missing_permissions
from drover.kube.snapshot import read_groups
from drover.model.common.errors import DroverError
from drover.model.common.marks import CUTOVER_POLICY
from drover.model.common.text import as_sentence, join_some, pluralise
from drover.model.groups.status import Group
from drover.model.nodes.record import Operation
from drover.model.views.doctor import Diagnosis, Grade, Symptom
from drover.plan.groups.validation import cluster_mismatch_warning
from drover.settings import Settings


class DoctorActivities(Activities):
    @activity.defn(name="diagnose")
    async def diagnose(self, _: Operation) -> Diagnosis:
        deps = self._deps
        found, agents, bmcs = await asyncio.gather(
            run_doctor_checks(deps.settings, deps.cache.client, deps.clouds), diagnose_agents(deps), diagnose_bmcs(deps)
        )
        if any(symptom.check == "permissions" and symptom.state is Grade.OK for symptom in found):
            await deps.liveness.require_same_namespace()
            found += await diagnose_foreign_marks(deps.cache.client, deps.settings, deps.liveness.namespace_id)
        return Diagnosis(checks=[*found, *agents, *bmcs])


async def run_doctor_checks(settings: Settings, kube: KubeClient | None, clouds: CloudAccounts) -> list[Symptom]:
    found, groups = await _diagnose_cluster(settings, kube, clouds) if kube else ([], [])
    server = kube.server if kube else ""
    by_account = await asyncio.gather(*(diagnose_account(account, server) for account in clouds.accounts.values()))
    by_group = await asyncio.gather(*(_diagnose_group(group, PoolBackends(clouds, kube)) for group in groups if kube))
    if not clouds.accounts:
        found.append(Symptom(check="accounts", detail="No cloud account is set. Pause, drain and recall need none."))
    return [*found, *(symptom for symptoms in (*by_account, *by_group) for symptom in symptoms)]


async def _diagnose_cluster(
    settings: Settings, kube: KubeClient, clouds: CloudAccounts
) -> tuple[list[Symptom], list[Group]]:
    found: list[Symptom] = []
    try:
        await kube.check_reachable()
        version = (await kube.get("/version"))["gitVersion"]
        found.append(Symptom(check="cluster", detail=f"Kubernetes {version} at {kube.server}"))
        if deleted := await missing_objects(kube, settings.namespace):
            return [*found, Symptom.from_error("installation", not_installed_error(deleted))], []
        proxied = settings.agent.through_api_server
        if missing := await missing_permissions(kube, settings.namespace, agents_by_proxy=proxied):
            detail = f"Context {kube.context.name} may not: {join_some(missing, 100)}."
            way_out = "Add these permissions to the role of the worker's user or service account."
            return [*found, Symptom.failure("permissions", detail, way_out)], []
        found.append(Symptom(check="permissions", detail=f"Context {kube.context.name} has all that a worker needs"))
        if not await has_cutover_policy(kube):
            detail = f"The admission policy {CUTOVER_POLICY} is missing, so a kubelet can undo a pod's cutover."
            way_out = "On Kubernetes 1.30 or later, install the chart or apply its `files/cutover-policy.yaml`."
            found.append(Symptom.warning("cutover", detail, way_out))
        found += await diagnose_eviction_webhook(kube, settings)
        if halt := await HaltStore(kube, settings.namespace).read():
            found.append(Symptom.warning("halt", str(halt), "`drover unhalt`"))
        groups = await read_groups(kube)
        return [*found, *await diagnose_orphans(kube, settings, clouds, groups)], groups
    except DroverError as error:
        return [*found, Symptom.from_error("cluster", error)], []


async def diagnose_account(account: CloudAccount, server: str) -> list[Symptom]:
    check = f"account {account.name}"
    try:
        identity, hosted, traits = await account.read(lambda cloud: (cloud.identity(), cloud.cluster(), cloud.traits))
        catalog = await account.catalog(account.settings.region)
    except DroverError as error:
        return [Symptom.from_error(check, error)]
    sells = f"{pluralise(len(catalog.machine_types), 'machine type')} in {catalog.region}"
    found = [Symptom(check=check, detail=f"{traits.title}, as {identity}; {sells}")]
    if all(machine.on_demand_price is None for machine in catalog.machine_types):
        found.append(Symptom.warning(check, " ".join(["No price is known.", *catalog.notes])))
    if traits.service and not hosted:
        detail = f"The account names no {traits.service} cluster, so Drover cannot manage pools in it."
        found.append(Symptom.warning(check, detail, "Set the account's `cluster`."))
    elif hosted and server and (mismatch := cluster_mismatch_warning(account.name, hosted, server)):
        found.append(Symptom.warning(check, mismatch, "Check the account's `cluster`."))
    return found


async def _diagnose_group(group: Group, backends: PoolBackends) -> list[Symptom]:
    check, wanted = f"group {group.name}", group.status.pool
    warn = partial(Symptom.warning, check)
    if group.unreadable:
        return [Symptom.failure(check, group.unreadable, f"`kubectl edit nodegroup {group.name}`")]
    if not group.status.applied and not group.spec.node_selector:
        return [warn("The NodeGroup was created without Drover, so it has no pool.", "`drover apply` its manifest.")]
    if not wanted:
        return []
    try:
        if wanted.account:  # A reboot needs the account, even if the pool does not.
            backends.clouds.choose_account(wanted.account, group.status.provider)
        backend = backends.of(wanted.name, wanted.account, group.status.provider)
        pool, always_on = await backend.require_pool(wanted.name), await backend.unavoidable_hazard()
    except DroverError as error:
        return [Symptom.from_error(check, error)]
    warnings = [warn(f"{hazard.feature} is on. {as_sentence(hazard.cause)}", hazard.way_out) for hazard in pool.hazards]
    if pool.autoscaler:
        way_out = pool.autoscaler_way_out or "Turn that off to let Drover scale the pool."
        warnings.append(warn(f"Its size is owned by {pool.autoscaler}.", way_out))
    if not group.status.complete and not group.status.sizing:
        warnings.append(warn("The group's creation was not finished.", "`drover apply` its manifest again."))
    if (group.status.replacement and not group.status.rollout_operation) or wanted.outdated:
        way_out = "`drover apply` the new manifest again to finish, or the old one to go back."
        warnings.append(warn("A change to the group was not finished.", way_out))
    facts = [f"Pool {pool.name} has {pluralise(len(pool.live), 'machine')}", always_on]
    return warnings or [Symptom(check=check, detail=". ".join(filter(None, facts)))]
