"""The arguments and flags that commands share. The runbooks' request models validate the values."""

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
    str, typer.Option("--selector", "-l", metavar="SELECTOR", help="Select nodes by label, as in kubectl: pool=h100.")
]
Reason = Annotated[str, typer.Option(metavar="TEXT", help="The reason to record in the node's or group's history.")]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Show the plan and change nothing.")]
NoWait = Annotated[bool, typer.Option("--no-wait", help="Return as soon as a worker has started the operation.")]
Yes = Annotated[bool, typer.Option("--yes", "-y", help="Do not ask for confirmation on a terminal.")]
Json = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]
RequireApproval = Annotated[
    bool, typer.Option("--require-approval", help="Show the plan in Temporal, and wait for `drover approve`.")
]
Group = Annotated[str, typer.Argument(metavar="GROUP", autocompletion=completion.groups, help="The group's name.")]
OperationId = Annotated[
    str,
    typer.Argument(metavar="ID", autocompletion=completion.operations, help="The operation's ID, from `drover ops`."),
]
Timeout = Annotated[
    str, typer.Option(metavar="DURATION", help="How long the drain may take before it rolls back: 90s, 30m, 2h.")
]
ReleaseTimeout = Annotated[str, typer.Option(metavar="DURATION", help="How long each node's release may take.")]
Allow = Annotated[
    list[str] | None,
    typer.Option(
        metavar="WHAT",
        autocompletion=completion.permissions,
        help=f"The blockers to override, separated by commas: {', '.join(Permission)}.",
    ),
]
Policy = Annotated[
    str,
    typer.Option(
        metavar="graceful|evict",
        autocompletion=completion.fixed_choices("graceful", "evict"),
        help="Secure capacity for each pod before stopping it, or just evict it.",
    ),
]
Surge = Annotated[
    bool | None, typer.Option(help="Buy an extra node if the pods fit nowhere else. Default: the group's setting.")
]
Urgent = Annotated[bool, typer.Option("--urgent", help="Ignore maintenance windows, and go ahead in the slot queue.")]
Context = Annotated[str | None, typer.Option(metavar="NAME", help="Use this kubeconfig context, not the current one.")]
