"""The next step of replacing a group's nodes, from the cluster, the cloud and the group's status alone."""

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
from drover.plan.scaling.scale_down import scale_down_candidates, why_not_scale_down
from drover.plan.scaling.scale_up import is_usable

MAX_KEPT_LISTED = 50


@dataclass(frozen=True)
class WaveLimits:
    at_once: int
    terms: PlanInputs
    skip: Collection[str] = ()  # machines whose release was refused
    buys: bool = True


def why_not_replace(fleet: Fleet, node: Node, terms: PlanInputs) -> Blocker | None:
    """A node that another operation is using only waits its turn."""
    refusal = why_not_scale_down(fleet, node, terms)
    return (
        refusal if refusal and refusal.code is not Code.NODE_BUSY else permanent_drain_blocker(fleet, node, terms.allow)
    )


def plan_wave(
    fleet: Fleet, group: Group, pool: Pool, others: Sequence[Pool], limits: WaveLimits
) -> tuple[RolloutWave, RolloutRecord]:
    """Also the record as it must be before the wave begins: each machine that is to go, with its successor."""
    return _Planner(fleet, group, pool, others, limits).plan()


class _Planner:
    def __init__(self, fleet: Fleet, group: Group, pool: Pool, others: Sequence[Pool], limits: WaveLimits) -> None:
        assert group.status.replacement
        self._fleet, self._group, self._limits = fleet, group, limits
        self._whole = merge_pools(group, pool, others)
        self._machines = {machine.id: machine for each in (pool, *others) for machine in each.live}
        self._new = {machine.id for machine in pool.live}
        known = fleet.nodes_by_provider_id()
        self._nodes = {id: node for id, it in self._machines.items() if (node := known.get(it.provider_id.lower()))}
        self._record = group.status.replacement.model_copy(deep=True)
        self._wave = RolloutWave(left=len(self._machines) - len(self._new))
        self._at_once = min(limits.at_once, MAX_WAVE_SIZE)

    def plan(self) -> tuple[RolloutWave, RolloutRecord]:
        record, wave = self._record, self._wave
        record.successors = dict(self._oriented(*pair) for pair in live_pairs(self._group, self._machines).items())
        record.unproven = [id for id in record.unproven if id in self._machines]
        record.failed = [id for id in record.failed if id in record.unproven]
        room = max(0, (self._group.max_nodes or 0) - len(self._whole.live))
        record.vacancies = [id for id in record.vacancies if id not in self._machines][:room]
        old = [id for id in self._machines if id not in self._new]
        movable = self._movable(old)
        if needless := self._needless(old, movable):
            wave.release = [self._victim(id, "it is not needed") for id in needless[: self._at_once]]
        elif record.vacancies:
            wave.buy_for, wave.fills_vacancies = record.vacancies[:MAX_WAVE_SIZE], True
        else:
            self._replace(movable)
        wave.size = len(self._machines)
        return wave, record

    def _oriented(self, going: str, staying: str) -> tuple[str, str]:
        """After a roll-back, the successor is the one to go."""

        def worth(id: str) -> tuple[bool, ...]:
            node, proven = self._nodes.get(id), id not in self._record.unproven
            return (
                not self._has_failed(id),
                id in self._new,
                proven,
                bool(node and self._fleet.pods_to_drain(node.name)),
            )

        return (staying, going) if worth(going) > worth(staying) else (going, staying)

    def _has_failed(self, id: str) -> bool:
        """Not if someone has mended it since, or protects it."""
        node, wanted = self._nodes.get(id), self._group.pools[0]
        if id not in self._record.failed or id in self._limits.skip or (node and node.record.protected):
            return False
        return not (node and is_usable(node, wanted.gpu) and not node.record.hold(HoldKind.CHECKS))

    def _movable(self, old: list[str]) -> list[str]:
        """Notes why the others stay."""
        wave, limits = self._wave, self._limits
        unjoined = {id for id in old if id not in self._nodes and id not in limits.skip}
        movable, refusals = [], []
        whole = Pool(name=self._whole.name, state=self._whole.state, size=0, machines=list(self._machines.values()))
        for found in (
            scale_down_candidates(self._fleet, self._group, whole, limits.terms, self._machines.keys() - unjoined)
            if unjoined
            else ()
        ):
            movable += [found.machine] if isinstance(found, Victim) else []
            refusals += [] if isinstance(found, Victim) else [found]
        for id in old:
            if (node := self._nodes.get(id)) is None:
                continue
            if (claim := node.record.claim) and node.record.is_being_released:
                wave.waiting_for = [f"{claim.operation} is releasing {node.name}"]
            elif refusal := why_not_replace(self._fleet, node, limits.terms):
                refusals.append(refusal)
            elif id not in limits.skip:
                movable.append(id)
        wave.protected = sum(each.code is Code.RELEASE_PROTECTED for each in refusals)
        wave.kept = sorted(refusals, key=lambda each: (each.code is Code.RELEASE_PROTECTED, each.cause))[
            :MAX_KEPT_LISTED
        ]
        return movable

    def _needless(self, old: list[str], movable: list[str]) -> list[str]:
        """Those that go with nothing bought: failed successors, and those for which no old node will ever make way."""
        pairs = self._record.successors
        for going, staying in list(pairs.items()) if len(old) == self._wave.protected else ():
            if going not in self._new:
                pairs[staying] = going
                del pairs[going]
        # One that failed in the place of a machine that has gone leaves that place empty again.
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
            return not why_not_replace(self._fleet, node, self._limits.terms)
        return not unjoined_release_blocker(self._fleet, self._group, self._machines[id], self._limits.terms.allow)

    def _replace(self, movable: list[str]) -> None:
        record, wave = self._record, self._wave
        spares = {
            staying: going
            for going, staying in record.successors.items()
            if staying in self._new and going not in self._new
        }
        taken = {id for pair in record.successors.items() if pair[1] not in spares for id in pair}
        size = self._at_once if self._limits.buys else min(self._at_once, len(spares))
        outgoing = self._choose([id for id in movable if id not in taken], size)
        self._pair(outgoing, spares)
        successors = [record.successors[id] for id in outgoing if id in record.successors]
        wave.spares = len(successors)
        wave.awaited = [id for id in successors if id in record.unproven] + self._unpaired(record.unproven)
        wave.buy_for = [id for id in outgoing if id not in record.successors]
        wave.outgoing = [self._victim(id, "it is being replaced") for id in outgoing]
        if not self._new - set(record.unproven):  # one node shows that the new kind works, before more are paid for
            wave.buy_for = [] if wave.awaited else wave.buy_for[:1]
        if not (wave.buy_for or wave.awaited):
            wave.release = wave.outgoing

    def _choose(self, candidates: list[str], size: int) -> list[str]:
        unjoined = [id for id in candidates if id not in self._nodes][:size]
        ids = {self._nodes[id].name: id for id in candidates if id in self._nodes}
        nodes = [self._nodes[id] for id in ids.values()]
        together = choose_wave(self._fleet, nodes, size - len(unjoined), self._limits.terms.own_pod)
        return unjoined + [ids[node.name] for node in together]

    def _pair(self, outgoing: list[str], spares: dict[str, str]) -> None:
        """A successor is for a place in the group, so it passes to whichever machine goes next."""
        pairs = self._record.successors
        free = [spare for spare, going in spares.items() if going not in outgoing]
        for id, spare in zip([id for id in outgoing if id not in pairs], free, strict=False):
            del pairs[spares[spare]]
            pairs[id] = spare

    def _victim(self, id: str, why: str) -> Victim:
        node = self._nodes.get(id)
        return Victim(machine=id, node=node.ref if node else None, zone=self._machines[id].zone, why=why)
