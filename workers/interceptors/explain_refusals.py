"""Gives each step's refusal its real cause, where that is a lost Temporal namespace or a deleted part of Drover."""

from typing import Any

from temporalio.worker import ActivityInboundInterceptor, ExecuteActivityInput, Interceptor

from activities.common.context import Tools
from activities.recovery.explain_refusals import with_real_cause
from drover.model.common.errors import DroverError


class CauseNaming(Interceptor):
    def __init__(self, tools: Tools) -> None:
        self._tools = tools

    def intercept_activity(self, next: ActivityInboundInterceptor) -> ActivityInboundInterceptor:
        return _Step(next, self._tools)


class _Step(ActivityInboundInterceptor):
    def __init__(self, next: ActivityInboundInterceptor, tools: Tools) -> None:
        super().__init__(next)
        self._tools = tools

    async def execute_activity(self, input: ExecuteActivityInput) -> Any:
        try:
            return await self.next.execute_activity(input)
        except DroverError as error:
            raise await with_real_cause(self._tools, error) from None
