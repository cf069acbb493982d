from statistics import fmean

import pytest
from hypothesis import given
from hypothesis import strategies as st

from expt.execution.turns.order import sequence, turn_count

COUNTS = st.lists(st.integers(1, 80), min_size=1, max_size=16)


def test_two_launches_go_in_the_order_abba():
    assert sequence([4, 4]) == [
        *((0, 0.25), (1, 0.25), (1, 0.5), (0, 0.5)),
        *((0, 0.75), (1, 0.75), (1, 1.0), (0, 1.0)),
    ]


@given(COUNTS)
def test_every_launch_gets_its_whole_window_in_equal_turns(counts):
    turns = sequence(counts)
    for launch, count in enumerate(counts):
        shares = [share for n, share in turns if n == launch]
        assert shares == [(n + 1) / count for n in range(count)]


@given(st.integers(2, 16), st.floats(0.08, 30))
def test_a_steady_drift_meets_launches_with_equal_windows_alike(launches, seconds):
    turns = sequence([turn_count(seconds, 0)] * launches)
    middles = [fmean(at for at, (n, _) in enumerate(turns) if n == x) for x in range(launches)]
    assert middles == pytest.approx([middles[0]] * launches)


def test_a_launch_with_few_turns_has_them_spread_over_the_others():
    turns = sequence([40, 2])
    assert [at for at, (launch, _) in enumerate(turns) if launch == 1] == [9, 30]


@pytest.mark.parametrize(
    ("window", "step", "count"), [(2, 0.001, 40), (2, 0.3, 6), (2, 5, 1), (0, 0, 1), (0.2, 0, 4)]
)
def test_a_turn_is_50_ms_or_a_step(window, step, count):
    assert turn_count(window, step) == count
