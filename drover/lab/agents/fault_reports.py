"""Makes the simulated agents report kernel faults to the lab's server, as real agents do."""

import asyncio
from functools import partial
from pathlib import Path

import yaml

from drover.health.fault_notifier import FaultNotifier
from drover.kube.client import Json, KubeClient
from drover.lab import lab_marks
from drover.lab.agents.faults import AGENT_DOWN, boot_id, fault_kind, faults_of
from drover.lab.agents.gpu_readings import KERNEL_FAULTS
from drover.lab.agents.identities import token_bound_to
from drover.lab.kube import objects
from drover.model.health.agent_identity import SERVER_AUDIENCE


class KernelFaultReporter:
    def __init__(self, kube: KubeClient, settings: Path) -> None:
        self._settings = settings
        self._kube = kube
        self._logged: dict[str, set[tuple[str, str]]] = {}
        self._notifiers: dict[str, tuple[FaultNotifier, asyncio.Task[None]]] = {}

    def node_changed(self, node: Json, deleted: bool) -> None:
        """Notify the server of any newly logged kernel fault. Each boot logs a lasting fault again."""
        name, faults = objects.name(node), faults_of(node)
        if deleted or AGENT_DOWN in faults or lab_marks.is_on(node, lab_marks.POWERED_OFF):
            faults = frozenset()
        before = self._logged.pop(name, set())
        if logged := {(boot_id(node), fault) for fault in faults if fault_kind(fault) in KERNEL_FAULTS}:
            self._logged[name] = logged
        elif name in self._notifiers:
            self._notifiers.pop(name)[1].cancel()
        if logged - before and (notifier := self._notifier(node)):
            notifier.notify()

    def _notifier(self, node: Json) -> FaultNotifier | None:
        """Return the node's notifier, or None without a server. The settings are written after the machines start."""
        name = objects.name(node)
        if name not in self._notifiers:
            if not (server := yaml.safe_load(self._settings.read_text())["agent"].get("report_to")):
                return None
            notifier = FaultNotifier(server, name, partial(token_bound_to, self._kube, node, SERVER_AUDIENCE))
            self._notifiers[name] = notifier, asyncio.create_task(notifier.run())
        return self._notifiers[name][0]
