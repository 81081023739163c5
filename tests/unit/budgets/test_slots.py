from datetime import UTC, datetime, timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import ValidationError

from drover.model.budgets.rules import BudgetRules, Window
from drover.model.budgets.slots import NodeBudgetState, SlotTicket
from drover.model.common.errors import DroverError
from drover.model.nodes.record import Hold, NodeRecord, Operation
from drover.plan.budgets import slots as budget
from drover.settings import load_settings
from tests.support.fakes.fleet import OPERATION, node


def ticket(number, urgent=False):
    operation = Operation(type="DrainNode", workflow_id=f"drain-{number}", run_id=str(number))
    return SlotTicket(operation=operation, node=f"gpu-{number}", urgent=urgent)


@pytest.mark.parametrize(
    ("share", "nodes", "slots"),
    [(None, 0, 1), (None, 19, 1), (None, 20, 2), ("25%", 10, 2), ("100 %", 7, 7), (5, 2, 5), ("3", 100, 3)],
)
def test_a_percentage_budget_is_rounded_down_and_is_at_least_one_node(share, nodes, slots):
    assert BudgetRules.model_validate({"maxDisrupted": share}).slot_limit(nodes) == slots


@pytest.mark.parametrize("share", [0, "0%", "101%", -1, 1.5, True, "half", "1e3"])
def test_a_percentage_budget_that_is_invalid_or_would_stop_everything_is_refused(share):
    with pytest.raises(ValidationError, match="from 1% to 100%"):
        BudgetRules.model_validate({"maxOutOfService": share})


def test_a_group_overrides_the_settings_field_by_field():
    defaults = BudgetRules.model_validate({"maxDisrupted": 3, "windows": [{"start": "1:00", "end": "2:00"}]})
    rules = BudgetRules.model_validate({"windows": []}).with_defaults(defaults)
    assert (rules.slot_limit(100), rules.out_of_service_limit(100), rules.windows) == (3, 20, [])


@given(st.lists(st.tuples(st.sampled_from(["ask", "leave"]), st.integers(0, 8), st.booleans(), st.integers(1, 4))))
def test_no_slot_is_given_past_the_limit_or_out_of_order_or_left_idle(moves):
    slots, arrivals = NodeBudgetState(), []
    for move, number, urgent, limit in moves:
        asking, held = ticket(number, urgent), {holder.node for holder in slots.holders}
        if move == "ask" and not slots.has_ticket(asking.operation):
            arrivals = [*(node for node in arrivals if node != asking.node), asking.node]
        budget.request_slot(slots, asking, limit) if move == "ask" else budget.release_slot(
            slots, asking.operation, limit
        )
        newcomers = [holder for holder in slots.holders if holder.node not in held]
        assert len(slots.holders) <= limit or not newcomers
        assert len(slots.holders) >= limit or not slots.queue
        assert held - {asking.node} <= {holder.node for holder in slots.holders}
        order = [(not request.urgent, arrivals.index(request.node)) for request in (*newcomers, *slots.queue)]
        assert order == sorted(set(order))


def test_a_slot_holder_is_signalled_until_it_has_taken_its_slot():
    slots = NodeBudgetState()
    for number in (1, 2):
        budget.request_slot(slots, ticket(number), 1)
    assert [holder.unaware for holder in slots.holders] == [False]
    budget.release_slot(slots, ticket(1).operation, 1)
    assert [(holder.node, holder.unaware) for holder in slots.holders] == [("gpu-2", True)]
    budget.request_slot(slots, ticket(2), 1)
    assert [holder.unaware for holder in slots.holders] == [False]


def utc(text):
    return datetime.fromisoformat(text).replace(tzinfo=UTC)


WEEKEND = {"days": "Saturday, SUN", "start": "22:00", "end": "6:00", "timeZone": "europe/berlin"}


@pytest.mark.parametrize(
    ("window", "now", "opens"),
    [
        (WEEKEND, "2026-07-01 12:00", "2026-07-04 20:00"),
        (WEEKEND, "2026-01-07 12:00", "2026-01-10 21:00"),
        (WEEKEND, "2026-07-06 03:59", "2026-07-06 03:59"),  # Sunday's, on Monday morning
        (WEEKEND, "2026-07-06 04:00", "2026-07-11 20:00"),
        (WEEKEND, "2026-10-25 04:30", "2026-10-25 04:30"),  # the night that is an hour longer
        ({"start": "00:00", "end": "24:00"}, "2026-03-01 23:59", "2026-03-01 23:59"),
    ],
)
def test_a_window_uses_its_own_time_zone(window, now, opens):
    assert Window.model_validate(window).opens_at(utc(now)) == utc(opens)


clocks = st.builds("{}:{:02}".format, st.integers(0, 23), st.integers(0, 59))


@given(
    st.sets(st.sampled_from(["mon", "wed", "sun"])),
    clocks,
    clocks,
    st.sampled_from(["UTC", "America/New_York", "Australia/Lord_Howe"]),
    st.datetimes(datetime(2026, 1, 1), datetime(2028, 1, 1), timezones=st.just(UTC)),  # noqa: DTZ001
)
def test_a_window_is_open_at_the_time_that_it_says_it_opens(days, start, end, zone, now):
    window = Window.model_validate({"days": sorted(days), "start": start, "end": end, "timeZone": zone})
    opens = window.opens_at(now)
    assert timedelta(0) <= opens - now < timedelta(days=15)
    assert window.opens_at(opens) == opens


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("budget: {windows: [{start: 22:00, end: 6:00, timeZone: Europe/Berln}]}", "Did you mean Europe/Berlin?"),
        ("budget: {windows: [{start: 25:00, end: 6:00}]}", "`budget.windows[0].start`: '25:00' is not a time of day"),
        ("budget: {windows: [{start: 1:00, end: 6:00, timeZone: ../../etc}]}", "is not a time zone"),
        ("budget: {max_disruped: 2}", "Did you mean maxDisrupted?"),
        ("forbid: [forse]", "'force' or 'run', not 'forse'"),
    ],
)
def test_a_mistake_in_the_settings_is_named(environment, tmp_path, text, words):
    (tmp_path / "settings.yaml").write_text(text)
    environment(DROVER_CONFIG=tmp_path / "settings.yaml")
    with pytest.raises(DroverError) as raised:
        load_settings()
    assert words in raised.value.cause


@pytest.mark.parametrize(
    ("typed", "suggested"),
    [
        ("PST", "America/Los_Angeles"),
        ("pdt", "America/Los_Angeles"),
        ("CEST", "Europe/Berlin"),
        ("Tokyo", "Asia/Tokyo"),
        ("CST", None),
        ("IST", None),
        ("GMT+2", None),
    ],
)
def test_no_time_zone_with_another_offset_is_suggested(typed, suggested):
    with pytest.raises(ValidationError) as raised:
        Window.model_validate({"start": "1:00", "end": "6:00", "timeZone": typed})
    message, _, suggestion = raised.value.errors()[0]["msg"].partition("Did you mean ")
    assert f"'{typed}' is not a time zone. Use an IANA name" in message
    assert suggestion == (f"{suggested}?" if suggested else "")


def test_when_automatic_actions_ask_at_once_the_earliest_go_ahead():
    hold = Hold(kind="drain", operation=OPERATION, since=utc("2026-01-01"), provisional=True)
    claimed = {"cordoned": True, "cordon_is_ours": True, "record": NodeRecord(holds=[hold])}
    members = [node(f"gpu-{number}", **claimed if number < 3 else {}) for number in range(10)]
    slots = NodeBudgetState(holders=[ticket(0)], queue=[ticket(1), ticket(2)])
    for name in ("gpu-0", "gpu-1"):
        budget.require_headroom(BudgetRules(), members, "g", name, slots)
    with pytest.raises(DroverError) as raised:
        budget.require_headroom(BudgetRules(), members, "g", "gpu-2", slots)
    assert raised.value.cause == (
        "Drover did not act on gpu-2 automatically: group g may have at most 2 nodes out of service"
        " (`budget.maxOutOfService`). Already out of service: gpu-0, gpu-1."
    )
    assert raised.value.way_out.startswith("Repair or uncordon a node, raise the limit, or run the command yourself")
