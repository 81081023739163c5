from dataclasses import replace
from datetime import UTC, datetime

import pytest

from drover.model.common.durations import MAX_DURATION
from drover.model.common.errors import Code
from drover.model.drain.plan import Blocker
from drover.model.nodes.record import HISTORY_LENGTH, Entry, NodeRecord
from drover.plan.drain.actions import Wait, WaitLimit
from drover.plan.drain.timeouts import blockers_first_seen, expired_blocker, min_report_interval
from drover.plan.repair.stages import expected_gpus
from tests.support.fakes.fleet import GPU, drain_plan, node, workload_with_pods

EVENTS_A_ROUND = 6


def test_the_longest_drain_of_the_fullest_node_stays_within_temporals_limits():
    rounds = elapsed = 0
    while elapsed < MAX_DURATION.total_seconds():
        elapsed, rounds = elapsed + min_report_interval(rounds), rounds + 1
    name = "x" * 50
    pods = [item for number in range(250) for item in workload_with_pods("StatefulSet", f"{name}{number}", gpus=0)]
    size = sum(len(move.model_dump_json()) for move in drain_plan(node("a"), node("b"), node("c"), *pods).moves)

    assert rounds * EVENTS_A_ROUND < 10_240
    assert size < 2 * 2**20
    assert rounds * size < 50 * 2**20


def test_the_timer_of_a_problem_restarts_after_the_problem_clears():
    waits = [Wait.for_blocker(Blocker(code=Code.NO_ROOM, pod="p", cause="full"), WaitLimit.LIMITED)]
    since = blockers_first_seen(waits, blockers_first_seen(waits, {}, now=0), now=50)
    assert (
        expired_blocker(waits, since, 59, give_up_after=60),
        expired_blocker(waits, since, 60, give_up_after=60),
    ) == (
        None,
        waits[0].blocker,
    )
    assert (
        expired_blocker(
            waits, blockers_first_seen(waits, blockers_first_seen([], since, now=55), now=60), 61, give_up_after=60
        )
        is None
    )


def test_a_nodes_history_keeps_the_newest_entries_once_each():
    record = NodeRecord()
    for number in [*range(30), 29]:
        record.add_entry(Entry(key=str(number), at=datetime.now(UTC), action="paused", detail="x" * 9999))
    assert [entry.key for entry in record.history] == [str(number) for number in range(30 - HISTORY_LENGTH, 30)]
    assert len(record.model_dump_json()) < 12_000


@pytest.mark.parametrize(
    ("capacity", "expected"),
    [
        ({GPU: 7}, {GPU: 8}),
        ({GPU: 0}, {GPU: 8}),
        ({GPU: 32}, {GPU: 32}),
        ({GPU: 4, "nvidia.com/mig-1g.10gb": 28}, {GPU: 4, "nvidia.com/mig-1g.10gb": 28}),
    ],
    ids=["fell-off-the-bus", "no-driver", "time-sliced", "mig"],
)
def test_the_gpus_that_a_node_must_offer_again_are_computed(capacity, expected):
    assert expected_gpus(replace(node("n", labels={"nvidia.com/gpu.count": "8"}), capacity=capacity)) == expected
