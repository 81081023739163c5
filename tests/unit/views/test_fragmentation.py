"""Tests the figures of stranded GPUs and Pending GPU pods."""

import pytest

from drover.control.node_list import describe_nodes
from drover.metrics.exposition import render_metrics
from drover.metrics.fleet import fleet_gauges
from drover.model.budgets.rules import BudgetRules
from drover.model.cluster.devices import PodResourceClaim
from drover.model.cluster.dra import ResourceSlice
from drover.model.cluster.fleet import Fleet
from drover.model.common import marks
from drover.plan.views.fragmentation import stranded_gpus
from drover.plan.views.groups import describe_groups, fragmented_groups
from starters._output.groups import show_group, show_groups
from tests.support.fakes.fleet import group, member, node, pod
from tests.support.fakes.groups import at
from tests.support.servers.prometheus import Scrape

CLAIMS = {"device_claims": True, "claims": (PodResourceClaim(name="gpu", template="one-gpu"),)}
HALF_USED = [group(), member("a"), member("b"), pod("x", "a", 3), pod("y", "b", 4)]


def groups_of(fleet, only=None):
    return describe_groups(fleet, BudgetRules(), {}, at(0), only)


def figures(view):
    return tuple(view.fragmentation.model_dump().values())


@pytest.mark.parametrize(
    ("used", "state", "stranded"),
    [(3, {}, 5), (0, {}, 0), (8, {}, 0), (9, {}, 0), (3, {"cordoned": True}, 0), (3, {"ready": False}, 0)],
)
def test_only_the_free_gpus_of_a_partly_used_schedulable_node_are_stranded(used, state, stranded):
    fleet = Fleet([found := node("n", **state), pod("p", "n", used), pod("done", "n", 2, finished=True)])
    assert stranded_gpus(fleet, found) == stranded


def test_a_pending_pod_counts_for_each_group_that_could_run_it():
    tainted = member("t", of="h", taints=[{"key": "team", "effect": "NoSchedule"}])
    tolerant = {"tolerations": [{"key": "team", "operator": "Exists"}]}
    fleet = Fleet(
        [
            *HALF_USED,
            *(group("h"), tainted, group("empty")),
            pod("plain", "", 8),
            pod("anywhere", "", 2, needs=tolerant),
            pod("only-h", "", 1, needs=tolerant | {"node_selector": {marks.GROUP: "h"}}),
            pod("too-large", "", 16),
            pod("no-gpu", "", 0),
            pod("deleted", "", 1, stop_by=1),
        ]
    )
    view = groups_of(fleet)
    assert {each.group: figures(each) for each in view.groups} == {
        "g": (2, 10, 9, True),
        "h": (2, 3, 0, False),
        "empty": (None, None, 0, False),
    }
    assert figures(view) == figures(describe_nodes(fleet, fleet.nodes, None)) == (4, 27, 9, True)
    assert figures(describe_nodes(fleet, fleet.nodes, lambda listed: listed.node == "a")) == (4, 27, 5, True)
    assert fragmented_groups(fleet) == ["g"]
    found = Scrape(render_metrics(fleet_gauges(fleet, BudgetRules(), {}, at(0))).decode())
    assert (found.sum("gpus_stranded", group="g"), found.sum("group_gpu_pods_pending", group="h")) == (9, 2)
    assert (found.sum("gpu_pods_pending"), found.sum("gpus_pending")) == (4, 27)


@pytest.mark.parametrize(
    ("waiting", "points"), [([], False), ([pod("p", "", 8)], True), ([pod("p", "", 8, gated=True)], False)]
)
def test_the_commands_point_to_defrag_only_while_a_pod_waits_for_the_stranded_gpus(waiting, points, capsys):
    view = groups_of(Fleet([*HALF_USED, *waiting]))
    show_groups(view)
    show_group(view.groups[0])
    shown = capsys.readouterr().out
    assert "Stranded GPUs: 9 " in shown
    assert ("`drover defrag --dry-run`" in shown, "`drover defrag g --dry-run`" in shown) == (points, points)


def test_too_few_stranded_gpus_are_no_reason_to_defragment():
    assert figures(groups_of(Fleet([*HALF_USED, pod("z", "b", 2), pod("p", "", 8)]))) == (1, 8, 7, False)


def test_a_figure_that_depends_on_unreadable_devices_is_unknown_and_not_zero():
    fleet = Fleet([*HALF_USED, pod("claims", "a", 0, needs=CLAIMS), pod("waits", "", 0, needs=CLAIMS)])
    fleet.dra.unreadable.add(ResourceSlice)
    assert figures(groups_of(fleet)) == figures(groups_of(fleet).groups[0]) == (None, None, None, False)
    exported = Scrape(render_metrics(fleet_gauges(fleet, BudgetRules(), {}, at(0))).decode()).samples
    about_gpus = [sample for sample in exported if "pending" in sample.name or "stranded" in sample.name]
    # `drover_gpus_pending` has always been exported, and people's alerts may depend on that.
    expected = [("drover_gpus_pending", {}), ("drover_gpus_stranded", {"group": "(none)"})]
    assert [(sample.name, sample.labels) for sample in about_gpus] == expected
