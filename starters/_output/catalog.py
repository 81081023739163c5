"""Prints a cloud's accelerators and machine types."""

from collections.abc import Sequence

from rich.console import Console

from drover.model.clouds.hardware import MachineType
from drover.model.common.text import dollars
from drover.model.views.clouds import CatalogView
from starters._output.terminal import age, print_line, show_table

_MACHINE_COLUMNS = ("MACHINE TYPE", "CPUS", "MEMORY", "ON-DEMAND", "SPOT", "ZONES")


def show_accelerators(catalog: CatalogView) -> None:
    views, notes = catalog.accelerators, catalog.notes
    if not views:
        print_line(f"{catalog.provider} sells no GPU in {catalog.region}.")
        return
    rows = [
        (view.vendor, view.model, f"{view.memory_gib} GB" if view.memory_gib else "", _count(sku), *_machine(sku))
        for view in views
        for sku in view.machine_types
    ]
    show_table(("VENDOR", "MODEL", "GPU MEMORY", "COUNT", *_MACHINE_COLUMNS), rows)
    caption = f"Lowest hourly prices per node in {catalog.region}, read {age(catalog.read_at)} ago."
    print_line(" ".join([caption, *notes]), "dim")


def show_machine_types(types: Sequence[MachineType], console: Console) -> None:
    show_table(("GPUS", *_MACHINE_COLUMNS), [(str(sku.gpu or ""), *_machine(sku)) for sku in types], console)


def _count(machine: MachineType) -> str:
    assert machine.gpu
    return str(machine.gpu.count) if machine.gpu.share == 1 else f"1/{round(1 / machine.gpu.share)}"


def _machine(machine: MachineType) -> tuple[str, ...]:
    prices = dollars(machine.on_demand_price), dollars(machine.spot_price)
    stock = {True: "in stock", False: "out of stock", None: ""}[machine.in_stock]
    return machine.name, str(machine.cpus), f"{machine.memory_gib:,.0f} GiB", *prices, ", ".join(machine.zones) or stock
