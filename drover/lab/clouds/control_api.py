"""Lets another process make an emulator misbehave, and read its ledger."""

from dataclasses import asdict
from enum import StrEnum
from typing import TYPE_CHECKING

from drover.kube.client import Json
from drover.lab.clouds.faults import ApiFaultKind, any_call

if TYPE_CHECKING:
    from drover.lab.clouds.emulator import CloudEmulator

CONTROL_PATH = "/_lab/"


class ControlCommand(StrEnum):
    DROP_REPLY = "drop-reply"
    THROTTLE = "throttle"
    OUT_OF_STOCK = "out-of-stock"
    OUT_OF_QUOTA = "out-of-quota"
    NO_GPUS = "no-gpus"
    NEVER_JOIN = "never-join"
    POWER_OFF = "power-off"  # one node's machine
    POWER_ON = "power-on"
    CLEAR = "clear"
    LEDGER = "ledger"


def run_control_command(emulator: "CloudEmulator", command: ControlCommand, count: int | None, node: str) -> list[Json]:
    """Run a command. `count` is how many calls or machines it affects, or how many are sold before a shortage."""
    conditions, times = emulator.model.conditions, 1 if count is None else count
    match command:
        case ControlCommand.DROP_REPLY:
            emulator.inject_fault(ApiFaultKind.DROP_REPLY, times=times)
        case ControlCommand.THROTTLE:
            emulator.inject_fault(ApiFaultKind.THROTTLE, any_call, times=times)
        case ControlCommand.OUT_OF_STOCK:
            conditions.stock[""] = count or 0
        case ControlCommand.OUT_OF_QUOTA:
            conditions.quota_left = count or 0
        case ControlCommand.NO_GPUS:
            conditions.without_gpus = times
        case ControlCommand.NEVER_JOIN:
            conditions.never_join = times
        case ControlCommand.POWER_OFF | ControlCommand.POWER_ON:
            switch_power = emulator.model.power_off if command is ControlCommand.POWER_OFF else emulator.model.start
            for machine in emulator.model.machines:
                if machine.node_name == node:
                    switch_power(machine, recorded=False)
        case ControlCommand.CLEAR:
            emulator.clear_faults()
            conditions.stock, conditions.quota_left = {}, None
            conditions.without_gpus = conditions.never_join = 0
    return [asdict(entry) for entry in emulator.model.ledger] if command is ControlCommand.LEDGER else []
