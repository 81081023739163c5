"""Queues signals and updates until a workflow's main loop can handle them."""

from collections import deque
from dataclasses import dataclass
from typing import Generic, TypeVar

from temporalio import workflow

from drover.model.common.errors import DroverError
from drover.model.common.results import NodeResult
from drover.temporal.failures import as_failure

Content = TypeVar("Content")


@dataclass
class QueuedRequest(Generic[Content]):
    content: Content
    key: str
    response: NodeResult | DroverError | None = None


class RequestQueue(Generic[Content]):
    def __init__(self) -> None:
        self.pending: deque[QueuedRequest[Content]] = deque()

    def enqueue(self, content: Content) -> QueuedRequest[Content]:
        self.pending.append(QueuedRequest(content, workflow.uuid4().hex[:8]))
        return self.pending[-1]

    async def enqueue_and_wait(self, content: Content) -> NodeResult:
        request = self.enqueue(content)
        await workflow.wait_condition(lambda: request.response is not None)
        if isinstance(request.response, DroverError):
            raise as_failure(request.response)
        assert request.response
        return request.response

    def refuse_all(self, error: DroverError) -> None:
        while self.pending:
            self.pending.popleft().response = error
