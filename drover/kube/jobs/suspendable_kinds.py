"""Finds the kinds of object through which Drover can suspend a job, and the objects that it has suspended."""

import asyncio

from drover.kube.client import KubeClient, ignore_status
from drover.kube.decode.meta import MarkT, read_mark
from drover.kube.jobs.owners import KUEUE_WORKLOADS
from drover.model.jobs.job import SuspendableKind, Switch
from drover.model.owners.kinds import OwnerKind, OwnerTable
from drover.model.owners.known import BATCH_JOB


async def served_suspendable_kinds(client: KubeClient, owners: OwnerTable) -> list[SuspendableKind]:
    """Return each kind in its first served version. A kind that Drover may not list has nothing that it suspended."""
    choices = [_in_each_version(owner) for owner in (BATCH_JOB, *owners.entries) if owner.suspend_field]
    choices.append(list(KUEUE_WORKLOADS.values()))
    served = await asyncio.gather(*(_first_served(client, versions) for versions in choices))
    return list({kind.path: kind for kind in reversed(served) if kind}.values())


def _in_each_version(owner: OwnerKind) -> list[SuspendableKind]:
    kind, plural, field = owner.kind, owner.plural, owner.suspend_field
    api_versions = [f"{owner.group}/{version}" for version in owner.versions]
    return [SuspendableKind(api_version=version, kind=kind, plural=plural, field=field) for version in api_versions]


async def _first_served(client: KubeClient, versions: list[SuspendableKind]) -> SuspendableKind | None:
    for kind in versions:
        with ignore_status(403, 404):
            await client.get(kind.path, limit="1")
            return kind
    return None


async def find_marked_jobs(
    client: KubeClient, owners: OwnerTable, annotation: str, kind: type[MarkT]
) -> list[tuple[Switch, MarkT]]:
    return [
        (served.for_object(item["metadata"]), found)
        for served in await served_suspendable_kinds(client, owners)
        async for item in client.list_metadata(served.path)
        if (found := read_mark(item, annotation, kind))
    ]
