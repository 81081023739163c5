"""Tests the console's picture of a defragmentation's packing."""

import re

from drover.model.defrag.plan import NodePacking, PackedPod
from drover.model.defrag.results import DefragResult
from workers.web.console import rendering

SMALL, LARGE = PackedPod(pod="ns/<b>", gpus=3, role="moves"), PackedPod(pod="ns/large", gpus=8, role="pending")
NODE = NodePacking(node="gpu-0", gpus=8, before=[SMALL], after=[LARGE])


def macros(name):
    return rendering._templates.get_template(f"{name}.html").module


def test_each_pod_is_as_wide_as_its_gpus_and_its_role_does_not_depend_on_colour():
    html = macros("packing").picture([NODE])
    cells = re.findall(r'<td class="(\w+)"(?: colspan="(\d+)")?', html)
    assert cells == [("moves", "3"), *[("free", "")] * 5, ("pending", "8")]
    assert re.findall(r'role="img" aria-label="(.*?)"', html) == [
        "Before: ns/&lt;b&gt;, 3 GPUs, leaves; 5 free",
        "After: ns/large, 8 GPUs, was Pending; 0 free",
    ]
    assert re.findall(r'<td [^>]*><svg[^>]*><use href="#i-(\w+)"', html) == ["arrow", "plus"]


def test_a_large_plan_shows_a_dozen_nodes_folds_the_rest_and_says_how_many_it_leaves_out():
    shown, _, folded = macros("packing").picture([NODE] * 48, 1000).partition("<details")
    assert (shown.count('href="/nodes/'), folded.count('href="/nodes/')) == (12, 36)
    assert "48 of the 1,000 affected nodes" in folded


def test_a_result_shows_what_the_nodes_ran_at_the_end():
    result = DefragResult(group="g", message="Done.", packing=[NODE]).model_dump(mode="json", exclude_defaults=True)
    assert "At the end" in macros("macros").outcome({"error": None, "result": result})
