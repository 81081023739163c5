"""Prints a defragmentation: its moves, and a picture of each node's GPUs before and after."""

import math

from rich.console import Console

from drover.model.defrag.plan import DefragMove, NodePacking, PackedPod, Placement, PodRole
from drover.model.defrag.results import DefragResult
from starters._output.terminal import print_line, show_table

_ROWS_SHOWN = 30
_WIDEST_NODE = 16  # in characters; a node with more GPUs is drawn to scale
_SYMBOLS = {PodRole.STAYS: "#", PodRole.MOVES: "m", PodRole.PENDING: "P"}
_LEGEND = "Each character is a GPU: # stays, m moves, P is for a Pending pod, and . is free."


def show_defrag_result(result: DefragResult, console: Console) -> None:
    plan = result.plan
    packing, moves, placed = (plan.packing, plan.moves, plan.placements) if plan else _observed(result)
    if packing and moves:
        rows = [(node.node, draw(node, node.before), draw(node, node.after)) for node in packing]
        show_table(("NODE", "BEFORE", "AFTER" if plan else "NOW"), rows, console)
        hidden = plan.nodes_affected - len(packing) if plan else 0
        print_line(_LEGEND + (f" {hidden} more nodes are not shown." if hidden > 0 else ""), "dim", console)
    if moves:
        headings = ("POD", "GPUS", "METHOD", "FROM", "LIKELY TO" if plan else "NOW ON")
        show_table(headings, list(map(_move_row, moves[:_ROWS_SHOWN])), console)
        if (hidden := (len(moves) if plan else result.moves_made) - _ROWS_SHOWN) > 0:
            print_line(f"{hidden} more moves are not shown.", "dim", console)
    if placed and moves:
        pods = [(one.pod, str(one.gpus), one.node) for one in placed[:_ROWS_SHOWN]]
        show_table(("PENDING POD", "GPUS", "GOES TO" if plan else "NOW ON"), pods, console)
        if len(placed) > _ROWS_SHOWN:
            print_line(f"Only the first {_ROWS_SHOWN} Pending pods are shown.", "dim", console)


def draw(node: NodePacking, pods: list[PackedPod]) -> str:
    scale = min(1, _WIDEST_NODE / max(1, node.gpus))
    used = {role: sum(pod.gpus for pod in pods if pod.role is role) for role in _SYMBOLS}
    cells = "".join(symbol * math.ceil(used[role] * scale) for role, symbol in _SYMBOLS.items())
    return f"[{cells.ljust(round(node.gpus * scale), '.')}]"


def _observed(result: DefragResult) -> tuple[list[NodePacking], list[DefragMove], list[Placement]]:
    return result.packing, result.moved, result.placed


def _move_row(move: DefragMove) -> tuple[str, ...]:
    allowed = f" (--allow {','.join(move.allowed)})" if move.allowed else ""
    return move.pod, str(move.gpus), f"{move.method}{allowed}", move.source, move.destination
