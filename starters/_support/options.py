"""The arguments and flags that commands share. Values are checked by the runbooks' own types, in their own words."""

from typing import Annotated

import typer

from drover.model.common.enums import Allow as Permission
from drover.model.common.enums import Cloud
from starters._support import completion

CLOUDS = "|".join(Cloud)

Node = Annotated[str, typer.Argument(metavar="NODE", autocompletion=completion.nodes, help="The node's name.")]
Nodes = Annotated[
    list[str] | None,
    typer.Argument(metavar="NODE", autocompletion=completion.nodes, help="One or more nodes, by name. Or use -l."),
]
Selector = Annotated[
    str,
    typer.Option("--selector", "-l", metavar="SELECTOR", help="The nodes with these labels, as in kubectl: pool=h100."),
]
Reason = Annotated[str, typer.Option(metavar="TEXT", help="Why; kept in the node's or the group's history.")]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Show the plan and change nothing.")]
NoWait = Annotated[bool, typer.Option("--no-wait", help="Return once a worker has taken it up.")]
Yes = Annotated[bool, typer.Option("--yes", "-y", help="Do not ask for confirmation on a terminal.")]
Json = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]
RequireApproval = Annotated[
    bool, typer.Option("--require-approval", help="Show the plan in Temporal, and wait for `drover approve`.")
]
Group = Annotated[
    str, typer.Argument(metavar="GROUP", autocompletion=completion.groups, help="As `drover groups` lists it.")
]
OperationId = Annotated[
    str, typer.Argument(metavar="ID", autocompletion=completion.operations, help="As `drover ops` shows it.")
]
Timeout = Annotated[
    str, typer.Option(metavar="DURATION", help="When the drain gives up and undoes itself: 90s, 30m, 2h.")
]
ReleaseTimeout = Annotated[str, typer.Option(metavar="DURATION", help="How long each node's release may take.")]
Allow = Annotated[
    list[str] | None,
    typer.Option(
        metavar="WHAT",
        autocompletion=completion.permissions,
        help=f"Go past these blockers, joined by commas: {', '.join(Permission)}.",
    ),
]
Policy = Annotated[
    str,
    typer.Option(
        metavar="graceful|evict",
        autocompletion=completion.fixed_choices("graceful", "evict"),
        help="Move the pods, or only evict them.",
    ),
]
Surge = Annotated[bool | None, typer.Option(help="With no room, buy one node first. Default: as the group says.")]
Urgent = Annotated[bool, typer.Option("--urgent", help="Wait for no maintenance window, and go ahead in the queue.")]
Context = Annotated[str | None, typer.Option(metavar="NAME", help="A kubeconfig context other than the current one.")]
