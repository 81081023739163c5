"""The demo from start to end, and the lab around it."""

import asyncio
from collections.abc import Callable, Coroutine
from contextlib import AsyncExitStack
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from rich.console import Console
from rich.text import Text

from drover.lab.access import Lab
from drover.lab.background import add_worker, start_lab, stop_lab
from drover.lab.clouds.steering import read_ledgers
from drover.lab.clouds.things import Entry
from drover.lab.demo import real
from drover.lab.demo.board import Board
from drover.lab.demo.scene import Scene
from drover.lab.demo.screen import Screen
from drover.lab.demo.verdict import broken_promises, show_comparison
from drover.lab.demo.with_drover import repair_with_drover
from drover.lab.demo.with_kubectl import drain_with_kubectl
from drover.lab.demo.work import JOB, POD_START, SERVER, STORE, STRICKEN
from drover.lab.invariants.checker import checking
from drover.lab.mirror import mirroring
from drover.lab.running import Options, running_lab
from drover.model.common.errors import Code, DroverError


@dataclass(frozen=True)
class Demo:
    options: Options
    nodes: str  # in words
    show: Callable[[Lab, Screen], Coroutine[None, None, None]]

    @classmethod
    def of(cls, *, real_nodes: bool) -> "Demo":
        if real_nodes:
            return cls(real.OPTIONS, f"{real.OPTIONS.real_nodes} nodes with real kubelets", real.show_failed_requests)
        options = Options(pod_start=POD_START, worker=False, server=True)
        return cls(options, f"{options.nodes} simulated GPU nodes", _show_repair)


def show_and_clean_up(demo: Demo, directory: Path | None, console: Console) -> None:
    async def in_a_lab(where: Path) -> None:
        screen = _opening(demo, console)
        async with running_lab(where, demo.options) as lab:
            await demo.show(lab, screen)

    if directory:
        asyncio.run(in_a_lab(directory))
        return
    with TemporaryDirectory(prefix="drover-demo-") as scratch:
        try:
            asyncio.run(in_a_lab(Path(scratch)))
        except DroverError as error:
            if scratch in error.way_out:
                error.way_out = "To keep the whole log, run it again with --dir."
            raise


def show_and_keep(demo: Demo, directory: Path | None, console: Console) -> Lab:
    """Only a demo that succeeds leaves its lab running."""
    screen = _opening(demo, console)
    lab = start_lab(directory, demo.options)
    try:
        asyncio.run(demo.show(lab, screen))
        add_worker(directory)
    except BaseException:
        stop_lab(directory)
        raise
    return lab


def _opening(demo: Demo, console: Console) -> Screen:
    screen = Screen(console)
    screen.tell(f"Starting the lab: real Temporal and Kubernetes, {demo.nodes}.")
    return screen


async def _show_repair(lab: Lab, screen: Screen) -> None:
    screen.tell(f"The lab is up. Temporal UI: {lab.ui_url}")
    screen.tell(
        f"The work: a one-replica model server ({SERVER}) under a minAvailable: 1 budget, "
        f"a StatefulSet ({STORE}), a Job ({JOB}) and another Deployment ({STRICKEN})."
    )
    ledger: list[Entry] = []  # asked for over HTTP: a lab that is kept runs its clouds in another process
    async with (
        lab.admin() as kube,
        checking(kube, lab.folder.audit_log, ledger.copy) as checker,
        AsyncExitStack() as processes,
    ):
        board = Board(kube)
        scene = Scene(lab, kube, screen, board, processes)
        async with mirroring(board.nodes, board.pods), screen.showing(board):
            with_budget, without_budget = await drain_with_kubectl(scene)
            drover = await repair_with_drover(scene)
        ledger += await read_ledgers(lab)
        violations = await checker.violations() + await checker.leftovers()
        writes = sum(write.took_effect for write in checker.writes())
    show_comparison(screen.console, drover, with_budget, without_budget)
    if broken := broken_promises(drover, violations):
        raise DroverError(Code.LAB_FAILED, f"Drover broke a promise. {'; '.join(broken)}.")
    screen.console.print(Text(f"No invariant was broken by any of Drover's {writes} writes.", "bold green"))
