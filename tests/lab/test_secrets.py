import pytest

from drover.lab.clouds.fake_api import SECRET
from drover.model.common.enums import Cloud
from tests.support.groups import apply, spec_on


async def test_a_secret_in_a_log_a_nodegroup_an_event_or_a_history_fails_the_test(fleet):
    await fleet.drover("pause", "gpu-0", "--reason", SECRET, status=0)
    await apply(fleet, "leaky", spec_on(Cloud.LAMBDA, tags={"key": SECRET}))
    with pytest.raises(AssertionError, match="A cloud's secret is in") as raised:
        await fleet.verify(test_passed=True)
    for place in ("worker log", "NodeGroups", "Events", "the history of pause-gpu-0", "the history of typed-"):
        assert place in str(raised.value)
    fleet.lab.clouds.emulators[Cloud.LAMBDA].calls.clear()  # or the fixture's final check would find them too
