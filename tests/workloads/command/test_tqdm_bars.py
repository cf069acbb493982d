"""The output here comes from tqdm itself, driven by a clock that the test moves."""

import io

import pytest
import tqdm
from hypothesis import given
from hypothesis import strategies as st

from expt.errors import LaunchError


class Script:
    def __init__(self):
        self.now, self.printed = 1e9, io.StringIO()

    def loop(self, seconds, **options):
        """Yields within each step."""
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(tqdm.std, "time", lambda: self.now)
            patch.setattr(tqdm.tqdm, "monitor_interval", 0)
            for each in tqdm.tqdm(seconds, file=self.printed, miniters=1, **options):
                self.now += each
                yield

    def run(self, seconds, **options):
        list(self.loop(seconds, **options))
        return self.printed.getvalue()


def test_a_bar_that_slows_to_seconds_a_step_is_read_whole(read):
    printed = Script().run([0.5] * 10 + [2] * 10)
    assert "it/s" in printed
    assert "s/it" in printed
    assert read(printed, "tqdm", items_per_step=32) == pytest.approx(32 * 20 / 25, rel=0.005)


@pytest.mark.slow
@given(
    st.lists(st.floats(0.01, 5), min_size=5, max_size=40).filter(lambda steps: sum(steps) > 6),
    st.sampled_from([{}, {"unit": "batch"}, {"unit_scale": True}, {"desc": "Epoch 1/2"}]),
    st.booleans(),
)
def test_a_finished_bar_gives_its_count_over_its_time(reading, steps, options, has_total):
    found = reading(Script().run(steps if has_total else iter(steps), **options), "tqdm")
    assert abs(len(steps) / sum(steps) / found.throughput - 1) <= found.rounding * 1.01 + 1e-6
    assert found.rounding < 0.01


def test_bars_that_are_wiped_or_unfinished_are_read_by_their_clock(reading):
    printed = Script().run([0.03] * 1000, leave=False)
    for part in (printed, printed[: len(printed) // 2]):
        found = reading(part, "tqdm")
        assert found.throughput == pytest.approx(1 / 0.03, rel=0.01)
        assert found.rounding > 0.03


def test_skip_drops_the_first_steps_and_a_resumed_bar_starts_at_its_count(read):
    assert read(Script().run([30] + [0.25] * 200), "tqdm", skip=1) == pytest.approx(4, rel=0.01)
    resumed = Script().run([0.25] * 100, initial=900, total=1000)
    assert read(resumed, "tqdm") == pytest.approx(4, rel=0.01)


@pytest.mark.slow
def test_of_several_bars_the_training_steps_are_timed(reading):
    script = Script()
    script.run([0.001] * 5000, unit="B", unit_scale=True)
    for _ in script.loop([0] * 3, desc="epochs"):
        script.run([0.1] * 100)
        script.run([0.5] * 40, desc="Validation")
    found = reading(script.printed.getvalue(), "tqdm")
    assert found.throughput == pytest.approx(10, rel=0.01)
    assert "100 it" in found.notes[0].text


def test_a_bar_too_short_for_its_clock_is_refused(read):
    with pytest.raises(LaunchError, match="whole seconds"):
        read(Script().run([0.01] * 30, leave=False), "tqdm")
