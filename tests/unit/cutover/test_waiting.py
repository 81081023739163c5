"""Tests when the wait for a pod's requests ends, and what the cutover then reports."""

from dataclasses import replace
from importlib.resources import files
from itertools import count

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from drover.model.cluster.objects import Service
from drover.model.common import marks
from drover.model.cutover.results import CUTOVER_LEASE_SECONDS
from drover.model.drain.pod_marks import CutoverMark
from drover.model.drain.pod_preferences import parse_preferences
from drover.model.settings.drain import MoveSettings
from drover.plan.cutover.request_wait import CutoverLimits, RequestSample, evaluate_cutover
from tests.support.fakes.fleet import OPERATION, pod

MARK = CutoverMark(operation=OPERATION, uid="p", since=0, renewed=0, ready_since=0, unlisted_at=0.1)
LIMITS = CutoverLimits(delay=2, timeout=300, wait=30)


def ending(read, mark=MARK, limits=LIMITS, probes=()):
    """Return the result of polling the pod twice a second. `read` gives the readings at a given time."""
    readings = []
    for half in count(1):
        readings.append(RequestSample(at=half / 2, **read(half / 2)))
        if result := evaluate_cutover("ns/p", mark, readings[-100:], limits, probes):
            return result
    return None


@pytest.mark.parametrize(
    ("read", "seconds", "outcome", "evidence", "running"),
    [
        (lambda at: {"connections": 0}, 2.5, "finished", "connections", 0),
        (lambda at: {"connections": int(at < 100)}, 100, "finished", "connections", 0),
        (lambda at: {"requests": int(at < 20)}, 25, "finished", "metric", 0),
        (lambda at: {"requests": int(at < 20 and not 10 < at < 14)}, 25, "finished", "metric", 0),
        (lambda at: {"requests": int(at < 20), "connections": 0}, 20, "finished", "connections", 0),
        (lambda at: {"requests": int(at < 20), "connections": 2}, 30, "finished", "metric", 0),
        (lambda at: {"connections": 4}, 302.5, "cut", "connections", 4),
        (lambda at: {"requests": 3, "connections": 9}, 302.5, "cut", "metric", 3),
        (lambda at: {}, 32.5, "not-observed", None, None),
        (lambda at: {} if 28 < at < 36 else {"connections": int(at < 50)}, 50, "finished", "connections", 0),
        (lambda at: {"connections": 1} if at < 40 else {}, 54.5, "not-observed", None, None),
    ],
)
def test_the_wait_ends_when_no_requests_remain_or_at_its_timeout(read, seconds, outcome, evidence, running):
    result = ending(read)
    assert (result.seconds, result.outcome, result.evidence, result.running) == (seconds, outcome, evidence, running)


def test_the_wait_goes_on_while_a_slow_load_balancer_opens_new_connections():
    assert ending(lambda at: {"connections": 0, "accepted": int(min(at, 45) * 20)}, probes=[10]).seconds == 46.5


def test_a_new_workers_first_failed_readings_do_not_end_a_wait_on_evidence():
    mark = MARK.model_copy(update={"had_evidence": True})
    assert evaluate_cutover("ns/p", mark, [RequestSample(at=40), RequestSample(at=54)], LIMITS, ()) is None
    assert (
        "stopped coming"
        in evaluate_cutover("ns/p", mark, [RequestSample(at=40), RequestSample(at=55)], LIMITS, ()).note
    )


def test_probes_are_not_taken_for_traffic():
    assert ending(lambda at: {"connections": 0, "accepted": int(at) * 2}, probes=[1]).seconds == 2.5


def test_an_idle_pod_that_still_receives_traffic_is_not_reported_as_finished():
    result = ending(lambda at: {"connections": 0}, MARK.model_copy(update={"unlisted_at": None}))
    assert (result.seconds, result.outcome, result.running) == (362, "not-observed", None)


def test_routing_gets_its_delay_again_after_the_kubelet_has_put_the_pod_back():
    result = ending(lambda at: {"connections": 0}, MARK.model_copy(update={"made_ready_at": 10}))
    assert (result.seconds, "it was made Ready again" in result.note) == (12, True)


def test_the_deadline_of_a_cloud_notice_overrides_the_wait():
    result = ending(lambda at: {"requests": 7}, limits=replace(LIMITS, due=12))
    assert result.seconds == 12
    assert result.description == "cut at the limit, with 7 running requests: the cloud's deadline came first"


FIGURE = st.none() | st.integers(0, 3)


@settings(derandomize=True, max_examples=200, deadline=None)
@given(st.lists(st.tuples(FIGURE, FIGURE), min_size=1, max_size=12), st.integers(1, 30))
def test_every_wait_ends_and_reports_only_the_last_reading(figures, due):
    def read(at):
        return dict(zip(("requests", "connections"), figures[int(at * 2) % len(figures)], strict=True))

    result = ending(read, limits=CutoverLimits(delay=2, timeout=15, wait=5, due=due))

    last = read(result.seconds)
    assert result.seconds <= min(due, 17.5)
    assert result.running in (None, *last.values())
    assert (result.outcome == "finished") == (result.running == 0)
    assert result.outcome != "finished" or (result.seconds > 2 and not last["requests"])


def test_the_admission_policy_uses_the_workers_names_and_lease():
    policy = (files("drover.kube") / "cutover-policy.yaml").read_text()
    for words in (f'"{marks.OUT_OF_TRAFFIC}"', f'== "{marks.FIELD_MANAGER}"', f'duration("{CUTOVER_LEASE_SECONDS}s")'):
        assert words in policy
    assert {item["metadata"]["name"] for item in yaml.safe_load_all(policy)} == {marks.CUTOVER_POLICY}


def limits_of(annotations=(), service=(), grace=45, gates=False, **fields):
    served = pod("p", grace=grace, has_readiness_gates=gates, preferences=parse_preferences(dict(annotations), []))
    behind = Service(name="s", uid="s", selector={}, **dict(service))
    limits = CutoverLimits.for_pod(served, [behind], MoveSettings(**fields))
    return limits.delay, limits.timeout, limits.wait


def test_annotations_override_settings_and_settings_override_defaults():
    assert limits_of() == (2, 300, 45)
    assert limits_of(service={"load_balanced": True}) == limits_of(gates=True) == (60, 300, 45)
    assert limits_of(service={"headless": True}) == (30, 300, 45)
    assert limits_of(cutover_timeout="10m") == (2, 600, 600)
    assert limits_of(cutover_timeout="10m", cutover_wait="5s", routing_delay="0s") == (0, 600, 5)
    assert limits_of({marks.CUTOVER_TIMEOUT: "1m"}, cutover_timeout="10m", cutover_wait="5s") == (2, 60, 60)
    assert limits_of({marks.CUTOVER_WAIT: "0", marks.CUTOVER_DELAY: " 9s "}, gates=True) == (9, 300, 0)
    assert limits_of({marks.CUTOVER_TIMEOUT: "30d"}) == (2, 6 * 3600, 6 * 3600)


@pytest.mark.parametrize(
    ("key", "value", "words"),
    [
        (marks.CUTOVER_TIMEOUT, "30", "not a duration"),
        (marks.CUTOVER_METRIC, "", "not the names of 1 to 10 metrics"),
        (marks.CUTOVER_METRIC, 'running{model="a"}', "not the names of 1 to 10 metrics"),
        (marks.CUTOVER_METRIC_PORT, "9", "not a port that a container declares"),
        (marks.CUTOVER_METRIC_PATH, "//elsewhere/metrics", "not a path such as /metrics"),
        ("gpu-drover.io/cutover-timout", "1m", f"Did you mean {marks.CUTOVER_TIMEOUT}"),
    ],
)
def test_an_annotation_that_cannot_be_read_is_named(key, value, words):
    assert words in parse_preferences({key: value}, [("http", 8000)]).parse_error
