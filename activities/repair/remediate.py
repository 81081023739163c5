"""The steps of an automatic repair."""

from datetime import UTC, datetime

from temporalio import activity

from activities.alerts.rules import notify_about_recall
from activities.common.dependencies import Activities, now
from activities.health.checks import has_agent, run_node_checks
from activities.repair.gpu_reset import GpuReset
from drover.model.alerts.rules import REPAIR_REMEDIES
from drover.model.cluster.objects import Node
from drover.model.common.errors import Code, DroverError
from drover.model.common.notifications import NotificationTopic
from drover.model.common.payloads import NodeTarget
from drover.model.common.text import as_sentence, join_some, shorten
from drover.model.health.agent_api import AgentGpu
from drover.model.health.results import Remedy
from drover.model.nodes.record import HoldKind, NodeRecord, Recall
from drover.model.repair.payloads import DecisionInput, NextAction, RemediationDecision, RemediationInput
from drover.model.repair.state import MAX_ATTEMPTS_KEPT, Fault, RepairAttempt
from drover.plan.repair import escalation
from drover.plan.repair.faults import add_fault, faults_from_checks, find_agent_gpu

_DOING = {Remedy.RESET_GPU: "resetting-gpu", Remedy.REBOOT: "rebooting", Remedy.REPLACE: "replacing"}
_NOUNS = {Remedy.REBOOT: "reboot", Remedy.REPLACE: "replacement of its machine"}
_NO_SUCH_RECALL = RemediationDecision(next=NextAction.WAIT, why="its recall has changed hands")


class RemediationActivities(Activities):
    @activity.defn(name="advise")
    async def advise(self, consult: DecisionInput) -> RemediationDecision:
        """Chooses the next step, and puts it on record before it is taken."""
        deps, target, advice = self._deps, consult.target, _NO_SUCH_RECALL
        deps.cache.require_current()
        confirmed = [] if consult.gate else await self._first_look(await deps.nodes.read(target.node))

        def decide(node: Node, record: NodeRecord) -> None:
            nonlocal advice
            recall = record.recall
            if not (recall and recall.operation.key == target.operation.key and recall.repairs_itself):
                advice = _NO_SUCH_RECALL
                return
            for fault in confirmed:
                add_fault(recall, fault, reopen=True)
            if consult.gate:
                escalation.record_readiness_faults(consult.gate, node, recall)
            advice = escalation.decide_remediation(deps.fleet, node, record, consult.rules, consult.gate, now())
            if advice.next is NextAction.NEEDS_PERSON:
                _hand_to_a_person(target, record, recall, advice.why, consult.key)
            elif advice.next is NextAction.REMEDIATE:
                _begin(target, node, record, recall, advice, consult.key)

        await self._tell_if_stuck(await deps.nodes.edit(target.node, decide))
        return advice

    @activity.defn(name="reset_gpus")
    async def reset_gpus(self, treatment: RemediationInput) -> None:
        deps = self._deps
        node = await deps.nodes.read(treatment.target.node)
        cards: list[AgentGpu] = await deps.agents.list_gpus(node)
        found = [(find_agent_gpu(gpu, cards), gpu) for gpu in treatment.advice.gpus]
        await deps.cache.refresh_pods_on(node.name)
        if node.record.claim or (deps.fleet.pods_to_drain(node.name)):
            raise DroverError(Code.NODE_NOT_EMPTY, f"{node.name} is in use, so no GPU was reset.")
        await GpuReset(deps, treatment, node, sorted({card.uuid if card else gpu for card, gpu in found})).run()

    @activity.defn(name="check_successor")
    async def check_successor(self, treatment: RemediationInput) -> None:
        surge = treatment.advice.successor
        assert surge
        try:
            node = await self._deps.nodes.read(surge.node)
        except DroverError as error:
            if error.transient:
                raise
            raise DroverError(Code.MACHINES_NOT_READY, f"Its successor is of no use: {error.cause}") from None
        if not node.ready or node.record.recall or node.record.hold(HoldKind.CHECKS):
            raise DroverError(Code.MACHINES_NOT_READY, f"Its successor {node.name} is not in production.")

    @activity.defn(name="end_treatment")
    async def end_treatment(self, treatment: RemediationInput) -> None:
        target, advice, failure = treatment.target, treatment.advice, treatment.failure

        def end(node: Node, record: NodeRecord) -> None:
            recall, attempt = record.recall, next((each for each in record.repairs if each.key == treatment.key), None)
            if not (recall and attempt) or attempt.ended or recall.needs_person:
                return
            # A step that was not even taken says nothing of the machine, and a heavier one would fail as it did.
            beyond_saving = (Code.MACHINE_TIMED_OUT, Code.NODE_UNHEALTHY, *[Code.CLOUD_REFUSED] * node.silent)
            climbs = not failure or advice.remedy is Remedy.RESET_GPU or failure.code in beyond_saving
            if failure and (advice.remedy is Remedy.REPLACE or not climbs):
                why = f"{as_sentence(advice.why)} The {_NOUNS[advice.remedy]} failed: {failure.cause}"
                _hand_to_a_person(target, record, recall, why, treatment.key)
                return
            attempt.ended = datetime.now(UTC)
            if failure:
                record.add_entry(
                    target.history_entry(f"failed-{treatment.key}", f"{advice.remedy}-failed", failure.cause, now())
                )
            for fault in () if failure else recall.faults:
                fault.treated |= fault.signature in advice.faults

        await self._tell_if_stuck(await self._deps.nodes.edit(target.node, end))

    async def _first_look(self, node: Node) -> list[Fault]:
        """Its checks may know of a heavier remedy than the alert did, or of another GPU."""
        recall = node.record.recall
        untried = recall and all(each.at < recall.since for each in node.record.repairs)
        if not (untried and node.ready and has_agent(self._deps, node)):
            return []
        report, seen = await run_node_checks(self._deps, node, [], faults_only=True)
        return [each for each in faults_from_checks(node, [*report.results, *seen]) if each.remedy in REPAIR_REMEDIES]

    async def _tell_if_stuck(self, node: Node) -> None:
        if (recall := node.record.recall) and (why := recall.needs_person):
            key = next((each.key for each in reversed(node.record.history) if each.action == "needs-person"), "")
            title, way_out = f"{node.name} needs a person", escalation.describe_next_steps(node.name, node.record.stage)
            await notify_about_recall(
                self._deps, node, recall, NotificationTopic.NEEDS_PERSON, title, why, way_out, key
            )


def _begin(
    target: NodeTarget, node: Node, record: NodeRecord, recall: Recall, advice: RemediationDecision, key: str
) -> None:
    attempt = RepairAttempt(key=key, remedy=advice.remedy, at=now(), boot_id=node.boot_id, gpus=advice.gpus)
    attempt.for_alert_only = not escalation.proven_faults(node, recall)
    taken = (each for each in record.repairs if each.ended or each.boot_id != node.boot_id)
    record.repairs = [*taken, attempt][-MAX_ATTEMPTS_KEPT:]
    detail = ": ".join(filter(None, [join_some(advice.gpus, 2) if advice.gpus[1:] else "", advice.why]))
    record.add_entry(target.history_entry(f"treating-{key}", _DOING[advice.remedy], detail, now()))


def _hand_to_a_person(target: NodeTarget, record: NodeRecord, recall: Recall, why: str, key: str) -> None:
    recall.needs_person = shorten(why, 700)
    record.add_entry(target.history_entry(f"needs-person-{key}", "needs-person", why, now()))
