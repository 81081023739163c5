"""Plans the next wave of a rolling replacement, using only the cluster, the cloud and the group's status."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from drover.model.clouds.pools import Pool
from drover.model.cluster.fleet import Fleet
from drover.model.cluster.objects import Node
from drover.model.common.errors import Code
from drover.model.drain.plan import Blocker
from drover.model.groups.status import Group, RolloutRecord
from drover.model.nodes.record import HoldKind
from drover.model.rollout.replace_payloads import RolloutWave
from drover.model.scaling.results import Victim
from drover.plan.drain.plan_inputs import PlanInputs
from drover.plan.nodes.release_blockers import unjoined_release_blocker
from drover.plan.rollout.replacement_pairs import live_pairs, merge_pools
from drover.plan.rollout.waves import MAX_WAVE_SIZE, choose_wave, permanent_drain_blocker
from drover.plan.scaling.scale_down import unjoined_candidates, why_not_scale_down
from drover.plan.scaling.scale_up import is_usable

MAX_KEPT_LISTED = 50


@dataclass(frozen=True)
class WaveLimits:
    at_once: int
    inputs: PlanInputs
    skip: Collection[str] = ()  # machines whose release was refused
    buys: bool = True


def why_not_replace(fleet: Fleet, node: Node, inputs: PlanInputs) -> Blocker | None:
    """Return why the node must stay. Another operation's claim is no reason, as the release waits for it to end."""
    refusal = why_not_scale_down(fleet, node, inputs)
    if refusal and refusal.code is not Code.NODE_BUSY:
        return refusal
    return permanent_drain_blocker(fleet, node, inputs.allow)


def plan_wave(
    fleet: Fleet, group: Group, pool: Pool, others: Sequence[Pool], limits: WaveLimits
) -> tuple[RolloutWave, RolloutRecord]:
    """Return the wave, and the record to store before it begins, which pairs each machine with its replacement."""
    return _WavePlanner(fleet, group, pool, others, limits).plan()


class _WavePlanner:
    def __init__(self, fleet: Fleet, group: Group, pool: Pool, others: Sequence[Pool], limits: WaveLimits) -> None:
        assert group.status.replacement
        self._fleet, self._group, self._limits = fleet, group, limits
        self._headroom = max(0, (group.max_nodes or 0) - len(merge_pools(group, pool, others).live))
        self._machines = machines = {machine.id: machine for source in (pool, *others) for machine in source.live}
        self._new = {machine.id for machine in pool.live}
        known = fleet.nodes_by_provider_id()
        self._nodes = {id: node for id, machine in machines.items() if (node := known.get(machine.provider_id.lower()))}
        self._record = group.status.replacement.model_copy(deep=True)
        self._wave = RolloutWave(left=len(machines) - len(self._new), size=len(machines))
        self._at_once = min(limits.at_once, MAX_WAVE_SIZE)

    def plan(self) -> tuple[RolloutWave, RolloutRecord]:
        record, wave = self._record, self._wave
        record.successors = dict(self._oriented(*pair) for pair in live_pairs(self._group, self._machines).items())
        record.unproven = [id for id in record.unproven if id in self._machines]
        record.failed = [id for id in record.failed if id in record.unproven]
        record.vacancies = [id for id in record.vacancies if id not in self._machines][: self._headroom]
        old = [id for id in self._machines if id not in self._new]
        movable = self._triage(old)
        if unneeded := self._set_aside_unneeded(old, movable):
            wave.release = [self._candidate(id, "it is not needed") for id in unneeded[: self._at_once]]
        elif record.vacancies:
            wave.buy_for, wave.fills_vacancies = record.vacancies[:MAX_WAVE_SIZE], True
        else:
            self._plan_replacements(movable)
        return wave, record

    def _oriented(self, going: str, staying: str) -> tuple[str, str]:
        """Return the pair with the machine to release first. After a roll-back, that is the former replacement."""

        def worth(id: str) -> tuple[bool, ...]:
            has_pods = id in self._nodes and bool(self._fleet.pods_to_drain(self._nodes[id].name))
            return not self._has_failed(id), id in self._new, id not in self._record.unproven, has_pods

        return (staying, going) if worth(going) > worth(staying) else (going, staying)

    def _has_failed(self, id: str) -> bool:
        """Return whether the replacement failed, and nobody has repaired or protected it since."""
        node, gpu = self._nodes.get(id), self._group.pools[0].gpu
        if id not in self._record.failed or id in self._limits.skip or (node and node.record.protected):
            return False
        return not (node and is_usable(node, gpu) and not node.record.hold(HoldKind.CHECKS))

    def _triage(self, old: list[str]) -> list[str]:
        """Return the old machines that can be replaced, and record in the wave why the others stay."""
        fleet, wave, limits, machines = self._fleet, self._wave, self._limits, list(self._machines.values())
        unjoined = {id for id in old if id not in self._nodes and id not in limits.skip}
        candidates, refusals = unjoined_candidates(fleet, self._group, machines, unjoined, limits.inputs)
        movable = [candidate.machine for candidate in candidates]
        for id, node in ((id, self._nodes[id]) for id in old if id in self._nodes):
            if (claim := node.record.claim) and node.record.is_being_released:
                wave.waiting_for = [f"{claim.operation} is releasing {node.name}"]
            elif refusal := why_not_replace(fleet, node, limits.inputs):
                refusals.append(refusal)
            elif id not in limits.skip:
                movable.append(id)
        refusals.sort(key=lambda refusal: (refusal.code is Code.RELEASE_PROTECTED, refusal.cause))
        wave.protected = sum(refusal.code is Code.RELEASE_PROTECTED for refusal in refusals)
        wave.kept = refusals[:MAX_KEPT_LISTED]
        return movable

    def _set_aside_unneeded(self, old: list[str], movable: list[str]) -> list[str]:
        """Record and return the machines to release unreplaced: failed replacements, and those no old node needs."""
        pairs = self._record.successors
        if len(old) == self._wave.protected:  # No old node will ever go, so the replacements go instead.
            for going in [id for id in pairs if id not in self._new]:
                pairs[pairs.pop(going)] = going
        # If a replacement failed after its old machine was released, the group lacks that machine again.
        lone = [id for id in self._unpaired(self._record.failed) if self._has_failed(id) and self._can_go(id)]
        self._record.vacancies += lone
        unwanted = lone + [going for going in pairs if going in self._new]
        both_old = [going for going, staying in pairs.items() if going in movable and staying not in self._new]
        return [id for id in unwanted if self._can_go(id)] + both_old

    def _unpaired(self, machines: list[str]) -> list[str]:
        paired = {id for pair in self._record.successors.items() for id in pair}
        return [id for id in machines if id in self._new and id not in paired]

    def _can_go(self, id: str) -> bool:
        if id in self._limits.skip:
            return False
        if node := self._nodes.get(id):
            return not why_not_replace(self._fleet, node, self._limits.inputs)
        return not unjoined_release_blocker(self._fleet, self._group, self._machines[id], self._limits.inputs.allow)

    def _plan_replacements(self, movable: list[str]) -> None:
        record, wave, pairs = self._record, self._wave, self._record.successors
        spares = {staying: going for going, staying in pairs.items() if staying in self._new and going not in self._new}
        taken = {id for pair in pairs.items() if pair[1] not in spares for id in pair}
        size = self._at_once if self._limits.buys else min(self._at_once, len(spares))
        outgoing = self._choose([id for id in movable if id not in taken], size)
        # A replacement is not tied to one old machine, so it passes to whichever goes next.
        free = [spare for spare, going in spares.items() if going not in outgoing]
        for id, spare in zip([id for id in outgoing if id not in pairs], free, strict=False):
            pairs[id] = pairs.pop(spares[spare])
        replacements = [pairs[id] for id in outgoing if id in pairs]
        wave.spares = len(replacements)
        wave.awaited = [id for id in replacements if id in record.unproven] + self._unpaired(record.unproven)
        wave.buy_for = [id for id in outgoing if id not in pairs]
        wave.outgoing = [self._candidate(id, "it is being replaced") for id in outgoing]
        if not self._new - set(record.unproven):  # One new node must pass its checks before more are bought.
            wave.buy_for = [] if wave.awaited else wave.buy_for[:1]
        if not (wave.buy_for or wave.awaited):
            wave.release = wave.outgoing

    def _choose(self, candidates: list[str], size: int) -> list[str]:
        unjoined = [id for id in candidates if id not in self._nodes][:size]
        ids = {self._nodes[id].name: id for id in candidates if id in self._nodes}
        nodes = [self._nodes[id] for id in ids.values()]
        together = choose_wave(self._fleet, nodes, size - len(unjoined), self._limits.inputs.own_pod)
        return unjoined + [ids[node.name] for node in together]

    def _candidate(self, id: str, why: str) -> Victim:
        node = self._nodes.get(id)
        return Victim(machine=id, node=node.ref if node else None, zone=self._machines[id].zone, why=why)
