"""Groups a catalog's machine types by accelerator."""

from collections import defaultdict

from drover.model.clouds.hardware import Catalog, Gpu, GpuName, MachineType
from drover.model.common.enums import Capacity
from drover.model.common.errors import Code, DroverError
from drover.model.views.clouds import AcceleratorView
from drover.plan.groups.machine_types import cheapest_first, unknown_model_blocker


def describe_accelerators(catalog: Catalog, model: str = "") -> list[AcceleratorView]:
    name = GpuName.parse(model)
    by_device: defaultdict[Gpu, list[MachineType]] = defaultdict(list)
    for machine in cheapest_first(catalog.machine_types, Capacity.ON_DEMAND):
        if machine.gpu and (not model.strip() or name.matches(machine.gpu)):
            by_device[machine.gpu.model_copy(update={"count": 1})].append(machine)
    if model.strip() and not by_device:
        refusal = unknown_model_blocker(model, catalog)
        raise DroverError(Code.BAD_INPUT, refusal.cause, refusal.way_out)
    return [
        AcceleratorView(
            vendor=device.vendor,
            model=device.model,
            memory_gib=device.memory_gib,
            counts=sorted({machine.gpu.count for machine in types if machine.gpu and machine.gpu.share == 1}),
            lowest_on_demand_price=_lowest(types, Capacity.ON_DEMAND),
            lowest_spot_price=_lowest(types, Capacity.SPOT),
            machine_types=types,
        )
        for device, types in sorted(by_device.items(), key=lambda pair: _sort_key(pair[0]))
    ]


def _lowest(types: list[MachineType], capacity: Capacity) -> float | None:
    return min((price for machine in types if (price := machine.price(capacity)) is not None), default=None)


def _sort_key(gpu: Gpu) -> tuple[str, str, float, int]:
    return gpu.vendor, gpu.model, -gpu.share, gpu.memory_gib or 0
