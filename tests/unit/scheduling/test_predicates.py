import pytest

from drover.plan.scheduling.predicates import node_matches, selector_matches, untolerated_taints
from tests.support.fakes.fleet import node, pod


@pytest.mark.parametrize(
    ("operator", "values", "labels", "matches"),
    [
        ("In", ["a"], {"k": "a"}, True),
        ("In", ["a"], {}, False),
        ("NotIn", ["a"], {}, True),
        ("NotIn", ["a"], {"k": "a"}, False),
        ("Exists", None, {"k": ""}, True),
        ("DoesNotExist", None, {"k": ""}, False),
        ("Gt", ["8"], {"k": "10"}, True),
        ("Lt", ["8"], {"k": "10"}, False),
        ("Gt", ["8"], {"k": "many"}, False),
    ],
)
def test_each_selector_operator_matches_as_it_does_in_kubernetes(operator, values, labels, matches):
    assert (
        selector_matches({"matchExpressions": [{"key": "k", "operator": operator, "values": values}]}, labels)
        is matches
    )


def test_a_missing_selector_selects_nothing_and_an_empty_one_everything():
    assert (selector_matches(None, {}), selector_matches({}, {"k": "v"})) == (False, True)


def test_any_one_node_term_will_do_but_an_empty_term_matches_no_node():
    named = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": ["n"]}]}
    assert [node_matches(terms, node("n")) for terms in ([], [{}], [{}, named])] == [True, False, True]


@pytest.mark.parametrize(
    ("toleration", "tolerated"),
    [
        ({"operator": "Exists"}, True),
        ({"key": "gpu", "operator": "Exists", "effect": "NoSchedule"}, True),
        ({"key": "gpu", "value": "h100"}, True),
        ({"key": "gpu", "value": "a100"}, False),
        ({"key": "gpu", "operator": "Exists", "effect": "NoExecute"}, False),
        ({"key": "other", "operator": "Exists"}, False),
    ],
)
def test_tolerations_match_taints_as_they_do_in_kubernetes(toleration, tolerated):
    taints = [{"key": "gpu", "value": "h100", "effect": "NoSchedule"}, {"key": "soft", "effect": "PreferNoSchedule"}]
    assert (untolerated_taints(pod("p", needs={"tolerations": [toleration]}), taints) == []) is tolerated
