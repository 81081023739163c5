"""Runs the product's workflows on a task queue of the test's own, and answers their activities from fakes.

A fake is registered under its activity's name. It is one of these:

- plain JSON, which the activity's real result type must accept;
- an error from `refusal()`, which the activity raises;
- a `Pause`, which keeps the activity running until the test resumes it or the workflow cancels it;
- a function of the activity's input, which returns any of these.
"""

import asyncio
import inspect
import uuid
from collections import defaultdict, deque
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import cache

import pytest
from pydantic import TypeAdapter
from temporalio import activity, workflow
from temporalio.client import WorkflowFailureError, WorkflowUpdateFailedError
from temporalio.exceptions import ApplicationError, CancelledError
from temporalio.service import RPCError
from temporalio.worker import Interceptor, Worker, WorkflowInboundInterceptor, WorkflowOutboundInterceptor

from drover.model.common.errors import Code, DroverError
from workers.runbook_worker import ACTIVITY_CLASSES, INTERCEPTORS, WORKFLOW_RUNNER, WORKFLOWS, activities_of
from workers.workflow_cache import evict_cached_workflows

DEFAULT = object()  # stands for the fake that the test's module gives the activity
_WAIT_SECONDS = 30
_POLL = timedelta(milliseconds=30)


def refusal(code, cause="The fake refuses.", **details):
    return DroverError(Code(code), cause, "", details, transient=False)


def from_now(**duration):
    return datetime.now(UTC) + timedelta(**duration)


class Pause:
    """Keeps an activity running. After `resume()`, the activity answers with `then`."""

    def __init__(self, then=DEFAULT):
        self.then = then
        self._resumed = asyncio.Event()

    def resume(self):
        self._resumed.set()

    async def wait(self):
        """Heartbeat until resumed, because Temporal delivers a cancellation only in its answer to a heartbeat."""
        while not self._resumed.is_set():
            await asyncio.sleep(_POLL.total_seconds())
            activity.heartbeat()


async def wait_forever(_):
    """Fake an activity that its workflow abandons. Unlike a `Pause`, this sends Temporal no heartbeats."""
    await asyncio.Event().wait()


@dataclass(frozen=True)
class Call:
    name: str
    input: object
    info: activity.Info


class _CancelAtChildStart(Interceptor):
    """Cancels a parent during the workflow task that starts its child, so before Temporal confirms the start."""

    def __init__(self, client):
        self.child_type = None
        self._client, self._loop = client, asyncio.get_running_loop()

    def workflow_interceptor_class(self, input):
        owner = self

        class Outbound(WorkflowOutboundInterceptor):
            async def start_child_workflow(self, input):
                if input.workflow == owner.child_type:
                    owner.child_type = None
                    cancel = owner._client.get_workflow_handle(workflow.info().workflow_id).cancel()
                    asyncio.run_coroutine_threadsafe(cancel, owner._loop).result()
                return await self.next.start_child_workflow(input)

        class Inbound(WorkflowInboundInterceptor):
            def init(self, outbound):
                self.next.init(Outbound(outbound))

        return Inbound


class Runbooks:
    def __init__(self, client, fakes):
        self.client = client
        self.task_queue = f"test-{uuid.uuid4().hex[:8]}"
        self.fakes = dict(fakes)
        self.calls = []
        self._next_answers = defaultdict(deque)
        self._started = []
        self._canceller = _CancelAtChildStart(client)
        self._broken = asyncio.get_running_loop().create_future()

    @classmethod
    @asynccontextmanager
    async def running(cls, client, fakes):
        runbooks = cls(client, fakes)
        worker = Worker(
            client,
            task_queue=runbooks.task_queue,
            build_id="tests",
            workflows=WORKFLOWS,
            activities=[runbooks._activity(name) for name in _activity_types()],
            workflow_runner=WORKFLOW_RUNNER,
            interceptors=[*INTERCEPTORS, runbooks._canceller],
            workflow_failure_exception_types=[Exception],  # a bug in a workflow fails its test at once
            max_heartbeat_throttle_interval=_POLL,
            default_heartbeat_throttle_interval=_POLL,
            max_concurrent_workflow_task_polls=2,
            max_concurrent_activity_task_polls=1,
        )
        async with worker:
            yield runbooks
            await runbooks._terminate_all()
        await evict_cached_workflows(worker)
        runbooks._fail_if_broken()

    def answer(self, name, *answers):
        """Give the next calls of an activity these answers, in order. Later calls get its usual fake."""
        self._next_answers[name].extend(answers)

    def pause(self, name, then=DEFAULT):
        self.answer(name, pause := Pause(then))
        return pause

    def cancel_parent_at_start_of(self, child_type):
        self._canceller.child_type = child_type

    async def start(self, workflow_type, *arguments):
        workflow_id = f"{self.task_queue}-{len(self._started)}"
        self._started.append(workflow_id)
        await self.client.start_workflow(
            workflow_type, args=arguments, id=workflow_id, task_queue=self.task_queue, request_eager_start=True
        )
        return self.operation(workflow_id)

    def operation(self, workflow_id):
        return Operation(self, self.client.get_workflow_handle(workflow_id))

    async def child(self, workflow_type):
        """Wait until a workflow of this type has run an activity, and return the first such workflow."""

        def ids():
            return [call.info.workflow_id for call in self.calls if call.info.workflow_type == workflow_type]

        return self.operation((await self.until(ids, f"a {workflow_type} workflow"))[0])

    async def result(self, workflow_type, *arguments):
        return await (await self.start(workflow_type, *arguments)).result()

    async def failure(self, workflow_type, *arguments):
        return await (await self.start(workflow_type, *arguments)).failure()

    def names(self, workflow_type=None):
        """Return the activities that have started, in order: all of them, or those of one workflow type."""
        return [call.name for call in self.calls if workflow_type in (None, call.info.workflow_type)]

    def inputs(self, name):
        return [call.input for call in self.calls if call.name == name]

    def input(self, name):
        [only] = self.inputs(name)
        return only

    async def until_called(self, name, times=1):
        await self.until(lambda: len(self.inputs(name)) >= times, f"call {times} of {name}")
        return self.inputs(name)[times - 1]

    async def until(self, condition, what):
        async def poll():
            while not (found := await _resolved(condition())):  # noqa: ASYNC110
                await asyncio.sleep(0.01)
            return found

        return await self.wait_for(poll(), what)

    async def wait_for(self, awaitable, what):
        """Wait for something, but fail as soon as a fake is missing or broken."""
        task = asyncio.ensure_future(awaitable)
        try:
            await asyncio.wait([task, self._broken], timeout=_WAIT_SECONDS, return_when=asyncio.FIRST_COMPLETED)
            self._fail_if_broken()
            if not task.done():
                pytest.fail(f"Timed out waiting for {what}. The activities were {self.names()}.")
            return task.result()
        finally:
            task.cancel()

    def _fail_if_broken(self):
        if self._broken.done():
            raise AssertionError(f"A fake failed. The activities were {self.names()}.") from self._broken.result()

    def _activity(self, name):
        async def fake(argument):
            self.calls.append(Call(name, argument, activity.info()))
            try:
                return _as_result(name, await self._answer_call(name, argument))
            except (DroverError, ApplicationError):
                raise
            except Exception as error:
                if not self._broken.done():
                    self._broken.set_result(error)
                raise ApplicationError(str(error), non_retryable=True) from error

        fake.__annotations__ = dict(zip(("argument", "return"), _activity_types()[name], strict=True))
        return activity.defn(name=name)(fake)

    async def _answer_call(self, name, argument):
        answer = self._next_answers[name].popleft() if self._next_answers[name] else DEFAULT
        while True:
            if answer is DEFAULT:
                assert name in self.fakes, f"The test did not expect the activity {name}."
                answer = self.fakes[name]
            elif isinstance(answer, Pause):
                await answer.wait()
                answer = answer.then
            elif isinstance(answer, Exception):
                raise answer
            elif callable(answer):
                answer = await _resolved(answer(argument))
            else:
                return answer

    async def _terminate_all(self):
        """Terminate the workflows, because the server may be a lab's, whose own tests expect none to be running."""
        for workflow_id in {*self._started, *(call.info.workflow_id for call in self.calls)}:
            with suppress(RPCError):  # it has ended
                await self.client.get_workflow_handle(workflow_id).terminate()


class Operation:
    """One workflow, as any Temporal client sees it: everything that goes in or comes out is plain JSON."""

    def __init__(self, runbooks, handle):
        self._runbooks = runbooks
        self.handle = handle

    async def result(self):
        return await self._runbooks.wait_for(self.handle.result(), "the workflow to end")

    async def failure(self):
        """Wait for the workflow to fail, and return the error's JSON."""
        with pytest.raises(WorkflowFailureError) as failed:
            await self.result()
        return _error_json(failed.value)

    async def cancel(self):
        """Cancel the workflow, and wait until it has ended as cancelled."""
        await self.handle.cancel()
        await self.until_cancelled()

    async def until_cancelled(self):
        with pytest.raises(WorkflowFailureError) as failed:
            await self.result()
        assert isinstance(failed.value.cause, CancelledError), failed.value.cause

    async def signal(self, name, *arguments):
        await self.handle.signal(name, args=arguments)

    async def update(self, name, *arguments):
        return await self._runbooks.wait_for(self.handle.execute_update(name, args=arguments), f"the update {name}")

    async def refused_update(self, name, *arguments):
        with pytest.raises(WorkflowUpdateFailedError) as failed:
            await self.update(name, *arguments)
        return _error_json(failed.value)

    async def status(self):
        return await self._runbooks.wait_for(self.handle.query("status"), "the status")

    async def until_status(self, condition):
        async def matching():
            return status if condition(status := await self.status()) else None

        return await self._runbooks.until(matching, "a matching status")

    async def until_asks_for_approval(self, times=1):
        await self._runbooks.until_called("tell", times)
        return await self.until_status(lambda status: status["to_approve"])

    async def memo(self):
        return await (await self.handle.describe()).memo()

    def runs(self):
        """Count the runs that have run an activity. Each continue-as-new begins a run."""
        calls = self._runbooks.calls
        return len({call.info.workflow_run_id for call in calls if call.info.workflow_id == self.handle.id})

    async def children_started(self):
        events = (await self.handle.fetch_history()).events
        return sum(event.HasField("start_child_workflow_execution_initiated_event_attributes") for event in events)

    async def lengthen_history(self):
        """Take the history past 4 MiB, the size at which Temporal suggests continuing as new."""
        for _ in range(3):
            await self.signal("look-again", "x" * 1_450_000)
        await self.status()
        await self.signal("look-again")  # a workflow task is told the size that the history had before its own events


@cache
def _activity_types():
    """Return the types of each activity's input and result, by name."""
    methods = (method for group in ACTIVITY_CLASSES for method in activities_of(group))
    definitions = map(activity._Definition.must_from_callable, methods)
    return {found.name: (found.arg_types[-1], found.ret_type) for found in definitions}


_adapter = cache(TypeAdapter)


def _as_result(name, answer):
    result_type = _activity_types()[name][1]
    if isinstance(answer, dict):
        assert set(answer) <= set(result_type.model_fields), f"The result of {name} lacks one of {list(answer)}."
    return _adapter(result_type).validate_python(answer)


def _error_json(failure):
    assert isinstance(failure.cause, ApplicationError), failure.cause
    assert failure.cause.details, f"{failure.cause}\n{failure.cause.failure.stack_trace}"
    assert not failure.cause.failure.stack_trace, "Temporal's UI would show a traceback for a refusal"
    return failure.cause.details[0]


async def _resolved(value):
    return await value if inspect.isawaitable(value) else value
