"""Waiting for a device that has no events, on a model of its queue."""

import itertools

import pytest

from expt.hook._expt_hook.core.syncs import Syncs

WINDOW = 2.0


def waits(host, device, depth):
    """Returns the number of each call that was waited for, and its end."""
    syncs, now, ends, found = Syncs(WINDOW), 1000.0, [0.0] * depth, []
    for number in range(5000):
        now = max(now + host, ends[-depth])
        ends.append(max(now, ends[-1]) + device)
        if syncs.is_due(now):
            now = ends[-1]
            syncs.note_wait(now)
            found.append((number, now))
    return found[3:]


@pytest.mark.parametrize("depth", [2, 1000])
@pytest.mark.parametrize(("host", "device"), [(0.0001, 0.05), (0.005, 0.008), (0.015, 0.004)])
def test_waiting_costs_short_steps_a_hundredth_at_most(host, device, depth):
    (first, start), *_, (last, end) = waits(host, device, depth)
    assert (end - start) / (last - first) <= max(host, device) * 1.0101


@pytest.mark.parametrize("depth", [2, 1000])
def test_long_steps_are_waited_for_only_at_a_windows_ends(depth):
    gaps = [b - a for (_, a), (_, b) in itertools.pairwise(waits(0.2, 0.3, depth))]
    assert min(gaps) >= WINDOW - 1e-6 and max(gaps) < WINDOW + 0.6


def test_a_quick_host_does_not_queue_minutes_of_work():
    assert max(b - a for (_, a), (_, b) in itertools.pairwise(waits(0.0001, 0.5, 1000))) < 0.6
