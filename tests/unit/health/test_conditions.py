from datetime import UTC, datetime

from drover.model.health.results import CheckResult, Dimension, HealthReport, State
from drover.plan.health.node_health import health_conditions


def test_a_failed_check_is_named_before_the_many_that_it_made_unknown():
    states = dict.fromkeys("abcdefgh", State.UNKNOWN) | {"allocatable": State.DEGRADED, "xid": State.FAILED}
    results = [
        CheckResult(check=check, dimension=Dimension.GPU, state=state, at=datetime.now(UTC))
        for check, state in states.items()
    ]
    state, message = health_conditions(HealthReport(results=results), [])[Dimension.GPU]
    assert (state, message.split("; ")[:2]) == (State.FAILED, ["xid: failed", "a: unknown"])
