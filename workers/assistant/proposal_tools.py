"""The tools that propose a change, one for each runbook that can wait for approval."""

from functools import partial

from drover.control.proposals import PROPOSABLE, Proposer, proposable_options
from drover.control.runbooks import RunbookEntry
from drover.control.temporal_connection import TemporalConnection
from drover.model.common.errors import Code, DroverError
from workers.assistant.tools import Json, McpTool, schema_of

_APPROVAL_NOTE = "Calling this tool changes nothing: the plan waits until a person approves it."
_APPLY_HINT = (
    ' For a group with one L4 per node, `spec` is {"accelerator": {"gpu": {"model": "L4", "countPerNode": 1}}, '
    '"minNodes": 1, "maxNodes": 4}. To change a group, edit its whole `spec` from `get_group`: a field that you '
    "leave out returns to its default. Also send the `revision` that `get_group` returned."
)
_HINTS = {"apply": _APPLY_HINT, "defrag": " Leave out `group` to cover the whole cluster."}
_FIELD_DESCRIPTIONS = {
    "reason": "Why the change is wanted, for the person who approves it. Required unless `dry_run` is true.",
    "allow": "Blockers to override. Each can stop or lose work, so give one only if the user has asked for that.",
    "timeout": "After this long, the operation stops and undoes what it can. For example: 90s, 30m, 2h.",
    "urgent": "Do not wait for a maintenance window, and queue ahead of non-urgent operations.",
    "policy": "`graceful` moves pods while their work continues. `evict` evicts them. `wait`, which is only for a "
    "recall, waits for them to finish.",
    "surge": "Buy one node first if the pods fit nowhere else. The default is the group's setting.",
    "auto": "Also repair the node automatically, and return it to production once it passes its checks.",
    "force": "Do not drain first. The node's running pods are interrupted.",
    "revision": "From `get_group` or a dry run. If the node or group has changed since, nothing is proposed.",
    "delete_adopted_pool": "Replace the nodes of a pool that Drover did not create, and delete it. Only if asked to.",
    "free": "End with this many nodes that have no GPU pod. Leave it out to make room for the Pending GPU pods.",
    "count": "The total size to reach, not the number of nodes to add or remove.",
}
_DRY_RUN = {"type": "boolean", "default": False, "description": "Only return the plan, without asking for approval."}


class ProposalTools:
    def __init__(self, proposer: Proposer, temporal: TemporalConnection) -> None:
        self._proposer = proposer
        self._temporal = temporal

    def tools(self) -> list[McpTool]:
        return list(map(self._tool, PROPOSABLE))

    def _tool(self, runbook: RunbookEntry) -> McpTool:
        description = f"Propose this: {runbook.description} {_APPROVAL_NOTE}{_HINTS.get(runbook.name, '')}"
        run = partial(self._propose, runbook)
        return McpTool(f"propose_{runbook.name}", description, _schema(runbook), run, read_only=False)

    async def _propose(self, runbook: RunbookEntry, arguments: Json, by: str) -> Json:
        options, kind = dict(arguments), runbook.subject_kind
        subject, dry_run = options.pop(kind, None), options.pop("dry_run", None)
        if not (isinstance(subject, str) or (subject is None and runbook.may_cover_cluster)):
            raise DroverError(Code.BAD_INPUT, f"`{kind}` should be the name of one {kind}.")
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
    for name in fields.keys() & _FIELD_DESCRIPTIONS.keys():
        fields[name]["description"] = _FIELD_DESCRIPTIONS[name]
    subject = [] if runbook.may_cover_cluster else [runbook.subject_kind]
    required = list(dict.fromkeys([*schema.get("required", ()), *subject]))
    return schema | {"properties": fields | {"dry_run": _DRY_RUN}, "required": required}
