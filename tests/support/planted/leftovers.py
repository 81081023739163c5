"""I7: marks that stay behind."""

from drover.model.common import marks
from tests.support.planted import plants
from tests.support.planted.history import annotated, operation_mark
from tests.support.planted.scenarios import group, job_move_history


@plants("I7", f"annotation {marks.CLAIM} is left on nodes source")
@plants("I7", "a slot or a place in the queue for source is left")
def a_claim_and_its_slot_stay(history):
    history.claim()


@plants("I7", f"taint {marks.DRAINING_TAINT} is left")
@plants("I7", "taint node.kubernetes.io/out-of-service is left")
@plants("I7", f"the fence {marks.FENCE_PREFIX}abc is left")
@plants("I7", "a provisional hold is left")
@plants("I7", f"condition {marks.DRAIN_IN_PROGRESS} is left")
def a_drains_marks_stay_on_a_node(history):
    taints = [{"key": marks.DRAINING_TAINT}, marks.OUT_OF_SERVICE_TAINT, {"key": f"{marks.FENCE_PREFIX}abc"}]
    draining = {"conditions": [{"type": marks.DRAIN_IN_PROGRESS, "status": "True"}]}
    history.edit(
        "source", {"spec": {"taints": taints}, "status": draining}, annotated({marks.HOLDS: [{"provisional": True}]})
    )


@plants("I7", f"annotation {marks.RESET_PAUSE} is left on pods")
@plants("I7", "the paused label nvidia.com/gpu.deploy.dcgm is left")
def a_gpu_reset_leaves_daemon_sets_paused(history):
    history.edit("source", {"metadata": {"labels": {"nvidia.com/gpu.deploy.dcgm": marks.PAUSED_FOR_RESET}}})
    history.pod("blocker", annotated({marks.RESET_PAUSE: {}}))


@plants("I7", "the label of one of Drover's own pods is left")
@plants("I7", "the record of a job's move is left")
def a_jobs_move_stays(_history):
    return job_move_history()


@plants("I7", "entry abc is left")
def a_booking_stays(history):
    history.add({"kind": "ConfigMap", "metadata": {"name": marks.CAPACITY_LEDGER}, "data": {"abc": "{}"}})


@plants("I7", "the resize lock is left")
@plants("I7", "its intent is left")
@plants("I7", "the operation of its deletion is left")
@plants("I7", "the operation of its hibernation is left")
@plants("I7", "the operation of its replacement is left")
def a_groups_marks_stay(history):
    history.add(
        group(
            status=dict.fromkeys(("sizing", "intent", "deletion", "hibernation", "replacement"), operation_mark("one"))
        )
    )
