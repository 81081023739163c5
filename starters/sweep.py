from typing import Annotated

import typer

from starters._support import completion, options
from starters._support.run import run


def sweep(
    group: Annotated[
        str,
        typer.Argument(
            metavar="GROUP", autocompletion=completion.groups, help="The group to check. Default: all nodes."
        ),
    ] = "",
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Do not update the Nodes' conditions.")] = False,
    as_json: options.Json = False,
) -> None:
    """Run the health checks now on every node that has an agent, as the scheduled sweep does."""
    from drover.control.polling import wait_with_progress
    from drover.control.session import TemporalSession
    from drover.control.subject_change import ChangeOutcome
    from drover.model.common.temporal_names import HEALTH_SWEEP
    from drover.model.health.payloads import SweepRequest, SweepResult
    from starters._output.progress import ProgressDisplay
    from starters._output.results import show_outcomes
    from starters._output.terminal import print_line
    from starters._support.identity import build_request

    request = build_request(SweepRequest, group=group, dry_run=dry_run)

    async def run_sweep(session: TemporalSession) -> ChangeOutcome:
        started = await session.start_or_attach(HEALTH_SWEEP, "sweep", request)
        with ProgressDisplay() as progress:
            answer = await wait_with_progress(
                started, started.result(), lambda status: progress.update(request.subject, status)
            )
        return ChangeOutcome(request.group, "group", started.id, started.link, SweepResult.model_validate(answer))

    outcome = TemporalSession.run_command(run_sweep)
    assert isinstance(outcome.result, SweepResult)
    for line in () if as_json else outcome.result.troubles:
        print_line(line, "yellow")
    show_outcomes([outcome], as_json=as_json)


if __name__ == "__main__":
    run(sweep)
