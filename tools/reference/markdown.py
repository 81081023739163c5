"""Formats the Markdown tables and lists that the reference needs."""

from collections.abc import Iterable, Sequence


def table(head: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [head, ["---"] * len(head), *rows]
    return "\n".join("| " + " | ".join(cell.replace("|", r"\|") for cell in line) + " |" for line in lines)


def code_list(values: Iterable[object]) -> str:
    return ", ".join(f"`{value}`" for value in values)
