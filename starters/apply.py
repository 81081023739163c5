from typing import Annotated

import typer

from starters._support import options
from starters._support.option_groups import Asking, Flags, with_bundles
from starters._support.run import run


@with_bundles
def apply(
    *,
    files: Annotated[
        list[str],
        typer.Option(
            "--filename",
            "-f",
            metavar="FILE",
            help="NodeGroups, an eksctl ClusterConfig or an AstroPulse K8sCluster; - is standard input.",
            show_default=False,
        ),
    ],
    account: Annotated[
        str, typer.Option(metavar="NAME", help="For the groups that name none.", show_default=False)
    ] = "",
    timeout: Annotated[
        str, typer.Option(metavar="DURATION", help="How long the pool, each purchase and each release may take.")
    ] = "45m",
    allow: options.Allow = None,
    urgent: options.Urgent = False,
    delete_adopted_pool: Annotated[
        bool, typer.Option("--delete-adopted-pool", help="Replace the nodes of an adopted pool, and delete that pool.")
    ] = False,
    asking: Asking,
    flags: Flags,
) -> None:
    """Create, adopt or change node groups from manifests. One refusal stops them all."""
    from drover.manifests.reading import read_manifests
    from drover.model.common.text import some
    from drover.model.groups.requests import ApplyRequest
    from starters._output.terminal import err, say
    from starters._support.apply import Apply
    from starters._support.identity import asked
    from starters._support.submit import run_change

    request = asked(ApplyRequest, spec={}, timeout=timeout, allow=allow, urgent=urgent, **vars(asking))
    request.delete_adopted_pool = delete_adopted_pool
    manifests = read_manifests(files)
    if manifests.ignored:
        say(f"Ignored: {some(manifests.ignored, 200)}.", "yellow", err)
    specs = {group.metadata.name: group.spec for group in manifests.groups}
    for spec in specs.values():
        if account and not spec.account and not spec.node_selector:
            spec.account = account
    run_change(Apply(request, specs, manifests), list(specs), "", flags)


if __name__ == "__main__":
    run(apply)
