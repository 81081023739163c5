"""The kinds of object through which Drover can suspend a job, and the ones among them that it has suspended."""

import asyncio

from drover.kube.client import ApiError, KubeClient
from drover.kube.decode.meta import SomeMark, mark
from drover.kube.jobs.owners import KUEUE_WORKLOADS
from drover.model.jobs.job import Switch, SwitchKind
from drover.model.owners.kinds import Owners
from drover.model.owners.known import BATCH_JOB


async def served_switch_kinds(client: KubeClient, owners: Owners) -> list[SwitchKind]:
    """Each in the first version that the cluster serves. One that we may not list was never suspended by us."""
    choices = [
        [
            SwitchKind(api_version=f"{owner.group}/{version}", kind=owner.kind, plural=owner.plural, field=owner.switch)
            for version in owner.versions
        ]
        for owner in (BATCH_JOB, *owners.entries)
        if owner.switch
    ]
    served = await asyncio.gather(
        *(_first_served(client, versions) for versions in (*choices, list(KUEUE_WORKLOADS.values())))
    )
    return list({kind.path: kind for kind in reversed(served) if kind}.values())


async def _first_served(client: KubeClient, versions: list[SwitchKind]) -> SwitchKind | None:
    for kind in versions:
        try:
            await client.get(kind.path, limit="1")
        except ApiError as error:
            if error.status not in (403, 404):
                raise
        else:
            return kind
    return None


async def marked_switches(
    client: KubeClient, owners: Owners, annotation: str, kind: type[SomeMark]
) -> list[tuple[Switch, SomeMark]]:
    return [
        (switch_kind.of(item["metadata"]), found)
        for switch_kind in await served_switch_kinds(client, owners)
        async for item in client.metadata_of(switch_kind.path)
        if (found := mark(item, annotation, kind))
    ]
