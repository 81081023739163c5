"""Replays saved histories as a worker would."""

import asyncio
import gc
import json
import os
import pickle
import sys

from pydantic_core import to_jsonable_python
from temporalio.worker import Interceptor, Replayer, WorkflowInboundInterceptor, WorkflowOutboundInterceptor

from drover.temporal.converter import DATA_CONVERTER
from tests.upgrades.saved import ROOT, values
from workers.runbook_worker import INTERCEPTORS, WORKFLOW_RUNNER, WORKFLOWS

_KEYS = ("key", "attempt")  # An activity recognises its own earlier writes by these keys.


async def faults_in(runs, workflows=WORKFLOWS):
    """Replay the runs, and return the failures.

    Temporal compares only the order and names of activities, so this also compares their keys.
    """
    recorder = _KeyRecorder()
    replayer = Replayer(
        workflows=workflows,
        workflow_runner=WORKFLOW_RUNNER,
        data_converter=DATA_CONVERTER,
        interceptors=[*INTERCEPTORS, recorder],
        build_id="replay",
    )

    async def histories():
        for run in runs:
            recorder.keys.clear()
            yield run.history

    faults, remaining = [], iter(runs)
    async with replayer.workflow_replay_iterator(histories()) as results:
        async for result in results:
            run = next(remaining)
            if result.replay_failure:
                faults.append(f"{run}: {str(result.replay_failure)[:1000]}")
            elif lost := sorted(_keys_of(run) - recorder.keys):
                faults.append(f"{run}: its activities no longer have the keys {lost}")
    return faults


def _keys_of(run):
    activities = run.attributes("activityTaskScheduled").values()
    return {key for activity in activities for key in _keys_in(values(activity.get("input", {})))}


def _keys_in(value):
    for name, item in value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ():
        yield from [item] if name in _KEYS and isinstance(item, str) and item else _keys_in(item)


class _KeyRecorder(Interceptor):
    def __init__(self):
        self.keys = set()

    def workflow_interceptor_class(self, input):
        keys = self.keys

        class Outbound(WorkflowOutboundInterceptor):
            def start_activity(self, input):
                keys.update(_keys_in(to_jsonable_python(list(input.args))))
                return self.next.start_activity(input)

        class Inbound(WorkflowInboundInterceptor):
            def init(self, outbound):
                self.next.init(Outbound(outbound))

        return Inbound


async def faults_under(seed, runs):
    """Replay in another process, which a different hash seed requires.

    The runs are sent with their parsed histories.
    """
    sent, pipe = pickle.dumps([run for run in runs if run.history]), asyncio.subprocess.PIPE
    env = os.environ | {"PYTHONHASHSEED": str(seed)}
    process = await asyncio.create_subprocess_exec(
        sys.executable, "-m", __name__, cwd=ROOT, env=env, stdin=pipe, stdout=pipe, stderr=pipe
    )
    output, logged = await process.communicate(sent)
    assert process.returncode == 0, logged.decode()[-3000:]
    return [f"With the hash seed {seed}, {fault}" for fault in json.loads(output.splitlines()[-1])]


if __name__ == "__main__":
    gc.disable()
    # The result is the last line, after whatever the SDK logs.
    print(json.dumps(asyncio.run(faults_in(pickle.load(sys.stdin.buffer)))))
