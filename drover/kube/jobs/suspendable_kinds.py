"""The kinds of object through which Drover can suspend a job, and the ones among them that it has suspended."""

import asyncio

from drover.kube.client import ApiError, KubeClient
from drover.kube.decode.meta import MarkT, read_mark
from drover.kube.jobs.owners import KUEUE_WORKLOADS
from drover.model.jobs.job import SuspendableKind, Switch
from drover.model.owners.kinds import OwnerTable
from drover.model.owners.known import BATCH_JOB


async def served_suspendable_kinds(client: KubeClient, owners: OwnerTable) -> list[SuspendableKind]:
    """Each in the first version that the cluster serves. One that we may not list was never suspended by us."""
    choices = [
        [
            SuspendableKind(
                api_version=f"{owner.group}/{version}", kind=owner.kind, plural=owner.plural, field=owner.suspend_field
            )
            for version in owner.versions
        ]
        for owner in (BATCH_JOB, *owners.entries)
        if owner.suspend_field
    ]
    served = await asyncio.gather(
        *(_first_served(client, versions) for versions in (*choices, list(KUEUE_WORKLOADS.values())))
    )
    return list({kind.path: kind for kind in reversed(served) if kind}.values())


async def _first_served(client: KubeClient, versions: list[SuspendableKind]) -> SuspendableKind | None:
    for kind in versions:
        try:
            await client.get(kind.path, limit="1")
        except ApiError as error:
            if error.status not in (403, 404):
                raise
        else:
            return kind
    return None


async def find_marked_jobs(
    client: KubeClient, owners: OwnerTable, annotation: str, kind: type[MarkT]
) -> list[tuple[Switch, MarkT]]:
    return [
        (switch_kind.for_object(item["metadata"]), found)
        for switch_kind in await served_suspendable_kinds(client, owners)
        async for item in client.list_metadata(switch_kind.path)
        if (found := read_mark(item, annotation, kind))
    ]
