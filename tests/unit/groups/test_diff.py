"""Tests which manifest changes are applied in place, and which need new nodes."""

import re
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from drover.model.clouds.pools import CloudTraits
from drover.model.cluster.fleet import Fleet
from drover.model.common import marks
from drover.model.common.errors import Code
from drover.model.groups.spec import GroupSpec, Taint
from drover.model.groups.status import Deletion, PoolRecord
from drover.plan.groups.diff import (
    candidate_pools,
    diff_specs,
    fields_needing_new_nodes,
    gpu_limit_blocker,
    next_pool_name,
    with_in_place_changes,
)
from drover.plan.groups.drivers import version_skew_blockers
from drover.plan.groups.labels_and_taints import check_effect_on_pods, desired_labels_and_taints, with_pool_changes
from drover.plan.groups.validation import check_changes
from tests.support.fakes import groups
from tests.support.fakes.fleet import OPERATION, group, member, pod

H100 = {"accelerator": {"gpu": {"model": "H100", "countPerNode": 8}}}
# A field that is added to the manifest must be put in one of these, or it would change with no effect on any node.
REPLACING = {
    "accelerator": {"gpu": {"model": "A100", "countPerNode": 8}},
    "machineTypes": ["other"],
    "availabilityZones": ["b"],
    "region": "elsewhere-1",
    "capacityType": "Spot",
    "reservation": "cr-1",
    "disk": {"sizeGb": 500},
    "image": "ubuntu",
    "driver": {"version": "580"},
    "kubernetesVersion": "1.33",
    "aws": {"releaseVersion": "2"},
    "azure": {"maxPods": 50},
    "gcp": {"metadata": {"a": "b"}},
    "lambda": {"sshKey": "other"},
}
TOLD_TO_THE_CLOUD = {
    "labels": {"a": "b"},
    "taints": ["a:NoSchedule"],
    "tags": {"a": "b"},
    **dict.fromkeys(("autoRepair", "autoUpgrade", "zoneRebalancing"), True),
}
DROVERS_OWN = {"minNodes": 1, "maxNodes": 3, "budget": {"maxDisrupted": 2}, "surge": True, "gpuLimit": 8}
DROVERS_OWN |= {"autoscaling": True, "automation": {}, "kind": "managed", "cachePaths": ["/mnt/cache"]}
DROVERS_OWN |= {"bmc": {}}  # Planning refuses it for a cloud's own pool.
FIXED = {"account": "b", "provider": "gcp", "adopt": "x", "nodeSelector": {"a": "b"}, "partOf": "p"}
FIXED |= {"gpuPool": {"accelerators": ["H100"]}}


def spec(**fields):
    return GroupSpec.model_validate(H100 | fields)


def applied(**fields):
    made = group(**(H100 | fields))
    status, pool = made.status, made.status.pool
    pool.labels = {**pool.spec.labels, marks.GROUP: "g"}
    status.applied, status.complete, status.node_selector = pool.spec, True, {marks.GROUP: "g"}
    return replace(made, spec=pool.spec)


def test_every_manifest_field_defines_how_a_change_to_it_is_applied():
    known = {*REPLACING, *TOLD_TO_THE_CLOUD, *DROVERS_OWN, *FIXED}
    assert known == {field.alias for field in GroupSpec.model_fields.values()}
    before = applied()
    for name, value in (REPLACING | TOLD_TO_THE_CLOUD | DROVERS_OWN).items():
        new = spec(**{name: value})
        assert check_changes(before, new)[1] == [], name
        assert (name in fields_needing_new_nodes(candidate_pools(before)[0], new)) is (name in REPLACING), name
        assert bool(with_in_place_changes(before.status.pool, new, 9).outdated) is (name in TOLD_TO_THE_CLOUD), name
    for name, value in FIXED.items():
        changes, [blocker] = check_changes(before, spec(**{name: value}))
        assert (blocker.code, name in blocker.cause) == (Code.CHANGE_NOT_SUPPORTED, True)
        assert {change.way for change in changes} == {"refused"}


def test_another_spelling_of_the_same_value_replaces_nothing():
    before = applied(image="UBUNTU_CONTAINERD", availabilityZones=["a", "b"], disk={"type": "pd-ssd"})
    same = {"accelerator": {"gpu": {"model": "h100", "countPerNode": 8}}, "driver": {"owner": "cloud"}}
    same |= {"image": "ubuntu_containerd", "availabilityZones": ["B", "A"], "disk": {"type": "PD-SSD"}}
    assert fields_needing_new_nodes(candidate_pools(before)[0], spec(**same, gcp={"locationPolicy": "ANY"})) == set()


def test_the_diff_names_each_value_and_shows_no_control_character():
    old = spec(labels={"team": "ml", "gone": ""}, taints=["a=b:NoSchedule"])
    new = spec(labels={"team": "web"}, tags={"note": "x\x1b[2J"}, autoRepair=True, autoscaling=True)
    assert list(map(str, diff_specs(old, old, new))) == [
        "autoscaling.enabled unset -> true",
        "autoscaling.owner unset -> drover",
        "autoscaling.consolidate unset -> false",
        "labels.team ml -> web",
        'labels.gone "" -> unset',
        "taints a=b:NoSchedule -> unset",
        "tags.note unset -> x\\x1b[2J",
        "autoRepair false -> true",
    ]


def test_a_group_that_is_being_deleted_takes_no_change():
    before = applied()
    before.status.deletion = Deletion(operation=OPERATION, since="2026-01-01T00:00:00Z")
    assert [blocker.code for blocker in check_changes(before, spec(labels={"a": "b"}))[1]] == [Code.GROUP_DELETING]


MARKS = st.fixed_dictionaries(
    {
        "labels": st.dictionaries(st.sampled_from("abc"), st.sampled_from("xy")),
        "taints": st.lists(
            st.builds(
                Taint,
                key=st.sampled_from("abc"),
                value=st.sampled_from(["", "x"]),
                effect=st.sampled_from(["NoSchedule", "NoExecute"]),
            ),
            unique_by=lambda taint: (taint.key, taint.effect),
        ),
    }
)


@given(MARKS, st.lists(st.tuples(MARKS, st.booleans()), min_size=1, max_size=4))
def test_a_node_ends_with_the_labels_and_taints_of_the_last_manifest_plus_its_own_after_any_changes(first, later):
    def terms(taints):
        return [taint.model_dump(mode="json", exclude_defaults=True) for taint in taints]

    pool, foreign = applied(**first).status.pool, {"key": "theirs", "effect": "NoSchedule"}
    node = member("n", labels={**first["labels"], "theirs": "yes"}, taints=[*terms(first["taints"]), foreign])
    others = {key: value for key, value in node.labels.items() if key not in first["labels"]}
    for fields, reaches in later:
        pool = with_in_place_changes(pool, spec(**fields), 9)
        node = with_pool_changes(node, pool) if reaches else node
    node = with_pool_changes(node, pool)
    assert node.labels == others | fields["labels"]
    assert sorted(map(repr, node.taints)) == sorted(map(repr, [*terms(fields["taints"]), foreign]))


def test_a_taint_that_would_evict_is_refused_and_one_that_only_repels_is_a_warning():
    node, tolerant = member("n", labels={"team": "ml"}), {"tolerations": [{"key": "out", "operator": "Exists"}]}
    picky = pod("picky", "n", needs={"node_selector": {"team": "ml"}, **tolerant})
    fleet, pool = Fleet([node, pod("plain", "n"), picky]), applied(labels={"team": "ml"}).status.pool

    def effects(**fields):
        blockers, warnings = check_effect_on_pods(fleet, [node], with_in_place_changes(pool, spec(**fields), 9))
        return [re.findall(r"ns/\w+", text) for text in (str([blocker.cause for blocker in blockers]), str(warnings))]

    assert effects(labels={"team": "ml"}, taints=["out:NoExecute"]) == [["ns/plain"], []]
    assert effects(labels={"team": "ml"}, taints=["out:NoSchedule"]) == [[], ["ns/plain"]]
    assert effects(labels={"team": "web"}) == [[], ["ns/picky"]]


def test_only_the_nodes_of_a_pool_that_the_group_has_left_repel_new_pods():
    changed = applied()
    first = candidate_pools(changed)[0]
    changed.status.other_pools = [first]
    changed.status.pool = first.pool.model_copy(update={"name": "g-1", "labels": {marks.CLOUD_POOL: "g-1"}})
    old, new = member("old"), member("new", labels={marks.CLOUD_POOL: "g-1"})
    [taint] = desired_labels_and_taints(changed, old, in_place=False)[1]
    assert (taint["effect"], desired_labels_and_taints(changed, replace(new, taints=[taint]), in_place=False)[1]) == (
        "PreferNoSchedule",
        [],
    )
    assert [changed.pool_for_labels(labelled_node.labels).name for labelled_node in (old, new)] == ["g", "g-1"]


@pytest.mark.parametrize("pattern", [r"[a-z][a-z0-9]{0,11}", r"[a-z]([-a-z0-9]{0,38}[a-z0-9])?"])
@given(name=st.from_regex(r"[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?", fullmatch=True))
def test_each_further_pool_has_a_name_that_the_cloud_accepts(pattern, name):
    changed = group(name)
    for _ in range(3):
        pool = changed.status.pool.model_copy(update={"name": next_pool_name(changed, pattern)})
        assert re.fullmatch(pattern, pool.name)
        changed.status.other_pools.append(PoolRecord(pool=pool, applied=GroupSpec(), node_selector={}))
    assert len({group_pool.name for group_pool in changed.pools}) == 4


@pytest.mark.parametrize(
    ("version", "skew", "service", "allowed"),
    [
        *((version, 0, "EKS", version in ("", "1.34")) for version in ("", "1.34", "1.33", "1.35", "2.34")),
        *((version, 2, "GKE", version != "1.31") for version in ("1.31", "1.32", "1.34.2-gke.9")),
        ("1.34.3", 3, "AKS", False),
        ("1.34.3", 3, "", True),
    ],
)
def test_a_version_is_neither_ahead_of_the_control_plane_nor_too_far_behind(version, skew, service, allowed):
    flags = dict.fromkeys(("many_machine_types", "has_zones", "reads_quota", "repeats_are_safe"), True)
    traits = CloudTraits(
        title="T", service=service, name_pattern="", name_rule="", capacity_types=(), version_skew=skew, **flags
    )
    assert (not list(version_skew_blockers(version, "v1.34.2-eks-7d6f0ec", traits))) is allowed


@pytest.mark.parametrize(("before", "after", "nodes", "refused"), [(1, 8, 3, True), (1, 8, 2, False), (8, 8, 3, False)])
def test_larger_nodes_may_not_take_a_group_past_its_gpu_limit(before, after, nodes, refused):
    present, wanted = (
        groups.group(hardware=groups.machine(machine_type), gpuLimit=16) for machine_type in (before, after)
    )
    blocker = gpu_limit_blocker(present, wanted.status.pool, nodes)
    assert (blocker.code if blocker else None) == (Code.OUT_OF_BOUNDS if refused else None)
