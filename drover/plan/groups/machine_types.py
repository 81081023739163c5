"""From "8 x H100 in these zones" to machine types, or to all the reasons why there are none."""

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

_MOST_TYPES = 10
_PIN_IT = "A fraction of a GPU can only be pinned: name it in `machineTypes`, and leave `accelerator` out."


@dataclass
class MachineChoice:
    machine_types: list[MachineType] = field(default_factory=list)  # cheapest first; even with blockers, if known
    zones: list[str] = field(default_factory=list)
    blockers: list[Blocker] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


def choose_machine_types(
    spec: GroupSpec, catalog: Catalog, traits: CloudTraits, cluster_zones: Sequence[str]
) -> MachineChoice:
    return _Chooser(spec, catalog, traits).choose(cluster_zones)


def cheapest_first(types: Iterable[MachineType], capacity: Capacity) -> list[MachineType]:
    def cost(each: MachineType) -> tuple[float, float, int, str]:
        prices = [math.inf if price is None else price for price in (each.price(capacity), each.on_demand_price)]
        return prices[0], prices[1], each.cpus, each.name

    return sorted(types, key=cost)


def gpu_matches(wanted: WantedGpu | None, gpu: Gpu | None) -> bool:
    """Anything is, by a manifest that names no accelerator."""
    return not wanted or bool(
        gpu and _name(wanted).matches(gpu) and (gpu.count, gpu.share) == (wanted.count_per_node, 1)
    )


def unknown_model_blocker(typed: str, catalog: Catalog) -> Blocker:
    sold = sorted({each.gpu.model for each in catalog.machine_types if each.gpu and each.gpu.share == 1})
    name = GpuName.parse(typed)
    others = {each.gpu for each in catalog.machine_types if each.gpu and GpuName(name.model).matches(each.gpu)}
    kinds = sorted({f"{gpu.vendor}-{gpu.model}" + f"-{gpu.memory_gib}GB" * bool(gpu.memory_gib) for gpu in others})
    nearest = f"It comes as {', '.join(kinds)}." if kinds else did_you_mean(name.model, sold)
    cause = f"{catalog.provider} sells no {shorten(typed, 60)} in {catalog.region}."
    return Blocker(
        code=Code.UNKNOWN_ACCELERATOR,
        cause=cause,
        way_out=f"{nearest} Sold there: {', '.join(sold) or 'no GPU'}.".strip(),
    )


class _Chooser:
    def __init__(self, spec: GroupSpec, catalog: Catalog, traits: CloudTraits) -> None:
        self._spec = spec
        self._catalog = catalog
        self._traits = traits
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
        if choice.machine_types and all(each.in_stock is False for each in choice.machine_types):
            self._sold_out(choice.machine_types)
        return choice

    def _zones(self, cluster_zones: Sequence[str]) -> list[str]:
        typed, region = self._spec.availability_zones, self._catalog.region
        if not self._traits.has_zones:
            if typed:
                cause = f"`availabilityZones`: {self._traits.title} has no zones."
                self._refuse(Code.FIELD_NOT_ACCEPTED, cause, "Leave it out.")
            return []
        known = sorted({zone for each in self._catalog.machine_types for zone in each.zones})
        # Azure's API says `1` where its Nodes say `eastus-1`.
        spellings = {spelling: zone for zone in known for spelling in (zone, f"{region}-{zone}")}
        for zone in typed:
            if zone.lower() not in spellings:
                self._refuse(
                    Code.UNKNOWN_ZONE, f"{region} has no zone {shorten(zone, 60)}.", f"It has {', '.join(known)}."
                )
        chosen = {spellings[zone.lower()] for zone in typed if zone.lower() in spellings}
        return sorted(chosen if typed else cluster_zones)

    def _pinned(self) -> list[MachineType]:
        sold = {each.name.lower(): each for each in self._catalog.machine_types}
        names = list({name.lower(): name for name in self._spec.machine_types}.values())
        for name in names:
            if name.lower() not in sold:
                way_out = (
                    did_you_mean(name, (each.name for each in sold.values())) or "`drover accelerators` lists them."
                )
                self._refuse(Code.UNKNOWN_MACHINE_TYPE, f"{self._catalog.region} has no machine type {name}.", way_out)
        if len(names) > 1 and not self._traits.many_machine_types:
            cause = f"A pool on {self._traits.service} has one machine type, and `machineTypes` names {len(names)}."
            self._refuse(Code.TOO_MANY_MACHINE_TYPES, cause, "Keep one, or make a group for each.")
        types = cheapest_first((sold[name.lower()] for name in names if name.lower() in sold), self._spec.capacity_type)
        for each in types:
            self._check_pinned(each, types[0])
            self._require_zones([each], each.name)
        return types

    def _check_pinned(self, pinned: MachineType, first: MachineType) -> None:
        wanted, gpu = self._wanted, pinned.gpu
        has = f"{pinned.name} has {gpu or 'no GPU'}"
        if wanted and gpu and gpu.share < 1:
            self._refuse(Code.FRACTIONAL_GPU, f"{has}.", _PIN_IT)
        elif wanted and not gpu_matches(wanted, gpu):
            cause = f"{has}, and `accelerator` asks for {wanted.count_per_node} x {wanted.model}."
            self._refuse(Code.MACHINE_MISMATCH, cause, "Change one of the two, or leave one out.")
        elif (gpu, pinned.architecture) != (first.gpu, first.architecture) and gpu_matches(wanted, first.gpu):
            cause = (
                f"{has} on {pinned.architecture}, and {first.name} has {first.gpu or 'no GPU'} on {first.architecture}."
            )
            self._refuse(Code.MACHINE_MISMATCH, cause, "A group's nodes are all alike: make a group for each.")

    def _with_gpu(self, wanted: WantedGpu) -> list[MachineType]:
        name, with_gpu = _name(wanted), [(each, each.gpu) for each in self._catalog.machine_types if each.gpu]
        whole = [(each, gpu) for each, gpu in with_gpu if name.matches(gpu) and gpu.share == 1]
        typed = wanted.model.lower()
        sliced = [
            each.name
            for each, gpu in with_gpu
            if gpu.share < 1 and (name.matches(gpu) or typed in (each.name.lower(), each.name.lower().split(".")[0]))
        ]
        counts = sorted({gpu.count for _, gpu in whole})
        if not whole and sliced:
            self._refuse(
                Code.FRACTIONAL_GPU, f"{wanted.model} is sold only in fractions, as {join_some(sliced)}.", _PIN_IT
            )
        elif not whole:
            self._choice.blockers.append(
                unknown_model_blocker(" ".join(filter(None, [wanted.vendor, wanted.model])), self._catalog)
            )
        elif len(vendors := sorted({gpu.vendor for _, gpu in whole})) > 1:
            cause = f"{' and '.join(vendors)} each make a {name.model}."
            self._refuse(Code.AMBIGUOUS_ACCELERATOR, cause, "Set `accelerator.gpu.vendor`.")
        elif wanted.count_per_node not in counts:
            cause = f"No machine in {self._catalog.region} has {wanted.count_per_node} x {name.model}."
            self._refuse(Code.UNKNOWN_GPU_COUNT, cause, f"`countPerNode` can be {', '.join(map(str, counts))}.")
        else:
            return [each for each, gpu in whole if gpu.count == wanted.count_per_node]
        return []

    def _best(self, fitting: list[MachineType]) -> list[MachineType]:
        if not fitting:
            return []
        ranked = cheapest_first(fitting, self._spec.capacity_type)
        everywhere = [each for each in ranked if set(self._choice.zones) <= set(each.zones)]
        if not everywhere:
            self._require_zones(ranked, str(ranked[0].gpu))
            return ranked[:1]
        first = next((each for each in everywhere if each.in_stock is not False), everywhere[0])
        alike = [each for each in everywhere if (each.gpu, each.architecture) == (first.gpu, first.architecture)]
        reserved = self._spec.capacity_type.is_reserved
        return alike[:_MOST_TYPES] if self._traits.many_machine_types and not reserved else [first]

    def _require_zones(self, types: list[MachineType], what: str) -> None:
        wanted = set(self._choice.zones)
        best = max(types, key=lambda each: (len(wanted & set(each.zones)), len(each.zones)))
        if missing := sorted(wanted - set(best.zones)):
            whose = "" if self._spec.availability_zones else " (the cluster's, as the group names none)"
            cause = f"{what} is not sold in {', '.join(missing)}{whose}."
            way_out = f"It is sold in {', '.join(sorted(best.zones))}: choose `availabilityZones` among those."
            self._refuse(Code.ACCELERATOR_UNAVAILABLE, cause, way_out if best.zones else "No zone there sells it.")

    def _sold_out(self, types: list[MachineType]) -> None:
        cause = f"{self._catalog.region} has no {join_some([each.name for each in types])} at present."
        regions = sorted({region for each in types for region in each.in_stock_in})
        elsewhere = f"These regions have: {', '.join(regions)}." if regions else "No other region has."
        if self._spec.min_nodes:
            self._refuse(Code.ACCELERATOR_UNAVAILABLE, cause, f"{elsewhere} With `minNodes: 0` the group can wait.")
        else:
            self._choice.warnings.append(f"{cause} {elsewhere}")

    def _refuse(self, code: Code, cause: str, way_out: str) -> None:
        self._choice.blockers.append(Blocker(code=code, cause=cause, way_out=way_out))


def _name(wanted: WantedGpu) -> GpuName:
    typed = GpuName.parse(wanted.model)
    return GpuName(typed.model, wanted.vendor or typed.vendor, typed.memory_gib)
