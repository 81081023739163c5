"""Counts each operation once, in the worker that ends it: not on a replay, and not when it continues as new."""

import asyncio
from collections import deque
from datetime import datetime
from typing import Any, NoReturn

from temporalio import worker, workflow
from temporalio.exceptions import FailureError

from drover.metrics.operations import count_crash, count_notification, count_operation
from drover.model.common.errors import Code
from drover.model.common.temporal_names import DRY_RUN_MEMO, INTERNAL_WORKFLOWS, NOTIFY
from drover.temporal.failures import from_failure

_BEGAN = "drover-began"  # This header carries the first run's start time across continue-as-new.
# Temporal repeats a run's last task if a signal arrived during it, and that does not count as a replay.
_counted: deque[str] = deque(maxlen=1000)


class OperationMetricsInterceptor(worker.Interceptor):
    def workflow_interceptor_class(self, input: worker.WorkflowInterceptorClassInput) -> "type[_Counting]":
        return _Counting


class _Counting(worker.WorkflowInboundInterceptor):
    def init(self, outbound: worker.WorkflowOutboundInterceptor) -> None:
        self.next.init(_Continuing(outbound))

    async def execute_workflow(self, input: worker.ExecuteWorkflowInput) -> Any:
        try:
            result = await self.next.execute_workflow(input)
        except asyncio.CancelledError:
            _count(Code.CANCELLED)
            raise
        except FailureError as failure:
            _count(from_failure(failure).code)
            raise
        except Exception:
            count_crash()
            raise
        _count(None)
        return result


class _Continuing(worker.WorkflowOutboundInterceptor):
    def continue_as_new(self, input: worker.ContinueAsNewInput) -> NoReturn:
        input.headers = {**input.headers, _BEGAN: workflow.payload_converter().to_payload(_began().isoformat())}
        self.next.continue_as_new(input)


def _began() -> datetime:
    info = workflow.info()
    if info.continued_run_id and _BEGAN in info.headers:
        return datetime.fromisoformat(workflow.payload_converter().from_payload(info.headers[_BEGAN], str))
    return info.workflow_start_time


def _count(code: Code | None) -> None:
    info = workflow.info()
    if workflow.unsafe.is_replaying() or info.run_id in _counted:  # An eviction from the cache is a replay too.
        return
    _counted.append(info.run_id)
    if info.workflow_type == NOTIFY:
        count_notification(code)
    elif info.workflow_type not in INTERNAL_WORKFLOWS and not workflow.memo_value(DRY_RUN_MEMO, False):
        count_operation(info.workflow_type, code, (workflow.now() - _began()).total_seconds())
