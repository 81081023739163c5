"""What every command that changes nodes or groups shares: the dry run, the confirmation and Ctrl-C."""

from collections.abc import Sequence
from typing import Any, NoReturn

import typer

from drover.control.changes import Change
from drover.control.runbooks import runbook
from drover.control.session import Session
from drover.control.shares import Outcome
from drover.model.common.text import some
from drover.model.views.find import FindRequest, FoundNode
from starters._output.progress import Progress
from starters._output.results import exit_status, show_detached, show_for_people, show_outcomes
from starters._output.terminal import INTERRUPTED, can_ask, confirm, err
from starters._support.identity import operator
from starters._support.option_groups import Flags, Which


def change_nodes(name: str, which: Which, flags: Flags, **options: Any) -> NoReturn:
    run_change(runbook("node", name).change(options, by=operator()), which.nodes, which.selector, flags)


def change_group(name: str, group: str, flags: Flags, **options: Any) -> NoReturn:
    run_change(runbook("group", name).change(options, by=operator(), subject=group), [group], "", flags)


def change_groups(name: str, groups: Sequence[str] | None, everyone: bool, flags: Flags, **options: Any) -> NoReturn:
    book, which = runbook("group", name), {"groups": list(groups or ()), "all": everyone}
    request = book.request.parse({**options, **which, "by": operator()})
    run_change(book.change_for(request), groups or ["all"], "", flags)


def run_change(change: Change[Any], subjects: Sequence[str] | None, selector: str, flags: Flags) -> NoReturn:
    wanted = FindRequest.parse({"nodes": list(subjects or ()), "selector": selector, "move": change.move})
    if not flags.dry_run and (change.plans_first or (can_ask() and not flags.yes)):
        wanted = _confirm(change, wanted, flags)
    outcomes: list[Outcome] = []

    async def perform(session: Session) -> None:
        with Progress() as progress:
            found = await change.find(session, wanted, progress)
            outcomes.extend(Outcome(each.node, change.noun) for each in found)
            await change.perform_all(session, found, outcomes, progress, dry_run=flags.dry_run, no_wait=flags.no_wait)

    try:
        Session.run(perform)
    except KeyboardInterrupt:
        if not flags.dry_run:
            show_outcomes(outcomes, as_json=flags.as_json)
            show_detached(outcomes)
        raise typer.Exit(INTERRUPTED) from None
    show_outcomes(outcomes, as_json=flags.as_json)
    raise typer.Exit(exit_status(outcomes))


def _confirm(change: Change[Any], wanted: FindRequest, flags: Flags) -> FindRequest:
    """Shows the plan and asks. Returns the nodes that were shown, whatever the selector matches by then."""

    async def preview(session: Session) -> tuple[list[FoundNode], list[Outcome]]:
        with Progress() as progress:
            found = await change.find(session, wanted, progress)
            new = [each for each in found if not await change.is_under_way(session, each.node)]
            plans = [Outcome(each.node, change.noun) for each in new]
            await change.perform_all(session, new, plans, progress, dry_run=True, no_wait=False)
        return found, plans

    found, plans = Session.run(preview)
    if not all(map(change.goes_ahead, plans)):
        show_outcomes(plans, as_json=flags.as_json)
        raise typer.Exit(exit_status(plans))
    if any(map(change.needs_confirming, plans)) and can_ask() and not flags.yes:
        show_for_people(plans, err)  # beside the question, wherever stdout goes
        confirm(f"{change.verb.capitalize()} {some([plan.subject for plan in plans])}?")
        change.hold_to(plans)
    return FindRequest.model_construct(nodes=[each.node for each in found], move=change.move)
