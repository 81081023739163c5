import json
import os
from math import inf
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.replay.report import describe_replay
from benchmarks.replay.scenario import ReplayScenario, lab_fault_for
from benchmarks.replay.trace import fault_events, read_trace
from drover.model.budgets.rules import BudgetRules
from drover.model.common.errors import DroverError
from tests.support.fakes.traces import CABLE, FAN, GPU, UNKNOWN, event, events_of, write_trace

REAL = Path(os.environ.get("SHARED_DATA") or Path(__file__).parents[3] / "../shared/data") / "fault-trace.json"
SCENE = ReplayScenario(400, BudgetRules(max_disrupted="3%", max_out_of_service="10%"))
SMALL = events_of(("a", 1, 9, GPU), ("a", 2, 3, FAN), ("b", 4, 4, CABLE), ("a", 9.5, 10, UNKNOWN))


def spans(faults):
    return [(fault.node, fault.start, fault.end) for fault in faults]


def test_a_fault_end_is_paired_with_the_start_of_the_same_node_and_type(tmp_path):
    faults = read_trace(write_trace(tmp_path, SMALL))
    assert spans(faults) == [("a", 1, 9), ("a", 2, 3), ("b", 4, 4), ("a", 9.5, 10)]
    assert [fault.after for fault in faults] == [inf, -1, inf, 0.5]
    assert [*map(lab_fault_for, faults)] == ["xid-48", "memory-error", "infiniband-down", "disk-read-only"]


def test_a_trace_may_be_in_any_order_and_a_fault_may_never_end(tmp_path):
    assert spans(read_trace(write_trace(tmp_path, SMALL[::-1]))) == spans(read_trace(write_trace(tmp_path, SMALL)))
    assert spans(read_trace(write_trace(tmp_path, [event("c", 0, "start"), *SMALL])))[0] == ("c", 0, 10)


@pytest.mark.parametrize(
    "save",
    [
        lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
        lambda text: text.encode("utf-16"),
        lambda text: "Link\N{NO-BREAK SPACE}down".join(text.rsplit("Link down", 1)).encode(),
        lambda text: json.dumps(json.loads(text), indent="\t").encode(),
        lambda text: json.dumps(json.loads(text), separators=(",", ":")).encode(),
        lambda text: text.replace("node_id", "Node ID").replace("fault_end", "FAULT_END").encode(),
        lambda text: text.replace('"event_time": 9,', '"rack": 7, "event_time": 9.000e0,').encode(),
    ],
)
def test_a_trace_reads_the_same_however_it_was_saved(tmp_path, save):
    path = write_trace(tmp_path, SMALL)
    clean = read_trace(path)
    path.write_bytes(save(path.read_text()))
    assert read_trace(path) == clean


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ([], "is not one JSON array"),
        ({"events": SMALL}, "is not one JSON array"),
        ([SMALL[0], 7], "line 12: an event is a JSON object"),
        ([event("a", 2, "end")], "line 2: a fault of node a ends on day 2, but none of its type has started"),
        ([event("a", 1, "start"), event("a", 2, "end", FAN)], "line 12: a fault of node a ends"),
        ([event("a", 1, "begin")], "line 5: `event_type`"),
        ([event("", 1, "start")], "line 3: `node_id`"),
        *(([event("a", day, "start")], "line 4: `event_time`") for day in (-1, "Monday", True, inf, 1.7e9)),
        ([{"node_id": "a"}], "`event_time` is missing"),
        ([event("a", 1, "start", "GPU")], "`fault_type`"),
        (["x" * 2**22], "larger than 4 MiB"),
    ],
)
def test_a_bad_trace_is_refused_with_its_line(tmp_path, content, words):
    with pytest.raises(DroverError, match=words) as refusal:
        read_trace(write_trace(tmp_path, content))
    assert refusal.value.code == "BadInput"


@given(
    st.lists(
        st.tuples(st.sampled_from("ab"), st.integers(0, 5), st.integers(0, 3), st.sampled_from([GPU, FAN])), min_size=1
    )
)
def test_the_faults_reproduce_the_events_in_the_order_of_the_file(tmp_path, made_up):
    events = events_of(*((node, start, start + days, kind) for node, start, days, kind in made_up))
    played = [
        (fault.node, fault.start if starts else fault.end, starts, fault.type.class_)
        for fault, starts in fault_events(read_trace(write_trace(tmp_path, events)))
    ]
    assert played == [
        (
            raw_event["node_id"],
            raw_event["event_time"],
            raw_event["event_type"] == "fault_start",
            raw_event["fault_type"]["Class"],
        )
        for raw_event in events
    ]


def test_the_work_leaves_just_the_spare_nodes_free_and_the_trace_must_fit(tmp_path):
    for nodes in range(12, 500, 7):
        scene = ReplayScenario(nodes, SCENE.budget)
        wanted = (
            workload["spec"].get("replicas") or workload["spec"].get("parallelism", 0) for workload in scene.work()
        )
        assert sum(wanted) == nodes - scene.spare
    with pytest.raises(DroverError, match="no capacity for work"):
        ReplayScenario(5, SCENE.budget)
    with pytest.raises(DroverError, match="names 13 nodes, and the fleet has 12"):
        ReplayScenario(12, SCENE.budget).cast(
            read_trace(write_trace(tmp_path, [event(f"n{index}", 1, "start") for index in range(13)]))
        )


@pytest.mark.skipif(not REAL.exists(), reason="The real trace is not in SHARED_DATA")
def test_every_fault_of_the_real_trace_is_read():
    summary = describe_replay(SCENE.cast(read_trace(REAL)), SCENE)[0]
    assert summary.startswith("584 faults on 231 of 400 nodes")
    assert summary.endswith("14 of no length, 2 on a node already down, 130 within a day of the node's last.")
