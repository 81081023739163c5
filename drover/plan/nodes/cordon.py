"""When a node is cordoned, and what its conditions say."""

from drover.model.cluster.objects import Node
from drover.model.common.errors import Code, DroverError
from drover.model.common.marks import AUTOSCALER_VETOES, DRAIN_IN_PROGRESS, DRAINED, OUR_VETOES
from drover.model.nodes.record import Hold, HoldKind, NodeRecord

_LIFTED_BY = {
    HoldKind.PAUSE: "`drover resume {node}`",
    HoldKind.DRAIN: "`drover resume {node}`",
    HoldKind.CHECKS: "it passes them, or `drover resume {node}`",
    HoldKind.REBOOT: "a reboot that succeeds, or `drover resume {node}`",
    HoldKind.NOTICE: "`drover resume {node}`",
    HoldKind.RECALL: "`drover production {node}` or `drover recall --undo {node}`",
}


def resumable_holds(record: NodeRecord) -> list[Hold]:
    """The holds that `resume` lifts."""
    return [hold for hold in record.holds if hold.kind is not HoldKind.RECALL and not hold.provisional]


def require_notice(node: str, record: NodeRecord) -> None:
    """A person may have resumed the node between its notice and the drain for it."""
    if record.notice_deadline:
        return
    if [entry.action for entry in record.history if entry.action in ("held", "resumed")][-2:] == ["held", "resumed"]:
        cause = f"{node} was resumed, which lifted the hold for its cloud's notice."
        raise DroverError(Code.SUPERSEDED, cause, f"If the notice still stands, `drover drain {node}`.")
    raise DroverError(Code.BAD_INPUT, f"{node} has no notice from its cloud.", "Leave `notice` out.")


def stays_cordoned(node: Node) -> bool:
    """Whether it does once its drain has been undone."""
    return (node.cordoned and not node.cordon_is_ours) or any(not hold.provisional for hold in node.record.holds)


def wanted_conditions(record: NodeRecord) -> dict[str, bool]:
    return {
        DRAIN_IN_PROGRESS: record.claim is not None,
        DRAINED: record.claim is None and any(hold.emptied for hold in record.holds),
    }


def conditions_are_stale(node: Node) -> bool:
    return any(node.conditions.get(name, False) != value for name, value in wanted_conditions(node.record).items())


def veto_annotation_changes(node: Node, record: NodeRecord) -> dict[str, str | None]:
    """The annotations to set or remove. A mark that someone else set is never ours to remove."""
    if not record.vetoes_autoscalers:
        return dict.fromkeys([*node.our_keep_marks, OUR_VETOES]) if node.our_keep_marks else {}
    missing = [key for key in AUTOSCALER_VETOES if key not in node.keep_marks]
    ours = ",".join(sorted({*missing, *node.our_keep_marks}))
    return {**dict.fromkeys(missing, "true"), OUR_VETOES: ours} if missing else {}


def describe_remaining_cordon(node: Node, record: NodeRecord) -> str:
    """A sentence on why no new work lands yet, or nothing."""
    if record.holds:
        kind = record.holds[0].kind
        return f"It stays cordoned for its {kind}, until {_LIFTED_BY[kind].format(node=node.name)}."
    if node.cordoned and not node.cordon_is_ours:
        return f"It keeps a cordon that Drover did not set: `kubectl uncordon {node.name}` lifts that."
    return ""
