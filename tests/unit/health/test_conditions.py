from datetime import UTC, datetime

from drover.model.health.results import CheckResult, Dimension, Report, State
from drover.plan.health.node_health import conditions_of


def test_a_failed_check_is_named_before_the_many_that_it_made_unknown():
    states = dict.fromkeys("abcdefgh", State.UNKNOWN) | {"allocatable": State.DEGRADED, "xid": State.FAILED}
    results = [
        CheckResult(check=check, dimension=Dimension.GPU, state=state, at=datetime.now(UTC))
        for check, state in states.items()
    ]
    state, message = conditions_of(Report(results=results), [])[Dimension.GPU]
    assert (state, message.split("; ")[:2]) == (State.FAILED, ["xid: failed", "a: unknown"])
