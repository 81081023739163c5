"""Tests that each cloud and kind of job is registered everywhere, so that a failure names the forgotten list."""

from typing import get_args

import pytest

from drover.kube.decode.pods import decode_pod
from drover.kube.rbac import load_roles
from drover.model.clouds.accounts import Account
from drover.model.clouds.common import BaseOptions, CloudConventions
from drover.model.clouds.conventions import conventions_of
from drover.model.cluster.fleet import Fleet
from drover.model.common.enums import Cloud
from drover.model.groups.spec import GroupSpec
from drover.model.owners.kinds import OwnerKind, OwnerTable
from drover.model.owners.known import DEFAULT_OWNERS
from drover.plan.jobs.discovery import job_of
from drover.plan.jobs.siblings import sibling_readiness


@pytest.mark.parametrize("cloud", Cloud)
def test_every_cloud_has_an_account_type_a_manifest_block_and_its_conventions(cloud):
    accounts = get_args(get_args(Account)[0])
    assert (cloud,) in [get_args(account.model_fields["provider"].annotation) for account in accounts]
    assert isinstance(GroupSpec().options_for(cloud), BaseOptions)
    assert type(conventions_of(cloud)) is not CloudConventions


@pytest.mark.parametrize("kind", [kind for kind in DEFAULT_OWNERS.entries if kind.moves_as_one], ids=str)
def test_the_chart_lets_a_worker_read_each_kind_of_job_and_suspend_those_that_can_be(kind):
    rights = [right for role in load_roles("drover") if "worker" in role.holders for right in role.permissions()]
    verbs = {right["verb"] for right in rights if (right["group"], right["resource"]) == (kind.group, kind.plural)}
    assert verbs >= ({"get", "list", "patch"} if kind.suspend_field else {"get"})


def test_a_job_kind_that_stops_one_group_at_a_time_needs_only_one_entry():
    owners = OwnerTable([OwnerKind(title="ring", together_by="x/ring", part_label="x/arc", size_annotation="x/size")])

    def ready(name, arc):
        meta = {"name": name, "namespace": "ml", "uid": name, "labels": {"x/ring": "serve", "x/arc": arc}}
        status = {"conditions": [{"type": "Ready", "status": "True"}]}
        spec = {"containers": [], "nodeName": name}
        return decode_pod({"metadata": meta | {"annotations": {"x/size": "2"}}, "spec": spec, "status": status}, owners)

    pods = [ready("a", "0"), ready("b", "0"), ready("c", "1"), ready("d", "1"), ready("e", "2")]
    fleet = Fleet(pods, owners)
    assert sibling_readiness(fleet, job_of(fleet, pods[0])) == {"group 1": True, "group 2": False}
