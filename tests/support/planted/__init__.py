"""A history for each violation that the invariant checker can report. `test_planted_violations.py` plays them all."""

from collections.abc import Callable
from dataclasses import dataclass

from tests.support.planted.history import FakeHistory


@dataclass(frozen=True)
class PlantedViolation:
    invariant: str
    words: str
    scene: Callable

    def violations(self):
        """Play the scene, which changes the history that it is given or returns another, and return the violations."""
        history = FakeHistory()
        history = self.scene(history) or history
        return history.leftovers() if self.invariant == "I7" else history.violations()


PLANTED = []


def plants(invariant, words):
    """Register a scene that breaks that invariant. The checker must report it with these words."""

    def register(scene):
        PLANTED.append(PlantedViolation(invariant, words, scene))
        return scene

    return register
