"""A workflow that any release started, finished or half-way, carries on under this one."""

import asyncio
import json
from dataclasses import replace
from datetime import timedelta
from typing import Any

import pytest
from temporalio import workflow
from temporalio.api.common.v1 import Payload

from drover.model.autoscaling.payloads import CONSOLIDATE_FIRST
from drover.model.common import temporal_names
from drover.model.drain.results import DrainResult
from drover.temporal.converter import DATA_CONVERTER
from tests.upgrades.replaying import faults_in, faults_under
from tests.upgrades.saved import releases, runs_of, values
from tests.upgrades.surface import CARRIED, activity_types, definitions
from tests.upgrades.wholeness import lost
from workflows.drain.workflow import DrainNode

HASH_SEEDS = (0, 1)  # These add to this process's own seed, and those of the recorded workers.
LOCAL_ACTIVITY = "core_local_activity"  # the name that the SDK gives its marker
RECORD_AGAIN = "Add it to tests/upgrades/scenes.py, and record the coming release: see docs/project/compatibility.md."


def every_run():
    return [run for release in releases() for run in runs_of(release)]


def test_every_workflow_type_has_histories_that_are_finished_and_half_way():
    finished, half_way = ({run.type for run in every_run() if bool(run.ending) is ended} for ended in (True, False))
    assert sorted(definitions().keys() - (finished & half_way)) == [], RECORD_AGAIN


def activities_in(run):
    """Return the run's activity names. A local activity is not scheduled, but leaves a marker with its name."""
    scheduled = {event["activityType"]["name"] for event in run.attributes("activityTaskScheduled").values()}
    markers = [event for event in run.attributes("markerRecorded").values() if event["markerName"] == LOCAL_ACTIVITY]
    return scheduled | {data["activity_type"] for event in markers for data in values(event["details"]["data"])}


def test_every_activity_is_in_some_history():
    recorded = {name for run in every_run() for name in activities_in(run)}
    assert sorted(activity_types().keys() - recorded) == [], RECORD_AGAIN


def test_the_histories_have_each_way_of_ending_and_of_going_on():
    runs = every_run()
    assert {run.ending for run in runs} >= {"completed", "failed", "canceled", "continued_as_new"}
    assert {run.title for run in runs} >= {"in the queue", "moving pods", "waiting for repair", "undoing"}
    assert {run.type for run in runs if "continuedExecutionRunId" in run.start} == CARRIED.keys(), RECORD_AGAIN


async def test_every_history_replays_under_several_hash_seeds():
    found = await asyncio.gather(faults_in(every_run()), *(faults_under(seed, every_run()) for seed in HASH_SEEDS))
    assert [fault for faults in found for fault in faults] == []


async def test_a_decision_that_an_older_worker_began_without_consolidating_carries_on():
    older = next(run for run in runs_of(releases()[0]) if run.type == temporal_names.AUTOSCALE)
    events = json.loads(json.dumps(older.events))
    events[0]["workflowExecutionStartedEventAttributes"]["input"]["payloads"][0]["text"] = json.dumps(CONSOLIDATE_FIRST)
    assert await faults_in([replace(older, events=events)]) == []


def unread(run):
    """Yield what this release would lose from the run's payloads.

    A new worker runs a pending activity with the old worker's input.
    """
    activities = run.attributes("activityTaskScheduled")
    sent = [(activity["activityType"]["name"], 0, activity["input"]) for activity in activities.values()]
    for done in run.attributes("activityTaskCompleted").values():
        sent.append((activities[done["scheduledEventId"]]["activityType"]["name"], 1, done.get("result", {})))
    for name, side, payloads in sent:
        if name not in activity_types():
            yield f"{run}: there is no activity {name}"
        else:
            yield from (
                f"{run}: {name}: {problem}" for problem in _lost(values(payloads), activity_types()[name][side])
            )
    if "continuedExecutionRunId" in run.start:
        yield from (f"{run}: {problem}" for problem in _lost(values(run.start["input"])[-1:], CARRIED[run.type]))


def _lost(saved, kind):
    for value in filter(None, saved):
        payload = Payload(metadata={"encoding": b"json/plain"}, data=json.dumps(value).encode())
        try:
            yield from lost(value, DATA_CONVERTER.payload_converter.from_payload(payload, kind))
        except Exception as error:
            yield str(error.__cause__ or error)


def test_every_saved_argument_and_result_is_read_whole_by_the_activity_of_that_name():
    assert [fault for run in every_run() for fault in unread(run)] == []


# These tests show that the checks can fail.


def a_drain():
    return next(run for run in every_run() if run.title == "moving pods")


@workflow.defn(name=temporal_names.DRAIN_NODE, sandboxed=False)
class Changed(DrainNode):
    @staticmethod
    async def change():
        pass

    @workflow.run
    async def run(self, *arguments: Any) -> DrainResult:
        await Changed.change()
        return await super().run(*arguments)


async def nap():
    await workflow.sleep(timedelta(seconds=1))


async def patched_nap():
    if workflow.patched("nap"):
        await nap()


async def draw_a_key():
    workflow.uuid4()


@pytest.mark.parametrize(("change", "fault"), [(nap, "Nondeterminism"), (draw_a_key, "the keys"), (patched_nap, "")])
async def test_a_changed_workflow_fails_the_replay_unless_the_change_is_patched(monkeypatch, change, fault):
    monkeypatch.setattr(Changed, "change", change)
    found = await faults_in([a_drain()], [Changed])
    assert [fault in problem for problem in found] == ([True] if fault else []), found


@pytest.mark.parametrize(
    ("old", "new", "fault"),
    [
        ('"name": "move_pods"', '"name": "shift_pods"', "there is no activity shift_pods"),
        (r"\"takes_hold\"", r"\"keeps_hold\"", "keeps_hold is dropped"),
        (r"\"provider_id\"", r"\"machine\"", "NodeRef does not know `machine`"),
        (r"\"graceful\"", r"\"gentle\"", "Input should be"),
    ],
)
def test_a_step_that_this_release_could_not_take_up_is_found(old, new, fault):
    earlier = replace(a_drain(), events=json.loads(json.dumps(a_drain().events).replace(old, new)))
    assert any(fault in problem for problem in unread(earlier))
