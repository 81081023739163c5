"""I12, and I1, I6, I7 and I8 for the operations that move only chosen pods."""

from drover.model.common import marks
from tests.support.planted import plants
from tests.support.planted.history import annotated, operation_mark
from tests.support.planted.scenarios import CORDONED, claim_chosen, database, job_move_history, placeholder


@plants("I12", "was refused 601.0 s after the first refusal, past the limit of 600 s")
def an_eviction_is_refused_for_too_long(history):
    database(history)
    for seconds in (0, 300, 301):
        history.now += seconds
        history.other_tool_evicts("db-0")


@plants("I12", "was refused with 500, which kubectl does not retry")
def an_eviction_is_refused_with_an_error(history):
    database(history)
    history.other_tool_evicts("db-0", 500)


@plants("I12", "failed because Drover did not answer")
def the_webhook_fails_closed(history):
    database(history)
    history.other_tool_evicts("db-0", 500, 'Internal error occurred: failed calling webhook "evictions.gpu-drover.io"')


@plants("I12", "was told that the pod had gone, while it was on source")
def a_running_pod_is_said_to_be_gone(history):
    database(history)
    history.other_tool_evicts("db-0", 404)


@plants("I1", "work/db-0 was disrupted, but its operation had not chosen it")
def a_defragmentation_moves_another_pod(history):
    database(history)
    placeholder(history)
    claim_chosen(history, "other", workflow="DefragGroup")
    history.evict("db-0")


@plants("I1", "job was disrupted, but its operation had not chosen it")
def a_defragmentation_moves_another_job(_history):
    return job_move_history(claim=False, before_stop=lambda made: claim_chosen(made, "other", workflow="DefragGroup"))


@plants("I6", "work/db-0 was disrupted without a slot, though no other tool was evicting it")
def an_assisted_drain_moves_a_pod_unasked(history):
    database(history)
    placeholder(history)
    history.edit("source", CORDONED)
    claim_chosen(history, "db-0")
    history.evict("db-0")


@plants("I6", "job was disrupted without a slot, though no other tool was evicting it")
def an_assisted_drain_moves_a_job_unasked(_history):
    return job_move_history(claim=False, before_stop=lambda made: claim_chosen(made, "rank-0"))


@plants("I7", f"annotation {marks.ASSIST} is left on nodes source")
@plants("I7", "a waiting eviction of work/db-0 is left")
def an_assisted_drains_marks_stay(history):
    asked = [{"pod": "work/db-0", "state": "moving"}]
    history.edit("source", annotated({marks.ASSIST: operation_mark("one"), marks.EVICTIONS: asked}))


@plants("I8", "source was cordoned by an operation that moves only chosen pods")
def an_assisted_drain_cordons(history):
    claim_chosen(history)
    history.drover_edits("source", CORDONED)


@plants("I8", "source was held by an operation that moves only chosen pods")
def a_defragmentation_leaves_a_hold(history):
    claim_chosen(history, workflow="DefragGroup")
    history.drover_edits("source", CORDONED, annotated({marks.CLAIM: None, marks.HOLDS: [operation_mark("one")]}))
