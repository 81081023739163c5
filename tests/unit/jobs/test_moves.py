"""Simulates whole job moves in memory, including moves that share nodes, wait for hours, or gain a node midway."""

from hypothesis import given, settings
from hypothesis import strategies as st

from drover.model.common.enums import Allow
from drover.model.common.errors import Code
from drover.model.drain.pod_preferences import PodPreferences
from drover.plan.drain import actions
from tests.support.fakes.fleet import blocker_codes
from tests.support.fakes.jobs import FakeJobs

TWO = ("n0", "n1")
NO_ROOM = [Allow.NO_ROOM]


def is_settled(world):
    return not (world.drains or world.suspended or world.fleet.fenced_nodes or [*world.fleet.job_records])


def test_two_jobs_on_the_same_nodes_do_not_fence_each_other_out():
    world = FakeJobs(3, 4, x=TWO, y=TWO)
    world.drain("n0")
    world.run(45)
    assert (world.nodes_of("x"), world.nodes_of("y"), is_settled(world)) == (["n1", "n2"], ["n1", "n2"], True)


def test_two_jobs_that_wait_for_one_node_both_start_when_it_returns():
    world = FakeJobs(2, 4, x=TWO, y=TWO)
    world.drain("n0", allow=NO_ROOM)
    world.run(45)
    assert (world.suspended, world.drains) == ({"x", "y"}, [])

    world.change("n0", cordoned=False)
    world.run(20)

    assert (sorted(world.nodes_of("x") + world.nodes_of("y")), is_settled(world)) == (["n0", "n0", "n1", "n1"], True)


def test_the_no_room_permission_of_each_drain_applies_only_to_its_own_ranks():
    world = FakeJobs(4, 8, x=(*TWO, "n2"))
    world.drain("n0", allow=NO_ROOM)
    world.run(4)
    world.drain("n1", allow=NO_ROOM)
    world.run(30)
    assert (len(world.stops("x")), world.suspended, world.drains) == (1, {"x"}, [])


def test_a_node_reserved_for_a_stopping_job_is_drained_only_with_other_capacity_or_by_permission():
    world = FakeJobs(3, 8, x=TWO)
    world.pods_linger = True
    world.drain("n0")
    world.run(20)

    assert [blocker_codes(world.drain(name)) for name in ("n1", "n2")] == [[Code.NO_ROOM]] * 2
    assert blocker_codes(world.drain("n2", allow=NO_ROOM)) == []
    world.pods_linger = False
    world.run(20)
    assert (world.drains, world.fleet.pods.where(node="n2")) == ([], [])


def test_images_are_pulled_after_a_long_wait_to_finish():
    world = FakeJobs(3, 8, {"images": ("large",), "preferences": PodPreferences(finish_seconds=7200)}, x=TWO)
    world.drain("n0")
    world.run(7500, step=20)
    assert 7200 <= world.times(actions.PullImages)[0] < world.stops("x")[0]


def test_a_checkpoint_is_asked_for_again_if_the_stop_was_held_up():
    world = FakeJobs(3, 8, {"preferences": PodPreferences(checkpoint_seconds=300)}, x=TWO)
    world.drain("n0")
    while not world.times(actions.Stop):
        world.run(1)

    world.now += 3600
    world.run(20)

    [_, again] = world.times(actions.Stop, lambda action: action.checkpoint_requests)
    assert 3600 < again < world.stops("x")[0]


def test_a_job_that_has_lost_a_gpu_is_not_left_to_finish():
    world = FakeJobs(3, 8, {"preferences": PodPreferences(finish_seconds=7200)}, x=TWO)
    world.drain("n0", failed_gpu_pods=["ns/x-0"])
    world.run(30)
    assert world.nodes_of("x") == ["n1", "n2"]


@settings(max_examples=40)
@given(
    pairs=st.lists(st.sampled_from([("n0", "n1"), ("n1", "n2"), ("n0", "n2"), ("n2", "n3")]), min_size=1, max_size=2),
    drains=st.lists(
        st.tuples(st.sampled_from(["n0", "n1", "n2", "n4"]), st.integers(0, 25)), max_size=3, unique_by=lambda it: it[0]
    ),
    spares=st.integers(1, 3),
    allow=st.sampled_from([[], NO_ROOM]),
)
def test_every_job_ends_up_complete_with_no_marks_left_whenever_the_drains_start(pairs, drains, spares, allow):
    jobs = {f"job{number}": pair for number, pair in enumerate(pairs)}
    world = FakeJobs(4 + spares, 4, **jobs)
    for name, pause in drains:
        if not world.fleet.nodes.get(name).record.fences:  # a real drain waits for a job that is starting
            world.drain(name, allow=allow)
        world.run(pause)
    world.run(90)
    assert world.drains == []

    for name, _ in drains:
        world.change(name, cordoned=False)
    world.run(20)

    assert is_settled(world)
    assert all(len(world.nodes_of(job)) == 2 and all(world.nodes_of(job)) for job in jobs)
    assert all(len(world.stops(job)) <= len(drains) for job in jobs)
