"""A test marked `sweep` tries a fixed sample of its cases, or all of them under `make crashes`."""

import os

WHOLE_SWEEP = bool(os.environ.get("WHOLE_SWEEP"))


def sample(cases, *chosen):
    """Return the chosen cases, or all of them under `make crashes`."""
    cases = list(cases)
    assert all(case in cases for case in chosen), chosen
    return cases if WHOLE_SWEEP else list(chosen)
