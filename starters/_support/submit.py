"""Runs a change to nodes or groups, and handles the dry run, the confirmation and Ctrl-C."""

from collections.abc import Sequence
from typing import Any, NoReturn

import typer

from drover.control.changes import Change
from drover.control.runbooks import find_runbook
from drover.control.session import TemporalSession
from drover.control.subject_change import ChangeOutcome
from drover.model.common.text import join_some
from drover.model.views.find import FindRequest, FoundNode
from starters._output.progress import ProgressDisplay
from starters._output.results import exit_status, show_detached, show_outcomes, show_outcomes_as_text
from starters._output.terminal import EXIT_INTERRUPTED, confirm, err, is_interactive
from starters._support.identity import current_username
from starters._support.option_groups import CommonFlags, NodeSelection


def change_nodes(name: str, target: NodeSelection, flags: CommonFlags, **options: Any) -> NoReturn:
    change = find_runbook("node", name).build_change(options, by=current_username())
    run_change(change, target.nodes, target.selector, flags)


def change_group(name: str, group: str | None, flags: CommonFlags, **options: Any) -> NoReturn:
    change = find_runbook("group", name).build_change(options, by=current_username(), subject=group)
    run_change(change, ["all" if group is None else group], "", flags)


def change_groups(name: str, groups: Sequence[str] | None, flags: CommonFlags, **options: Any) -> NoReturn:
    runbook = find_runbook("group", name)
    request = runbook.request.parse({**options, "groups": list(groups or ()), "by": current_username()})
    run_change(runbook.change_for(request), groups or ["all"], "", flags)


def run_change(change: Change[Any], subjects: Sequence[str] | None, selector: str, flags: CommonFlags) -> NoReturn:
    wanted = FindRequest.parse({"nodes": list(subjects or ()), "selector": selector, "move": change.move})
    if not flags.dry_run and (change.always_previews or (is_interactive() and not flags.yes)):
        wanted = _confirm(change, wanted, flags)
    outcomes: list[ChangeOutcome] = []

    async def perform(session: TemporalSession) -> None:
        with ProgressDisplay() as progress:
            found = await change.find_subjects(session, wanted, progress)
            outcomes.extend(ChangeOutcome(subject.node, change.subject_kind) for subject in found)
            await change.perform_all(session, found, outcomes, progress, dry_run=flags.dry_run, no_wait=flags.no_wait)

    try:
        TemporalSession.run_command(perform)
    except KeyboardInterrupt:
        if not flags.dry_run:
            show_outcomes(outcomes, as_json=flags.as_json)
            show_detached(outcomes)
        raise typer.Exit(EXIT_INTERRUPTED) from None
    show_outcomes(outcomes, as_json=flags.as_json)
    raise typer.Exit(exit_status(outcomes))


def _confirm(change: Change[Any], wanted: FindRequest, flags: CommonFlags) -> FindRequest:
    """Show the plan and ask for confirmation. Return exactly the nodes shown, whatever the selector matches later."""

    async def preview(session: TemporalSession) -> tuple[list[FoundNode], list[ChangeOutcome]]:
        with ProgressDisplay() as progress:
            found = await change.find_subjects(session, wanted, progress)
            new = [subject for subject in found if not await change.is_running(session, subject.node)]
            plans = [ChangeOutcome(subject.node, change.subject_kind) for subject in new]
            await change.perform_all(session, new, plans, progress, dry_run=True, no_wait=False)
        return found, plans

    found, plans = TemporalSession.run_command(preview)
    if not all(map(change.can_proceed, plans)):
        show_outcomes(plans, as_json=flags.as_json)
        raise typer.Exit(exit_status(plans))
    if any(map(change.needs_confirmation, plans)) and is_interactive() and not flags.yes:
        show_outcomes_as_text(plans, err)  # on stderr with the question, in case stdout is redirected
        confirm(f"{change.verb.capitalize()} {join_some([plan.subject for plan in plans])}?")
        change.pin_revisions(plans)
    return FindRequest.model_construct(nodes=[subject.node for subject in found], move=change.move)
