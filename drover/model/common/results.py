"""What each runbook returns, and what it says while it runs."""

from pydantic import BaseModel

from drover.model.common.enums import Stage
from drover.model.common.errors import DroverError, ExitCode
from drover.model.nodes.record import HoldKind, Surge

MAX_LISTED_IN_RESULT = 200  # of the nodes, machines or jobs in a result


class Result(BaseModel):
    message: str
    dry_run: bool = False
    warnings: list[str] = []
    revision: str = ""  # of a dry run: of the node or the groups that it was planned for

    def refusal(self) -> DroverError | None:
        """Of a dry run: how the real one would end."""
        return None

    @property
    def exit_code(self) -> ExitCode:
        refusal = self.refusal()
        return refusal.code.exit if refusal else ExitCode.DONE

    def approval_lines(self) -> list[str]:
        """A dry run, for whoever must approve it."""
        return [self.message, *self.warnings]


class NodeResult(Result):
    node: str
    stage: Stage = Stage.PRODUCTION
    cordoned: bool = False
    holds: list[HoldKind] = []
    protected: bool = False
    surge: Surge | None = None  # the node that was bought for its work, once it has no hold left
