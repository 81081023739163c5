"""Tests that a thousand concurrent operations neither overload a worker nor make it appear dead."""

import asyncio
import time
from dataclasses import replace
from types import SimpleNamespace

import pytest

from activities.common import lookup as finding
from drover.control import polling
from drover.kube.cache import ClusterCache
from drover.kube.kinds import PODS
from drover.lab.manifests import workloads
from drover.model.cluster.fleet import Fleet
from drover.model.common import marks
from drover.model.common.errors import Code, DroverError
from drover.model.common.status import Status
from tests.support.fakes.fleet import group, member
from workers.activity_slots import ActivitySlotSupplier


def _running(intake, steps, step="examine"):
    permits = [intake.try_reserve_slot(None) for _ in range(steps)]
    for permit in permits:
        intake.mark_slot_used(SimpleNamespace(permit=permit, slot_info=SimpleNamespace(activity_type=step)))
    return permits


def test_a_worker_takes_no_activity_while_its_new_ones_wait_for_the_api_server(monkeypatch):
    intake = ActivitySlotSupplier(kube := SimpleNamespace(requests_in_flight=0))
    first, *_ = _running(intake, 8)
    assert intake.try_reserve_slot(None)
    kube.requests_in_flight = 64
    assert not intake.try_reserve_slot(None)

    intake.release_slot(SimpleNamespace(permit=first))
    _running(intake, 1)
    assert not intake.try_reserve_slot(None)

    later = time.monotonic() + 6
    monkeypatch.setattr(time, "monotonic", lambda: later)
    assert intake.try_reserve_slot(None)


def test_a_burst_of_new_drains_briefly_throttles_activities_even_if_the_api_server_keeps_up(monkeypatch):
    intake = ActivitySlotSupplier(SimpleNamespace(requests_in_flight=0))
    _running(intake, 100)
    first, *_ = _running(intake, 24, "move_pods")
    assert not intake.try_reserve_slot(None)

    intake.release_slot(SimpleNamespace(permit=first))
    assert intake.try_reserve_slot(None)

    _running(intake, 1, "admit_drain")
    assert not intake.try_reserve_slot(None)
    later = time.monotonic() + 2
    monkeypatch.setattr(time, "monotonic", lambda: later)
    assert intake.try_reserve_slot(None)


async def test_pods_are_listed_until_the_watch_reports_the_end_of_one_that_was_evicted_later():
    def item(version):
        made = workloads.pod("p", pod_spec={"nodeName": "n"})
        return made | {"metadata": {"name": "p", "namespace": "d", "uid": "u", "resourceVersion": version}}

    async def items(*_, **__):
        lists.append(1)
        return [item("1")]

    lists, cache = [], ClusterCache(SimpleNamespace(items=items))
    cache.record_evicted(cache.update_from(PODS, item("1")), asked_at=10)
    await cache.refresh_pods_on("n", as_of=9)
    assert len(lists) == 1

    cache._mirrors[PODS].on_change(item("2"), deleted=True)
    await cache.refresh_pods_on("n", as_of=9)
    assert (len(lists), cache.fleet.pods_to_drain("n")) == (1, [])
    await cache.refresh_pods_on("n", as_of=11)
    await cache.refresh_pods_on("n")
    assert len(lists) == 3


async def test_a_list_that_may_lag_adds_pods_and_forgets_none():
    def item(name):
        made = workloads.pod(name, pod_spec={"nodeName": "n"})
        return made | {"metadata": {"name": name, "namespace": "d", "uid": name, "resourceVersion": "1"}}

    async def items(*_, **__):
        return [item("listed")]

    cache = ClusterCache(SimpleNamespace(items=items))
    cache.update_from(PODS, item("newer"))

    await cache.refresh_pods_from_watch_cache("n", as_of=9)

    assert sorted(pod.name for pod in cache.fleet.pods_to_drain("n")) == ["listed", "newer"]


def test_a_groups_members_follow_labels_and_selectors():
    def names(of):
        return [node.name for node in fleet.nodes_in_group(of)]

    fleet = Fleet([group("g"), member("a"), other := member("b", of="h", labels={"rack": "1"})])
    assert (names("g"), names("")) == (["a"], ["b"])
    fleet.groups.put(group("h", node_selector={"rack": "1"}))
    assert (names("h"), names("")) == (["b"], [])
    fleet.nodes.put(replace(other, labels={marks.GROUP: "g"}))
    fleet.nodes.remove("a")
    assert (names("g"), names("h")) == (["b"], [])


@pytest.mark.parametrize("others_are_served", [True, False])
async def test_a_slow_lookup_fails_only_if_the_server_answers_nobody(monkeypatch, others_are_served):
    monkeypatch.setattr(finding, "_FAIL_FAST_SECONDS", 0.01)

    class Client:
        last_success_at = property(lambda _: time.monotonic() * others_are_served)

        def unreachable_error(self, why):
            return DroverError(Code.CLUSTER_UNREACHABLE, why)

    def read():
        return asyncio.sleep(0.1 if others_are_served else 60, "found")

    lookup = finding.read_or_fail_fast(SimpleNamespace(cache=SimpleNamespace(client=Client())), read)
    if others_are_served:
        assert await lookup == "found"
    else:
        with pytest.raises(DroverError, match="no answer"):
            await lookup


async def test_a_run_that_does_not_answer_is_waited_for_while_workers_answer_for_others(monkeypatch):
    async def no_new_polls(_):
        return {1}

    async def status():
        session.last_response_at += 1
        return Status(summary="at last") if session.last_response_at > 3 else None

    monkeypatch.setattr(polling, "latest_polls", no_new_polls)
    monkeypatch.setattr(polling, "QUERY_TIMEOUT", polling.QUERY_TIMEOUT * 0)
    session, said = SimpleNamespace(last_response_at=0), []
    run = SimpleNamespace(id="drain-a", session=session, status=status)

    assert (await polling._wait_for_worker(run, said.append, None, 0)).summary == "at last"
    assert said[-1].waiting_for == ["The workers are busy."]
