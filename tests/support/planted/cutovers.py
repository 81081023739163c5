"""I10 and I13: requests that are cut, or misreported."""

from drover.lab.manifests import workloads
from drover.model.common import marks
from tests.support.planted import plants
from tests.support.planted.history import annotated
from tests.support.planted.scenarios import OUT_OF_TRAFFIC, serving_history


def _take_out(history, *patches):
    history.drover_edits("db-0", OUT_OF_TRAFFIC, *patches, subresource="status")
    return history


@plants("I10", "was stopped while Service front still sent to it")
def a_pod_in_traffic_is_stopped(_history):
    history = serving_history()
    history.evict("db-0")
    return history


@plants("I10", "was stopped with 2 requests running")
def a_busy_pod_is_stopped(_history):
    history = _take_out(serving_history(requests=2))
    history.evict("db-0")
    return history


@plants("I10", "left Service front empty")
def the_last_endpoint_is_taken_out(_history):
    return _take_out(serving_history(sibling_ready=False))


@plants("I10", "changed the labels by which policies select it")
def a_label_is_removed(_history):
    return _take_out(serving_history(), {"metadata": {"labels": {"app": None}}})


@plants("I1", "out of traffic bypassed PDB guard")
def a_pod_is_taken_out_past_its_budget(_history):
    history = serving_history()
    history.add(workloads.pdb("guard", "db"), {"status": {"currentHealthy": 2, "desiredHealthy": 2}})
    return _take_out(history)


@plants("I13", "were reported as finished, but 2 were running")
@plants("I13", "was reported, but nothing observed them")
def a_result_is_made_up(_history):
    result = {"outcome": "finished", "running": 0}
    return _take_out(serving_history(requests=2), annotated({marks.OUT_OF_TRAFFIC: {"result": result}}))
