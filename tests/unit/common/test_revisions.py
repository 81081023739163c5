"""Tests that a request with a revision acts only on the state that the user was shown."""

from dataclasses import replace
from datetime import UTC, datetime

import pytest

from drover.model.common.errors import DroverError
from drover.model.common.revisions import group_revision, groups_revision, node_revision, require_same_revision
from drover.model.common.temporal_names import DRAIN_NODE, RECALL_NODE, RESUME_NODE, UNPROTECT_NODE
from drover.model.groups.spec import GroupSpec
from drover.model.groups.status import Deletion, GroupStatus
from drover.model.nodes.record import Hold, HoldKind, NodeRecord
from tests.support.fakes.fleet import OPERATION, group, node


def at(second):
    return datetime.fromtimestamp(second, UTC)


def held(kind, second):
    return node("n", record=NodeRecord(holds=[Hold(kind=kind, operation=OPERATION, since=at(second))]))


def test_a_groups_revision_follows_its_object_and_manifest_but_not_its_status():
    shown = group()
    assert group_revision(replace(shown, version=9, status=GroupStatus())) == group_revision(shown)
    assert groups_revision([shown]) == group_revision(shown) != groups_revision([shown, group("h")])
    deleted = replace(shown, status=GroupStatus(deletion=Deletion(operation=OPERATION, since=at(0), deleted_at=at(1))))
    for later, words in (
        (None, "has been deleted"),
        (deleted, "has been deleted"),
        (replace(shown, uid="made again"), "changed or replaced"),
        (replace(shown, spec=GroupSpec(max_nodes=3)), "changed or replaced"),
    ):
        with pytest.raises(DroverError, match=words):
            require_same_revision("g", group_revision(shown), group_revision(later))


@pytest.mark.parametrize(("runbook", "kind"), [(RESUME_NODE, HoldKind.PAUSE), (RECALL_NODE, HoldKind.RECALL)])
def test_a_later_hold_has_a_different_revision(runbook, kind):
    assert node_revision(held(kind, 1), runbook) == node_revision(held(kind, 1), runbook)
    assert node_revision(held(kind, 1), runbook) != node_revision(held(kind, 2), runbook)


def test_a_later_protection_has_a_different_revision():
    def protected(key):
        return node(
            "n", record=NodeRecord(protected=True, history=[OPERATION.history_entry(key, "protected", "", at(0))])
        )

    assert node_revision(protected("a"), UNPROTECT_NODE) != node_revision(protected("b"), UNPROTECT_NODE)


def test_the_revision_of_a_drain_depends_only_on_the_machine():
    assert node_revision(held(HoldKind.PAUSE, 1), DRAIN_NODE) == node_revision(node("n"), DRAIN_NODE)
    assert node_revision(replace(node("n"), uid="another"), DRAIN_NODE) != node_revision(node("n"), DRAIN_NODE)
