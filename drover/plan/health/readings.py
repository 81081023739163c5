"""A check's readings, in few words: those of eight GPUs are one range."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from drover.model.common.text import some
from drover.model.health.results import CheckResult, Reading


def ranges(results: Iterable[CheckResult], between: str) -> dict[str, str]:
    values = defaultdict[str, list[Reading]](list)
    for result in results:
        for name, value in result.readings.items():
            if value is not None:
                values[name].append(value)
    return {name: _range(each, between) for name, each in values.items()}


def shown(value: Reading) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    return f"{value:.2f}".rstrip("0").removesuffix(".") if isinstance(value, float) else str(value)


def _range(values: Sequence[Reading], between: str) -> str:
    numbers = [value for value in values if isinstance(value, int | float) and not isinstance(value, bool)]
    if len(numbers) == len(values):
        return between.join(dict.fromkeys(map(shown, (min(numbers), max(numbers)))))
    return some(list(dict.fromkeys(map(shown, values))), 2, "/")
