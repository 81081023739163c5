"""Makes an activity's error name its real cause, if that is a lost Temporal namespace or a deleted part of Drover."""

from typing import Any

from temporalio.worker import ActivityInboundInterceptor, ExecuteActivityInput, Interceptor

from activities.common.dependencies import Dependencies
from activities.recovery.explain_refusals import explain_refusal
from drover.model.common.errors import DroverError


class ExplainRefusalInterceptor(Interceptor):
    def __init__(self, deps: Dependencies) -> None:
        self._deps = deps

    def intercept_activity(self, next: ActivityInboundInterceptor) -> ActivityInboundInterceptor:
        return _Inbound(next, self._deps)


class _Inbound(ActivityInboundInterceptor):
    def __init__(self, next: ActivityInboundInterceptor, deps: Dependencies) -> None:
        super().__init__(next)
        self._deps = deps

    async def execute_activity(self, input: ExecuteActivityInput) -> Any:
        try:
            return await self.next.execute_activity(input)
        except DroverError as error:
            raise await explain_refusal(self._deps, error) from None
