"""The signals and updates that wait for a workflow's main loop."""

from collections import deque
from dataclasses import dataclass
from typing import Generic, TypeVar

from temporalio import workflow

from drover.model.common.errors import DroverError
from drover.model.common.results import NodeResult
from drover.temporal.failures import as_failure

Content = TypeVar("Content")


@dataclass
class Letter(Generic[Content]):
    content: Content
    key: str
    answer: NodeResult | DroverError | None = None


class Inbox(Generic[Content]):
    def __init__(self) -> None:
        self.letters: deque[Letter[Content]] = deque()

    def post(self, content: Content) -> Letter[Content]:
        self.letters.append(Letter(content, workflow.uuid4().hex[:8]))
        return self.letters[-1]

    async def ask(self, content: Content) -> NodeResult:
        letter = self.post(content)
        await workflow.wait_condition(lambda: letter.answer is not None)
        if isinstance(letter.answer, DroverError):
            raise as_failure(letter.answer)
        assert letter.answer
        return letter.answer

    def refuse_all(self, error: DroverError) -> None:
        while self.letters:
            self.letters.popleft().answer = error
