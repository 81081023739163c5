"""Remembers the GPUs that NVML has listed since the boot, because a GPU that falls off the bus cannot be identified."""

import logging
from contextlib import suppress
from pathlib import Path

from pydantic import BaseModel

from drover.health.gpu.readings import NvmlSnapshot
from drover.health.kernel.parsing import normalise_pci_address
from drover.model.health.agent_api import AgentGpu

_log = logging.getLogger(__name__)


class _Saved(BaseModel):
    boot_id: str
    cards: list[AgentGpu]
    parents: dict[str, str] = {}


class GpuInventory:
    def __init__(self, file: Path | None = None, boot_id: str = "") -> None:
        self.cards: list[AgentGpu] = []
        self.mig_parents: dict[str, str] = {}  # Maps the UUID of a MIG device to the UUID of its GPU.
        self._file = file
        self._boot_id = boot_id
        with suppress(OSError, ValueError):
            if file and boot_id and (saved := _Saved.model_validate_json(file.read_bytes())).boot_id == boot_id:
                self.cards, self.mig_parents = saved.cards, saved.parents

    def update_from(self, reading: object) -> None:
        """Record an NVML reading's GPUs. Indexes shift when a GPU is lost, so an incomplete list only adds new GPUs."""
        if not isinstance(reading, NvmlSnapshot):
            return
        known = {card.uuid: card for card in self.cards}
        seen, parents = {}, dict(self.mig_parents)
        for gpu in reading.gpus:
            if identity := gpu.identity:
                pci = normalise_pci_address(identity.pci) if identity.pci else ""
                seen[identity.uuid] = AgentGpu(uuid=identity.uuid, pci=pci, index=gpu.index)
                parents |= dict.fromkeys((identity.mig_devices or "").split(), identity.uuid)
        if seen.keys() <= known.keys() and parents == self.mig_parents:
            return
        self.mig_parents = parents
        cards = seen if seen.keys() >= known.keys() else seen | known
        self.cards = sorted(cards.values(), key=lambda card: card.index)
        if not (file := self._file):
            return
        try:
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_text(_Saved(boot_id=self._boot_id, cards=self.cards, parents=self.mig_parents).model_dump_json())
        except OSError as error:
            _log.warning("Cannot save the list of GPUs, so a restart will forget a lost one: %s", error)
