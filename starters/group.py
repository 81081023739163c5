"""`drover group`: what is done to a group as a whole."""

from pathlib import Path
from typing import Annotated

import typer

from starters._support import options
from starters._support.group_lifecycle import delete, hibernate, wake
from starters._support.option_groups import CommonFlags, RequestFlags, with_option_groups

app = typer.Typer(help="Reboot, hibernate, wake or delete groups, or ask for capacity.", no_args_is_help=True)
for command in (delete, hibernate, wake):
    app.command()(command)


@app.command()
def request(
    group: options.Group,
    comment: Annotated[str, typer.Option(metavar="TEXT", help="What it is for, and when.", show_default=False)],
    nodes: Annotated[
        int | None,
        typer.Option("--nodes", "--count", metavar="N", help="The size that you ask for.", show_default=False),
    ] = None,
    attach: Annotated[
        list[Path] | None, typer.Option(metavar="FILE", help="Up to 5 files, of 1 MiB together.", show_default=False)
    ] = None,
    wait: Annotated[bool, typer.Option(help="Stay until it is approved or denied.")] = False,
    reason: options.Reason = "",
    dry_run: options.DryRun = False,
    yes: options.Yes = False,
    as_json: options.Json = False,
) -> None:
    """Ask the owner of a managed group for capacity. The request waits for approve or deny."""
    from starters._support.capacity_request import read_attachment
    from starters._support.submit import change_group

    flags, files = CommonFlags(dry_run, not wait, yes, as_json), [read_attachment(path) for path in attach or ()]
    change_group("request", group, flags, count=nodes, comment=comment, attachments=files, reason=reason)


@app.command()
@with_option_groups
def reboot(
    *,
    group: options.Group,
    run: Annotated[
        Path | None,
        typer.Option(metavar="POD_TEMPLATE", help="A Pod's file, to run on each empty node first.", show_default=False),
    ] = None,
    skip_recent: Annotated[
        str | None,
        typer.Option(
            metavar="DURATION",
            help="Leave out the nodes that Drover has rebooted within this long.",
            show_default=False,
        ),
    ] = None,
    allow: options.Allow = None,
    timeout: Annotated[
        str, typer.Option(metavar="DURATION", help="For each of a node's drain, pod and reboot.")
    ] = "30m",
    surge: options.Surge = None,
    urgent: options.Urgent = False,
    asking: RequestFlags,
    flags: CommonFlags,
) -> None:
    """Drain, reboot and check each of a group's nodes: one first, then as its budget lets. A failure stops it."""
    from drover.control.runbooks import find_runbook
    from drover.model.common.errors import Code
    from drover.model.rollout.reboot import RebootGroupRequest
    from drover.yaml_files import read_mapping
    from starters._support.identity import build_request
    from starters._support.submit import run_change

    request = build_request(
        RebootGroupRequest,
        group=group,
        run=read_mapping(run, Code.BAD_INPUT) if run else None,
        skip_recent=skip_recent,
        allow=allow,
        timeout=timeout,
        surge=surge,
        urgent=urgent,
        **vars(asking),
    )
    run_change(find_runbook("group", "reboot").change_for(request), [request.group], "", flags)


@app.command()
def attachments(
    workflow_id: options.OperationId,
    folder: Annotated[Path, typer.Argument(metavar="FOLDER", help="Where to put them.", show_default=False)],
) -> None:
    """Save the files that came with a request for capacity."""
    from drover.control.session import TemporalSession
    from starters._output.terminal import print_line
    from starters._support.capacity_request import read_request, save_attachments

    saved = save_attachments(TemporalSession.run_command(lambda session: read_request(session, workflow_id)), folder)
    for line in list(map(str, saved)) or ["That request has no attachment."]:
        print_line(line)


if __name__ == "__main__":
    from starters._support.run import run

    run(app)
