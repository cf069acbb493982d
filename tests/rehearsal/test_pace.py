"""A real job's steps and progress, from the hook's reports."""

from pytest import approx

from expt.hook._expt_hook.protocol import Call, Limit, Place, Position, Rested, Source
from expt.rehearsal.pace import Pace

FORWARD, UPDATE, PREDICT = range(3)


def watched():
    pace = Pace(None)
    for number, kind in enumerate(("forward", "optimizer", "predict")):
        pace.add(
            Source(number, 1, kind, kind, "t.py", number, kind == "optimizer", "float32", False)
        )
    return pace


def test_validation_is_in_the_time_but_not_in_the_steps_or_the_samples():
    pace, now = watched(), 0.0
    validation, step = [(PREDICT, 500)] * 3, [(FORWARD, 8), (FORWARD, 8), (UPDATE, None)]
    for source, samples in validation + step * 6 + validation + step * 5:
        pace.add(Call(source, now, now := now + 1, samples))
    pace.count_samples()
    assert (pace.steps, pace.samples, pace.last_end - pace.first_end) == (10, 160, 33)
    assert (pace.step_seconds, pace.forward_seconds, pace.longest_gap) == (30, 20, 6)


def test_steps_that_were_only_counted_are_taken_to_be_like_those_before():
    pace, now = watched(), 0.0
    step = [(FORWARD, 8), (UPDATE, None)]
    for source, samples in step * 5:
        pace.add(Call(source, now, now := now + 1, samples))
    pace.add(Rested(updates=10, end=(now := now + 45)))
    for source, samples in step * 3:
        pace.add(Call(source, now, now := now + 1, samples))
    pace.count_samples()
    assert (pace.steps, pace.samples, pace.step_seconds) == approx((17, 8 * 17, 2 * 17))
    assert pace.last_end - pace.first_end == 2 * 7 + 45


def done_at(*positions):
    pace = watched()
    pace.add(Call(UPDATE, 0, 1))
    for lefts, limits in positions:
        pace.add(Position(UPDATE, 1, [Place(*x) for x in enumerate(lefts)], limits))
    return pace.done


def test_progress_is_towards_the_nearest_end_that_can_be_seen():
    assert done_at(([9, 99], []), ([7, 49], [])) == approx(0.25, abs=0.001)
    assert done_at(([4, None], []), ([3, None], [])) == 0.25
    assert done_at(([None, 99], []), ([None, 9], [])) is None
    assert done_at(([9, 99], [Limit("most", 100)]), ([9, 49], [Limit("most", 50)])) == 0.5
    assert done_at(*(([None], [Limit("patience", gap)]) for gap in (5, 2, 5, 1))) is None
