"""A program that was written against any release keeps working: the public surface grows, and never shrinks."""

import re
from typing import Annotated, Literal

import pytest
from pydantic import Field, create_model

from tests.upgrades.names import derived_names
from tests.upgrades.observing import observed_surface
from tests.upgrades.saved import ROOT, releases, section
from tests.upgrades.surface import activity_types, current_surface, definitions, losses, rows_of
from workers.activity_slots import DRAIN_ACTIVITIES


def test_nothing_that_a_release_declared_has_gone_or_narrowed():
    declared = [surface for release in releases() for surface in section(release, "surface")]
    assert len(declared) == len(releases()) > 0
    assert [loss for surface in declared for loss in losses(surface, current_surface())] == []


def test_the_names_that_come_from_classes_and_functions_are_those_of_each_release():
    saved = [names for release in releases() for names in section(release, "names")]
    assert len(saved) == len(releases()) > 0
    assert sorted({name for names in saved for name in names} - set(derived_names())) == []


def test_each_workflow_class_has_the_name_of_its_type_which_the_metrics_use_as_a_label():
    assert [name for name, found in definitions().items() if found.cls.__name__ != name] == []


def test_every_activity_states_its_name_so_that_its_method_can_be_renamed():
    sources = "".join(path.read_text() for path in (ROOT / "activities").rglob("*.py"))
    assert sorted(re.findall(r'@activity\.defn\(name="(\w+)"', sources)) == sorted(activity_types())


def test_the_activities_that_a_worker_throttles_exist():
    assert sorted(DRAIN_ACTIVITIES - activity_types().keys()) == []


async def test_every_metric_and_printed_field_of_a_release_is_still_there(fleet):
    observed = [surface for release in releases() for surface in section(release, "observed")]
    assert len(observed) == len(releases()) > 0
    assert sorted({name for surface in observed for name in surface} - set(await observed_surface(fleet))) == []


@pytest.mark.parametrize(
    "name",
    [
        "drover group hibernate",
        "drover drain: --policy",
        "route POST /alerts/{}",
        "route POST /api/nodes/{}/drain body.allow",
        "route GET /api/nodes answer 200.nodes[].stage",
        "workflow RecallNode: signal repair",
        "workflow RecallNode: update production",
        "workflow AlertRouter: query status",
        "DrainNode input.timeout",
        "DrainNode result.moved[].pod",
        "settings.health.sweep_interval",
        "manifest.spec.accelerator.gpu.countPerNode",
        "error ReleaseProtected",
        "mark `gpu-drover.io/stage`",
    ],
)
def test_each_kind_of_removal_is_found(name):
    now = current_surface()
    assert losses(now, {key: row for key, row in now.items() if key != name}) == [f"{name} is gone"]


BEFORE = {"node": (str, ...), "way": (Literal["a", "b"], "a"), "note": (Annotated[str, Field(max_length=9)], "")}


@pytest.mark.parametrize(
    ("change", "given", "loss"),
    [
        (
            {"more": (int, 0), "node": (str | int, ""), "way": (Literal["a", "b", "c"], "a"), "note": (str, "")},
            False,
            "",
        ),
        ({"more": (int, ...)}, False, "x.more is new, and has no default"),
        ({"way": (Literal["a"], "a")}, False, "x.way no longer has ['b']"),
        ({"way": (Literal["a", "b"], "b")}, False, "x.way has the default 'b', and had 'a'"),
        ({"node": (Literal["gpu-0"], ...)}, False, "x.node no longer has ['anything']"),
        ({"node": (int, ...)}, False, "x.node no longer has ['string']"),
        ({"note": (Annotated[str, Field(max_length=8)], "")}, False, "x.note has the tighter maxLength 8"),
        ({"note": (str, ...)}, False, "x.note has lost its default"),
        ({"more": (int, ...), "way": (Literal["a", "b", "c"], "c")}, True, ""),
        ({"node": (str | None, ...)}, True, "x.node may now be ['null']"),
    ],
)
def test_a_field_may_widen_and_not_narrow(change, given, loss):
    saved, now = (dict(rows_of("x", create_model("X", **fields), given=given)) for fields in (BEFORE, BEFORE | change))
    assert [found[: len(loss) or None] for found in losses(saved, now)[:1]] == ([loss] if loss else [])
