"""Turns a request such as "8 x H100 in these zones" into machine types, or into every reason why there are none."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from drover.model.clouds.hardware import Catalog, Gpu, GpuName, MachineType
from drover.model.clouds.pools import CloudTraits
from drover.model.common.enums import Capacity
from drover.model.common.errors import Code, did_you_mean
from drover.model.common.text import join_some, shorten
from drover.model.drain.plan import Blocker
from drover.model.groups.spec import GroupSpec, WantedGpu

_MAX_TYPES = 10
_PIN_A_FRACTION = "A fraction of a GPU can only be pinned: name it in `machineTypes`, and leave `accelerator` out."


@dataclass
class MachineChoice:
    machine_types: list[MachineType] = field(default_factory=list)  # Cheapest first. They may be set despite blockers.
    zones: list[str] = field(default_factory=list)
    blockers: list[Blocker] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


def choose_machine_types(
    spec: GroupSpec, catalog: Catalog, traits: CloudTraits, cluster_zones: Sequence[str]
) -> MachineChoice:
    return _Chooser(spec, catalog, traits).choose(cluster_zones)


def cheapest_first(types: Iterable[MachineType], capacity: Capacity) -> list[MachineType]:
    def cost(machine: MachineType) -> tuple[float, float, int, str]:
        prices = [math.inf if price is None else price for price in (machine.price(capacity), machine.on_demand_price)]
        return prices[0], prices[1], machine.cpus, machine.name

    return sorted(types, key=cost)


def gpu_matches(wanted: WantedGpu | None, gpu: Gpu | None) -> bool:
    if not wanted:
        return True
    return bool(gpu and _gpu_name(wanted).matches(gpu) and (gpu.count, gpu.share) == (wanted.count_per_node, 1))


def unknown_model_blocker(typed: str, catalog: Catalog) -> Blocker:
    gpus, name = [machine.gpu for machine in catalog.machine_types if machine.gpu], GpuName.parse(typed)
    sold = sorted({gpu.model for gpu in gpus if gpu.share == 1})
    sizes = {gpu: f"-{gpu.memory_gib}GB" if gpu.memory_gib else "" for gpu in gpus if GpuName(name.model).matches(gpu)}
    kinds = sorted({f"{gpu.vendor}-{gpu.model}{size}" for gpu, size in sizes.items()})
    nearest = f"It comes as {', '.join(kinds)}." if kinds else did_you_mean(name.model, sold)
    cause = f"{catalog.provider} sells no {shorten(typed, 60)} in {catalog.region}."
    way_out = f"{nearest} Sold there: {', '.join(sold) or 'no GPU'}.".strip()
    return Blocker(code=Code.UNKNOWN_ACCELERATOR, cause=cause, way_out=way_out)


class _Chooser:
    def __init__(self, spec: GroupSpec, catalog: Catalog, traits: CloudTraits) -> None:
        self._spec, self._catalog, self._traits = spec, catalog, traits
        self._wanted = spec.accelerator.gpu if spec.accelerator else None
        self._choice = MachineChoice()

    def choose(self, cluster_zones: Sequence[str]) -> MachineChoice:
        spec, choice = self._spec, self._choice
        choice.zones = self._zones(cluster_zones)
        if spec.machine_types:
            choice.machine_types = self._pinned()
        elif self._wanted:
            choice.machine_types = self._best(self._with_gpu(self._wanted))
        else:
            way_out = "Give `accelerator.gpu` or `machineTypes`; or `adopt` or `nodeSelector`, for nodes that exist."
            self._refuse(Code.FIELD_MISSING, "The group names no hardware.", way_out)
        if choice.machine_types and all(machine.in_stock is False for machine in choice.machine_types):
            self._report_sold_out(choice.machine_types)
        return choice

    def _zones(self, cluster_zones: Sequence[str]) -> list[str]:
        typed, region = self._spec.availability_zones, self._catalog.region
        if not self._traits.has_zones:
            if typed:
                cause = f"`availabilityZones`: {self._traits.title} has no zones."
                self._refuse(Code.FIELD_NOT_ACCEPTED, cause, "Leave it out.")
            return []
        known = sorted({zone for machine in self._catalog.machine_types for zone in machine.zones})
        # Azure's API says `1` where its Nodes say `eastus-1`.
        spellings = {spelling: zone for zone in known for spelling in (zone, f"{region}-{zone}")}
        for zone in typed:
            if zone.lower() not in spellings:
                cause = f"{region} has no zone {shorten(zone, 60)}."
                self._refuse(Code.UNKNOWN_ZONE, cause, f"It has {', '.join(known)}.")
        chosen = {spellings[zone.lower()] for zone in typed if zone.lower() in spellings}
        return sorted(chosen if typed else cluster_zones)

    def _pinned(self) -> list[MachineType]:
        sold = {machine.name.lower(): machine for machine in self._catalog.machine_types}
        names = list({name.lower(): name for name in self._spec.machine_types}.values())
        for name in names:
            if name.lower() not in sold:
                hint = did_you_mean(name, (machine.name for machine in sold.values()))
                way_out = hint or "`drover accelerators` lists them."
                self._refuse(Code.UNKNOWN_MACHINE_TYPE, f"{self._catalog.region} has no machine type {name}.", way_out)
        if len(names) > 1 and not self._traits.many_machine_types:
            cause = f"A pool on {self._traits.service} has one machine type, and `machineTypes` names {len(names)}."
            self._refuse(Code.TOO_MANY_MACHINE_TYPES, cause, "Keep one, or make a group for each.")
        types = cheapest_first((sold[name.lower()] for name in names if name.lower() in sold), self._spec.capacity_type)
        for machine in types:
            self._check_pinned(machine, types[0])
            self._check_zones([machine], machine.name)
        return types

    def _check_pinned(self, pinned: MachineType, first: MachineType) -> None:
        wanted, gpu = self._wanted, pinned.gpu
        has = f"{pinned.name} has {gpu or 'no GPU'}"
        if wanted and gpu and gpu.share < 1:
            self._refuse(Code.FRACTIONAL_GPU, f"{has}.", _PIN_A_FRACTION)
        elif wanted and not gpu_matches(wanted, gpu):
            cause = f"{has}, and `accelerator` asks for {wanted.count_per_node} x {wanted.model}."
            self._refuse(Code.MACHINE_MISMATCH, cause, "Change one of the two, or leave one out.")
        elif (gpu, pinned.architecture) != (first.gpu, first.architecture) and gpu_matches(wanted, first.gpu):
            other = f"{first.name} has {first.gpu or 'no GPU'} on {first.architecture}"
            cause = f"{has} on {pinned.architecture}, and {other}."
            self._refuse(Code.MACHINE_MISMATCH, cause, "A group's nodes are all alike: make a group for each.")

    def _with_gpu(self, wanted: WantedGpu) -> list[MachineType]:
        name, typed = _gpu_name(wanted), wanted.model.lower()
        with_gpu = [(machine, machine.gpu) for machine in self._catalog.machine_types if machine.gpu]
        whole = [(machine, gpu) for machine, gpu in with_gpu if name.matches(gpu) and gpu.share == 1]
        fractions = [(machine.name, gpu) for machine, gpu in with_gpu if gpu.share < 1]
        named = {key for key, _ in fractions if typed in (key.lower(), key.lower().split(".")[0])}  # Type or family.
        sliced = [key for key, gpu in fractions if name.matches(gpu) or key in named]
        counts = sorted({gpu.count for _, gpu in whole})
        if not whole and sliced:
            cause = f"{wanted.model} is sold only in fractions, as {join_some(sliced)}."
            self._refuse(Code.FRACTIONAL_GPU, cause, _PIN_A_FRACTION)
        elif not whole:
            full_name = " ".join(filter(None, [wanted.vendor, wanted.model]))
            self._choice.blockers.append(unknown_model_blocker(full_name, self._catalog))
        elif len(vendors := sorted({gpu.vendor for _, gpu in whole})) > 1:
            cause = f"{' and '.join(vendors)} each make a {name.model}."
            self._refuse(Code.AMBIGUOUS_ACCELERATOR, cause, "Set `accelerator.gpu.vendor`.")
        elif wanted.count_per_node not in counts:
            cause = f"No machine in {self._catalog.region} has {wanted.count_per_node} x {name.model}."
            self._refuse(Code.UNKNOWN_GPU_COUNT, cause, f"`countPerNode` can be {', '.join(map(str, counts))}.")
        else:
            return [machine for machine, gpu in whole if gpu.count == wanted.count_per_node]
        return []

    def _best(self, fitting: list[MachineType]) -> list[MachineType]:
        if not fitting:
            return []
        ranked = cheapest_first(fitting, self._spec.capacity_type)
        everywhere = [machine for machine in ranked if set(self._choice.zones) <= set(machine.zones)]
        if not everywhere:
            self._check_zones(ranked, str(ranked[0].gpu))
            return ranked[:1]
        first = next((machine for machine in everywhere if machine.in_stock is not False), everywhere[0])
        alike = [other for other in everywhere if (other.gpu, other.architecture) == (first.gpu, first.architecture)]
        reserved = self._spec.capacity_type.is_reserved
        return alike[:_MAX_TYPES] if self._traits.many_machine_types and not reserved else [first]

    def _check_zones(self, types: list[MachineType], what: str) -> None:
        wanted = set(self._choice.zones)
        best = max(types, key=lambda machine: (len(wanted & set(machine.zones)), len(machine.zones)))
        if missing := sorted(wanted - set(best.zones)):
            whose = "" if self._spec.availability_zones else " (the cluster's, as the group names none)"
            cause = f"{what} is not sold in {', '.join(missing)}{whose}."
            way_out = f"It is sold in {', '.join(sorted(best.zones))}: choose `availabilityZones` among those."
            self._refuse(Code.ACCELERATOR_UNAVAILABLE, cause, way_out if best.zones else "No zone there sells it.")

    def _report_sold_out(self, types: list[MachineType]) -> None:
        cause = f"{self._catalog.region} has no {join_some([machine.name for machine in types])} at present."
        regions = sorted({region for machine in types for region in machine.in_stock_in})
        elsewhere = f"It is in stock in: {', '.join(regions)}." if regions else "No other region has it in stock."
        if self._spec.min_nodes:
            self._refuse(Code.ACCELERATOR_UNAVAILABLE, cause, f"{elsewhere} With `minNodes: 0` the group can wait.")
        else:
            self._choice.warnings.append(f"{cause} {elsewhere}")

    def _refuse(self, code: Code, cause: str, way_out: str) -> None:
        self._choice.blockers.append(Blocker(code=code, cause=cause, way_out=way_out))


def _gpu_name(wanted: WantedGpu) -> GpuName:
    typed = GpuName.parse(wanted.model)
    return GpuName(typed.model, wanted.vendor or typed.vendor, typed.memory_gib)
