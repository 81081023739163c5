"""The tools that propose: one for each runbook that can wait for a person."""

from functools import partial

from drover.control.proposals import PROPOSABLE, Proposer, proposable_options
from drover.control.runbooks import RunbookEntry
from drover.control.temporal_connection import TemporalConnection
from drover.model.common.errors import Code, DroverError
from workers.assistant.tools import Json, McpTool, schema_of

_WAITS = "It changes nothing: the plan waits until a person approves it."
_HINTS = {
    "apply": (
        ' For a group with one L4 a node, `spec` is {"accelerator": {"gpu": {"model": "L4", "countPerNode": 1}}, '
        '"minNodes": 1, "maxNodes": 4}. To change a group, send its whole `spec` from `get_group`, edited: a field '
        "that is left out returns to its default. Send that answer's `revision` with it."
    ),
}
_FIELDS = {
    "reason": "Why this is wanted, for the person who decides. Needed unless `dry_run`.",
    "allow": "Blockers to go past. Each can stop or lose work, so give one only if the user has asked for that.",
    "timeout": "When it gives up, and undoes what it can: 90s, 30m, 2h.",
    "urgent": "Wait for no maintenance window, and go ahead in the queue.",
    "policy": "`graceful` keeps work running. `evict` only stops it. `wait` lets it end, and is only for a recall.",
    "surge": "With no room for its work, buy one node first. Default: as the group says.",
    "auto": "Also repair the node, and return it once it passes its checks.",
    "force": "Do not drain first.",
    "revision": "From `get_group` or a dry run. If the node or group has changed since, nothing is proposed.",
    "delete_adopted_pool": "Replace the nodes of a pool that Drover did not create, and delete it. Only if asked to.",
    "count": "The size to reach, not the difference.",
}
_DRY_RUN = {"type": "boolean", "default": False, "description": "Only return the plan, and ask nobody."}


class ProposalTools:
    def __init__(self, proposer: Proposer, temporal: TemporalConnection) -> None:
        self._proposer = proposer
        self._temporal = temporal

    def tools(self) -> list[McpTool]:
        return [
            McpTool(
                f"propose_{each.name}",
                f"Propose this: {each.description} {_WAITS}{_HINTS.get(each.name, '')}",
                _schema(each),
                partial(self._propose, each),
                read_only=False,
            )
            for each in PROPOSABLE
        ]

    async def _propose(self, runbook: RunbookEntry, arguments: Json, by: str) -> Json:
        options = dict(arguments)
        subject, dry_run = options.pop(runbook.subject_kind, None), options.pop("dry_run", None)
        if not isinstance(subject, str):
            raise DroverError(
                Code.BAD_INPUT, f"`{runbook.subject_kind}` should be the name of one {runbook.subject_kind}."
            )
        if not isinstance(dry_run, bool | None):
            raise DroverError(Code.BAD_INPUT, "`dry_run` should be true or false.")
        request = self._proposer.parse_request(runbook, subject, options, by)
        if not (dry_run or request.reason.strip()):
            raise DroverError(Code.BAD_INPUT, "`reason` is missing.", "Tell the approver why this is wanted.")
        act = self._proposer.preview if dry_run else self._proposer.propose
        async with self._temporal.session() as session:
            return (await act(session, runbook, request)).model_dump(mode="json")


def _schema(runbook: RunbookEntry) -> Json:
    schema = schema_of(runbook.request)
    fields = {name: schema["properties"][name] for name in (runbook.subject_kind, *proposable_options(runbook))}
    described = {name: it | ({"description": _FIELDS[name]} if name in _FIELDS else {}) for name, it in fields.items()}
    return schema | {"properties": described | {"dry_run": _DRY_RUN}}
