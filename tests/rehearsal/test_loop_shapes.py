"""The ways in which scripts end their loops and do things now and then. The clock is injected."""

import runpy

import pytest
from pytest import approx

from tests.rehearsal.test_forecast import check, codes, train
from tests.rehearsal.virtual import rehearse, unobserved


def evaluate(job):
    job.wait(1)
    for _ in job.loader(500):
        job.validate(0.03)


def behind_a_flag(job):
    for step in range(1, 20_001):
        job.update(0.05)
        is_due = step % 1000 == 0
        if is_due:
            evaluate(job)


def behind_a_continue(job):
    for step in range(20_000):
        job.update(0.05)
        if step % 1000 != 999:
            continue
        evaluate(job)


def inside_the_logging(job):
    state = {"step": 0}
    for _ in range(20_000):
        job.update(0.05)
        state["step"] += 1
        if state["step"] % 100 == 0:
            print(end="")
            if state["step"] % 1000 == 0:
                evaluate(job)


def only_later_on(job):
    for step in range(1, 20_001):
        job.update(0.05)
        if step % 500 == 0 and step >= 10_000:
            evaluate(job)


def once_in_each_epoch(job):
    for _ in range(40):
        for number, _ in enumerate(job.loader(390), 1):
            job.update(0.05)
            if number % 200 == 0:
                evaluate(job)


def never_within_an_epoch(job):
    for _ in range(40):
        for number, _ in enumerate(job.loader(300)):
            job.update(0.05)
            if (number + 1) % 500 == 0:
                evaluate(job)


def from_the_tenth_epoch(job):
    for epoch in range(40):
        for _ in job.loader(500):
            job.update(0.05)
        if epoch >= 10:
            evaluate(job)


def capped_epochs(job):
    for _ in range(30):
        samples = 0
        for _ in job.loader(10_000):
            job.update(0.05)
            samples += 32
            if samples >= 3200:
                break


def early_stopping(job):
    worse = 0
    for epoch in range(300):
        for _ in job.loader(100):
            job.update(0.01)
        worse += 1
        if epoch % 5 == 4:
            worse = 0
        if worse >= 10:
            break


def limit_behind_a_flag(job):
    for step in range(10**6):
        job.update(0.05)
        done = step + 1
        is_over = done >= 5e3
        if is_over:
            break


def restarted_loader(job):
    batches = job.loader(1000, restart=10)
    for _ in range(20_000):
        if next(batches, "end") == "end":
            next(batches := job.loader(1000, restart=10))
        job.update(0.05)


def stages(job):
    for seconds, epochs in [(0.02, 10), (0.04, 10), (0.08, 20)]:
        train(job, epochs, seconds)


class Trainer:
    def run(self, job, epochs, seconds):
        train(job, epochs, seconds)


def phases_through_a_method(job):
    trainer = Trainer()
    trainer.run(job, 10, 0.02)
    trainer.run(job, 40, 0.05)


@pytest.mark.parametrize(
    "script",
    [
        *(behind_a_flag, behind_a_continue, inside_the_logging, only_later_on, once_in_each_epoch),
        *(never_within_an_epoch, from_the_tenth_epoch, capped_epochs, early_stopping),
        *(limit_behind_a_flag, restarted_loader, stages, phases_through_a_method),
    ],
)
def test_its_time_is_forecast(script):
    check(script, error=0.03, longest=45)


def evaluate_if_due(job, step):
    if step % 1000 == 999:
        evaluate(job)


def in_a_helper(job):
    for step in range(20_000):
        job.update(0.05)
        evaluate_if_due(job, step)


def since_the_last_time(job):
    last = 0
    for step in range(20_000):
        job.update(0.05)
        if step - last >= 1000:
            evaluate(job)
            last = step


def after_the_only_epoch(job):
    for _ in range(1):
        for _ in job.loader(2000):
            job.update(0.05)
        evaluate(job)


@pytest.mark.parametrize("script", [in_a_helper, since_the_last_time, after_the_only_epoch])
def test_work_that_cannot_be_triggered_is_named_and_widens_the_interval(script):
    (reading, _), real = rehearse(script), unobserved(script)
    assert "untried_part" in codes(reading)
    assert reading.forecast.seconds < real.now < reading.forecast.interval[1]


@pytest.mark.parametrize("epochs", [0, 1])
def test_a_later_phase_too_short_to_hurry_does_not_lead_to_the_scripts_end(epochs):
    def script(job):
        train(job, 20, 0.03)
        train(job, epochs, 0.03, length=5)
        job.is_done = True

    reading, job = rehearse(script)
    assert reading.forecast.seconds == approx(180, rel=0.01) and not hasattr(job, "is_done")


def test_a_branch_of_one_rank_alone_does_not_move_the_step_at_which_all_take_another():
    def evaluated_after(rank):
        updates = []

        def script(job):
            for step in range(1, 10**5):
                job.update(0.05)
                if rank == 0 and step % 5000 == 0:
                    job.wait(0.01)
                if step % 3000 == 0:
                    updates.append(job.samples)
                    job.wait(0.01)

        rehearse(script)
        return updates

    assert evaluated_after(0) == evaluated_after(1) != []


@pytest.mark.parametrize(
    ("name", "test", "use", "is_named"),
    [
        ("report", "trainer.iter_num % 500 == 0", "trainer.add(report)", True),
        ("on_epoch_end", "epoch % 5 == 4", "", True),
        ("training_step", "batch_idx % self.every == 0", "", True),
        ("training_step", "batch_idx % 5 == 0", "", False),
        ("collate", "len(batch) % multiple", "Loader(collate)", False),
        ("main", "exists('epoch%d.pt' % n)", "run(main)", False),
        ("unused", "step % 500 == 0", "", False),
    ],
)
def test_rare_work_in_a_callback_widens_the_interval(tmp_path, name, test, use, is_named):
    (tmp_path / "job.py").write_text(f"""\
def {name}(*_):
    if {test}:
        evaluate()
def script(job):
    for _ in range(50_000):
        job.update(0.01)
if __name__ == "__main__":
    {use or "pass"}
""")
    reading, _ = rehearse(runpy.run_path(tmp_path / "job.py")["script"])
    assert any("job.py:3" in note.text for note in reading.notes) == is_named
    assert (reading.forecast.interval[1] > 1.5 * reading.forecast.seconds) == is_named
