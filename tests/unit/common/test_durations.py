from contextlib import suppress
from datetime import timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from drover.model.common.durations import MAX_DURATION, format_age, format_duration, parse_duration


@pytest.mark.parametrize(
    ("typed", "seconds"),
    [("90s", 90), ("1h30m", 5400), ("1h 30m", 5400), (" 2D ", 172800), ("1.5h", 5400), ("250ms", 0.25), (45, 45)],
)
def test_a_duration_is_read_as_operators_write_it(typed, seconds):
    assert parse_duration(typed) == timedelta(seconds=seconds)


@pytest.mark.parametrize("typed", ["30", "", "soon", "-5m", "5 minutes", "1,5h", "1e3s", "\uff15m", True, None, [30]])
def test_an_ambiguous_duration_is_refused_with_examples(typed):
    with pytest.raises(ValueError, match="such as 90s"):
        parse_duration(typed)


@pytest.mark.parametrize("typed", ["0s", "31d", 0, -1, 10**400, float("nan"), float("inf")])
def test_a_duration_is_positive_and_at_most_thirty_days(typed):
    with pytest.raises(ValueError, match="at most 30d"):
        parse_duration(typed)


@given(st.integers(1, int(MAX_DURATION.total_seconds() * 1000)))
def test_a_formatted_duration_reads_back_as_itself(milliseconds):
    duration = timedelta(milliseconds=milliseconds)
    assert parse_duration(format_duration(duration)) == duration


@given(st.text("0123456789dhms. -") | st.text() | st.floats() | st.integers())
def test_anything_is_either_a_duration_in_range_or_a_value_error(typed):
    with suppress(ValueError):
        assert timedelta(0) < parse_duration(typed) <= MAX_DURATION


@pytest.mark.parametrize(
    ("seconds", "shown"), [(-3, "0s"), (59.9, "59s"), (3725, "1h2m"), (3605, "1h"), (95 * 86400 + 7200, "95d2h")]
)
def test_an_age_shows_its_two_largest_units(seconds, shown):
    assert format_age(timedelta(seconds=seconds)) == shown
