"""Formats a check's readings compactly, so that the values of eight GPUs become one range."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from drover.model.common.text import join_some
from drover.model.health.results import CheckResult, ReadingValue


def reading_ranges(results: Iterable[CheckResult], between: str) -> dict[str, str]:
    values = defaultdict[str, list[ReadingValue]](list)
    for result in results:
        for name, value in result.readings.items():
            if value is not None:
                values[name].append(value)
    return {name: _range(readings, between) for name, readings in values.items()}


def format_reading(value: ReadingValue) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    return f"{value:.2f}".rstrip("0").removesuffix(".") if isinstance(value, float) else str(value)


def _range(values: Sequence[ReadingValue], between: str) -> str:
    numbers = [value for value in values if isinstance(value, int | float) and not isinstance(value, bool)]
    if len(numbers) == len(values):
        return between.join(dict.fromkeys(map(format_reading, (min(numbers), max(numbers)))))
    return join_some(list(dict.fromkeys(map(format_reading, values))), 2, "/")
