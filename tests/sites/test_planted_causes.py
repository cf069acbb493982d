"""`expt explain` on a function with a cause of 20 ms planted in it.

A busy machine lengthens a sleep, so how close the sizes are is shown by the benchmark `planted`.
"""

import pytest

from expt.store import explanations
from expt.store.profiles import PARTS
from tests.support import PROGRAMS, by_name, findings_of_program

CAUSE = "workload.args.cause"
LEAST_MS = 0.8 * 20


@pytest.fixture(scope="module")
def causes(module_shell):
    step = ("workload=python", f"workload.target={PROGRAMS}/causes.py:build")
    brief = ("measure.repeats=1", "measure.seconds=1", "measure.warmup=0.1")
    return module_shell.json(*step, f"+{CAUSE}=none,loader,prefetched,operation,python", *brief)


@pytest.mark.alone
@pytest.mark.parametrize(
    ("healthy", "cause", "name", "findings", "said"),
    [
        ("prefetched", "loader", "input", {"input_bound"}, "the slowest stage is Map"),
        ("none", "operation", "EagerPyFunc", set(), ""),
        ("none", "python", "python", {"python_bound"}, "causes.py:4"),
    ],
)
def test_a_planted_cause_is_named_first(module_shell, causes, healthy, cause, name, findings, said):
    pair = ("--trial", f"{CAUSE}={healthy}", "--against", f"{CAUSE}={cause}")
    found = module_shell.json("explain", *pair)
    (well, ill), first = found["trials"], found["differences"][0]
    assert first["name"] == name and LEAST_MS <= first["ms"] <= ill["step_ms"]
    assert min(ill["step_ms"], ill["unprofiled_step_ms"]) >= 20
    assert (findings_of_program(well), findings_of_program(ill)) == (set(), findings)
    assert said in " ".join(finding["message"] for finding in ill["findings"])
    for trial in well, ill:
        assert tuple(trial["parts"]) == PARTS
        assert sum(trial["parts"].values()) == pytest.approx(trial["step_ms"])
        assert {op["name"]: op["calls"] for op in trial["operations"]}["PyFunc"] == 1

    store = module_shell.folder()
    traces = explanations.trace_files(store, explanations.load(store)[0])
    assert sum(name.endswith(".xplane.pb") for name in traces) == 2
    before, after = by_name(causes), by_name(module_shell.json("report"))
    assert [x["launches"] for x in after.values()] == [x["launches"] for x in before.values()]
    assert findings_of_program(after[f"{CAUSE}={cause}"]) == findings
