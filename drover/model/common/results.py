"""The base classes of the results that runbooks return."""

from pydantic import BaseModel

from drover.model.common.enums import Stage
from drover.model.common.errors import DroverError, ExitCode
from drover.model.nodes.record import HoldKind, Surge

MAX_LISTED_IN_RESULT = 200  # of the nodes, machines or jobs in a result


class Result(BaseModel):
    message: str
    dry_run: bool = False
    warnings: list[str] = []
    revision: str = ""  # in a dry run, the revision of the node or the groups that the plan is for

    def refusal(self) -> DroverError | None:
        """Return the error with which the real run would end, if this is a dry run that found one."""
        return None

    @property
    def exit_code(self) -> ExitCode:
        refusal = self.refusal()
        return refusal.code.exit if refusal else ExitCode.DONE

    def approval_lines(self) -> list[str]:
        """Describe this dry run to the person who must approve it."""
        return [self.message, *self.warnings]


class NodeResult(Result):
    node: str
    stage: Stage = Stage.PRODUCTION
    cordoned: bool = False
    holds: list[HoldKind] = []
    protected: bool = False
    surge: Surge | None = None  # the node that was bought to take this node's pods; set once no hold is left
