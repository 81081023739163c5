"""The `drover group` commands, which act on a whole group."""

from pathlib import Path
from typing import Annotated

import typer

from starters._support import completion, options
from starters._support.option_groups import CommonFlags, GroupDrainFlags, RequestFlags, with_option_groups

app = typer.Typer(help="Reboot, hibernate, wake or delete groups, or ask for capacity.", no_args_is_help=True)

Groups = Annotated[
    list[str] | None,
    typer.Argument(metavar="GROUP", autocompletion=completion.groups, help="One or more groups. Or use --all."),
]


@app.command()
@with_option_groups
def delete(
    *,
    group: options.Group,
    forget: Annotated[
        bool, typer.Option("--forget", help="Only stop managing the group. Its nodes and its pool are kept.")
    ] = False,
    delete_adopted_pool: Annotated[
        bool, typer.Option("--delete-adopted-pool", help="Delete the pool even though Drover did not create it.")
    ] = False,
    drain_flags: GroupDrainFlags,
    request_flags: RequestFlags,
    flags: CommonFlags,
) -> None:
    """Drain and release a group's nodes, and delete its pool from the cloud."""
    from starters._support.submit import change_group

    fields = vars(drain_flags) | vars(request_flags)
    change_group("delete", group, flags, forget=forget, delete_adopted_pool=delete_adopted_pool, **fields)


@app.command()
@with_option_groups
def hibernate(
    *,
    groups: Groups = None,
    all_groups: Annotated[bool, typer.Option("--all", help="Every group whose machines Drover may release.")] = False,
    drain_flags: GroupDrainFlags,
    request_flags: RequestFlags,
    flags: CommonFlags,
) -> None:
    """Scale groups to zero and suspend their jobs until `wake`. The cloud may be out of GPUs by then."""
    from starters._support.submit import change_groups

    change_groups("hibernate", groups, flags, all=all_groups, **vars(drain_flags), **vars(request_flags))


@app.command()
@with_option_groups
def wake(
    *,
    groups: Groups = None,
    all_groups: Annotated[bool, typer.Option("--all", help="Every hibernated group.")] = False,
    accept_fewer: Annotated[
        bool, typer.Option("--accept-fewer", help="At the timeout, wake with the nodes that could be bought.")
    ] = False,
    timeout: Annotated[str, typer.Option(metavar="DURATION", help="How long to keep trying to buy nodes.")] = "45m",
    request_flags: RequestFlags,
    flags: CommonFlags,
) -> None:
    """Scale hibernated groups back to their earlier sizes, and resume their suspended jobs."""
    from starters._support.submit import change_groups

    fields = {"all": all_groups, "accept_fewer": accept_fewer, "timeout": timeout}
    change_groups("wake", groups, flags, **fields, **vars(request_flags))


@app.command()
def request(
    group: options.Group,
    comment: Annotated[str, typer.Option(metavar="TEXT", help="What you need the capacity for, and when.")],
    nodes: Annotated[
        int | None, typer.Option("--nodes", "--count", metavar="N", help="The group size that you are asking for.")
    ] = None,
    attach: Annotated[
        list[Path] | None, typer.Option(metavar="FILE", help="A file to attach: up to 5, and 1 MiB in total.")
    ] = None,
    wait: Annotated[bool, typer.Option(help="Wait until the request is approved or denied.")] = False,
    reason: options.Reason = "",
    dry_run: options.DryRun = False,
    yes: options.Yes = False,
    as_json: options.Json = False,
) -> None:
    """Ask the owner of a managed group for capacity. The request stays open until it is approved or denied."""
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
        typer.Option(metavar="POD_TEMPLATE", help="A Pod manifest to run on each drained node before its reboot."),
    ] = None,
    skip_recent: Annotated[
        str | None, typer.Option(metavar="DURATION", help="Skip nodes that Drover has rebooted within this time.")
    ] = None,
    allow: options.Allow = None,
    timeout: Annotated[
        str, typer.Option(metavar="DURATION", help="How long each drain, --run pod or reboot may take.")
    ] = "30m",
    surge: options.Surge = None,
    urgent: options.Urgent = False,
    request_flags: RequestFlags,
    flags: CommonFlags,
) -> None:
    """Drain, reboot and check a group's nodes: one first, then as the node budget allows. Stops at a failure."""
    from drover.control.runbooks import find_runbook
    from drover.model.common.errors import Code
    from drover.model.rollout.reboot import RebootGroupRequest
    from drover.yaml_files import read_mapping
    from starters._support.identity import build_request
    from starters._support.submit import run_change

    pod = read_mapping(run, Code.BAD_INPUT) if run else None
    fields = {"allow": allow, "timeout": timeout, "surge": surge, "urgent": urgent, **vars(request_flags)}
    request = build_request(RebootGroupRequest, group=group, run=pod, skip_recent=skip_recent, **fields)
    run_change(find_runbook("group", "reboot").change_for(request), [request.group], "", flags)


@app.command()
def attachments(
    workflow_id: options.OperationId,
    folder: Annotated[Path, typer.Argument(metavar="FOLDER", help="The directory to save the files in.")],
) -> None:
    """Save the files that are attached to a capacity request."""
    from drover.control.session import TemporalSession
    from starters._output.terminal import print_line
    from starters._support.capacity_request import read_request, save_attachments

    saved = save_attachments(TemporalSession.run_command(lambda session: read_request(session, workflow_id)), folder)
    for line in list(map(str, saved)) or ["That request has no attachment."]:
        print_line(line)


if __name__ == "__main__":
    from starters._support.run import run

    run(app)
