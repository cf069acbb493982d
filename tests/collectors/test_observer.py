from tests.support import BRIEF, PROGRAMS


def test_a_steps_live_children_are_its_own_work(shell):
    target = f"workload.target={PROGRAMS / 'steps.py'}:with_a_child"
    trial = shell.trial("workload=python", target, *BRIEF, "measure.min_steps=10")
    (rank,) = trial["launches"][0]["ranks"]
    used = rank["observed"]["user_seconds"] + rank["observed"]["system_seconds"]
    assert used > 0.03 * (rank["steps"] - 1)
