"""Plants every violation that the checker can report, and fails if `tests/support/planted` lacks a scene."""

import ast
import inspect
import pkgutil
import re
from importlib import import_module
from pathlib import Path

import pytest

from drover.lab import invariants
from drover.lab.invariants.evidence import Violation
from tests.support import planted
from tests.support.planted import PLANTED

for module in pkgutil.iter_modules(planted.__path__):
    import_module(f"{planted.__name__}.{module.name}")

PACKAGE = Path(invariants.__file__).parent
ARCHITECTURE = PACKAGE.parents[2] / "docs/concepts/architecture.md"
GATHER_EVIDENCE = ("checker.py", "evidence.py")  # These modules judge nothing.
RULES = {path.name: ast.parse(path.read_text()) for path in PACKAGE.glob("*.py") if path.name not in GATHER_EVIDENCE}


@pytest.mark.parametrize("case", PLANTED, ids=lambda case: f"{case.invariant}: {case.words}")
def test_the_planted_violation_is_caught(case):
    found = case.violations()
    assert any(violation.invariant == case.invariant and case.words in violation.what for violation in found), found


@pytest.fixture(scope="module")
def caught():
    """Return the planted violations, each with the file and line that reported it."""
    places, construct = {}, Violation.__init__

    def note_place(violation, *arguments, **fields):
        construct(violation, *arguments, **fields)
        caller = inspect.currentframe().f_back
        places.setdefault(str(violation), (Path(caller.f_code.co_filename).name, caller.f_lineno))

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Violation, "__init__", note_place)
        found = [violation for case in PLANTED for violation in case.violations() if case.words in violation.what]
    return {violation: places[str(violation)] for violation in found}


def phrases_in(node):
    """Yield a line number and a pattern for each text of several words, docstrings aside."""
    if isinstance(node, ast.JoinedStr | ast.Constant):
        parts = node.values if isinstance(node, ast.JoinedStr) else [node]
        texts = [part.value if isinstance(getattr(part, "value", None), str) else None for part in parts]
        if any(re.search(r"\w | \w", text or "") for text in texts):
            yield node.lineno, "".join(".*" if text is None else re.escape(text) for text in texts)
    elif not (isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)):
        for child in ast.iter_child_nodes(node):
            yield from phrases_in(child)


def unplanted_phrases(rules, messages):
    return [
        f"{name}:{line}"
        for name, tree in rules.items()
        for line, pattern in phrases_in(tree)
        if not any(re.search(pattern, message) for message in messages)
    ]


def test_every_place_that_reports_a_violation_has_a_planted_scenario(caught):
    places = {
        (name, node.lineno)
        for name, tree in RULES.items()
        for node in ast.walk(tree)
        if isinstance(node, ast.Call) and getattr(node.func, "id", "") == "Violation"
    }
    assert places == set(caught.values())


def test_every_reason_that_a_rule_can_give_has_a_planted_scenario(caught):
    assert unplanted_phrases(RULES, [violation.what for violation in caught]) == []


def test_a_new_reason_without_a_planted_scenario_is_noticed(caught):
    rule = ast.parse('def why(pod):\n    """It judges pods."""\n    return f"{pod} was painted blue"')
    assert unplanted_phrases({"new.py": rule}, [violation.what for violation in caught]) == ["new.py:3"]


def test_the_invariants_in_the_manual_are_those_that_are_planted():
    documented = re.findall(r"^\| (I\d+) \|", ARCHITECTURE.read_text(), re.MULTILINE)
    assert set(documented) == {case.invariant for case in PLANTED}
