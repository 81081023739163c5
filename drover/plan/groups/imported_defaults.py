"""Handles the defaults and the initial size that come with another tool's file."""

from collections.abc import Iterable, Sequence
from typing import Any

from drover.model.common.errors import Code
from drover.model.common.text import pluralise
from drover.model.drain.plan import Blocker
from drover.model.groups.results import GroupPlan
from drover.model.groups.spec import GroupSpec
from drover.plan.groups.validation import check_quotas, why_outside_bounds

SpecPath = Sequence[str]  # The path of a field within a manifest's `spec`.
IMAGE_PATH = ["image"]
IMAGE_FALLBACK_WARNING = (
    "The file names no image, and eksctl would install a device plugin on AL2023. "
    "This cluster has none, so the nodes get Bottlerocket, which has its own."
)


def unset_paths(applied: GroupSpec, assumed: Iterable[SpecPath]) -> list[SpecPath]:
    """Return the defaults that the group was created without. Adding them now would replace its nodes unasked."""
    written = applied.non_default_fields()
    return [path for path in assumed if path[-1] not in _parent_mapping(written, path)]


def without_fields(spec: GroupSpec, paths: Iterable[SpecPath]) -> GroupSpec:
    written = spec.non_default_fields()
    for path in paths:
        _parent_mapping(written, path).pop(path[-1], None)
    return GroupSpec.model_validate(written)


def _parent_mapping(written: dict[str, Any], path: SpecPath) -> dict[str, Any]:
    for name in path[:-1]:
        inside = written.get(name)
        written = inside if isinstance(inside, dict) else {}
    return written


def set_initial_size(plan: GroupPlan, spec: GroupSpec, size: int) -> None:
    """Set a new group's size. A group that exists keeps its present size, as it does with eksctl."""
    if not (plan.creates_pool and plan.pool):
        if plan.pool and plan.nodes != size:
            cause = f"It has {pluralise(plan.nodes, 'node')}, and the size of {size} is only for a new group"
            plan.warnings.append(f"{cause}: `drover scale {plan.group} {size}` changes that.")
        return
    plan.nodes = size
    if outside := why_outside_bounds(spec.model_copy(update={"max_nodes": plan.pool.max_nodes}), size):
        cause = f"A first size of {size} is {outside}."
        plan.blockers.append(Blocker(code=Code.OUT_OF_BOUNDS, cause=cause, way_out="Choose a size within its bounds."))
    elif all(blocker.code is not Code.QUOTA_TOO_LOW for blocker in plan.blockers):
        plan.blockers += check_quotas(plan.quotas, size, plan.pool.max_nodes)[0]
