"""Tests that a group that keeps Drover off its nodes is restored only if its CustomResourceDefinition was deleted."""

from types import SimpleNamespace

import pytest

from drover.model.cluster.fleet import Fleet
from drover.model.groups.spec import GroupSpec
from drover.model.groups.status import Group
from workers.loops.group_guard import GroupGuard


@pytest.mark.parametrize(("definition_deleted", "expected"), [(True, ["theirs"]), (False, [])])
async def test_only_the_deletion_of_the_definition_is_undone(definition_deleted, expected):
    served, created = True, []

    async def find(_):
        return {"items": []} if served else None

    async def create(name, spec, status):
        created.append(name)

    kinds = {"theirs": "monitoring-only", "ours": "customer"}
    fleet = Fleet(Group(name=name, uid=name, spec=GroupSpec(kind=kind)) for name, kind in kinds.items())
    cache = SimpleNamespace(client=SimpleNamespace(find=find))
    guard = GroupGuard(SimpleNamespace(fleet=fleet, cache=cache, groups=SimpleNamespace(create=create)))
    await guard.reconcile()

    for name in kinds:
        fleet.groups.remove(name)
    served = not definition_deleted
    await guard.reconcile()
    served = True
    await guard.reconcile()
    await guard.reconcile()

    assert created == expected
