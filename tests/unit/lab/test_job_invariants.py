"""Tests the checker's rules for multi-node jobs on synthetic histories."""

import pytest

from drover.model.common import marks
from tests.support.planted.history import annotated, expected_violations, operation_mark
from tests.support.planted.scenarios import job_move_history


@pytest.mark.parametrize("scene", [{}, {"room": False, "allow": ["no-room"]}, {"spare_pods": 2}])
def test_a_job_may_be_stopped_on_nodes_that_nobody_has_claimed(scene):
    assert job_move_history(**scene).broken() == []


@pytest.mark.parametrize(
    "scene", [{"claim": False}, {"room": False}, {"fence": False}, {"commit": False}, {"spare_pods": 1}], ids=str
)
def test_stopping_a_job_needs_a_claim_capacity_a_fence_a_record_and_a_pdb_that_allows_it(scene):
    assert job_move_history(**scene).broken() == ["I1"]


@pytest.mark.parametrize("fault", ["xid-79", None])
def test_a_job_needs_no_free_capacity_only_if_a_ranks_gpu_has_really_failed(fault):
    assert job_move_history(room=False, fault=fault, stricken=["work/rank-0"]).broken() == expected_violations(
        fault, "I1"
    )


def test_the_marks_of_a_job_move_are_in_use_while_its_drain_runs_or_a_node_that_it_left_is_held():
    history = job_move_history()
    history.edit("source", annotated({marks.CLAIM: None, marks.HOLDS: [operation_mark("recall")]}))
    of_move = [left for left in history.leftovers() if "job's move" in left.what or "peer" in left.what]
    assert [[run.run_id for run in left.excused_by] for left in of_move] == [["one", "recall"]] * 2
