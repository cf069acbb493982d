import contextlib

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from expt.driver import planning
from expt.errors import BadInput
from tests.support import machine_of, trials_of, write_sysfs

MINE = """\
# @package _global_
defaults:
  - override /placement: spread
hydra:
  sweeper:
    params:
      +vars.n: 1,2
cases:
  - {workload.m: 8, workload.n: 16}
  - {workload.m: 32, workload.n: 64}
exclude:
  - {vars.n: 2, workload.m: 32}
threading:
  intra_op: 3
precision:
  xla: on
env:
  MODE: on
  VERSION: 1.10
"""


@pytest.fixture
def study(tmp_path):
    def trials(text, *arguments):
        (tmp_path / "study").mkdir(exist_ok=True)
        (tmp_path / "study/mine.yaml").write_bytes(text.encode() if isinstance(text, str) else text)
        return trials_of("--config-dir", tmp_path, "study=mine", *arguments)

    return trials


def test_cases_go_together_and_exclusions_drop_out(study):
    trials = study(MINE)
    points = [(t.config.workload.m, t.config.workload.n, t.config.vars["n"]) for t in trials]
    assert points == [(8, 16, 1), (8, 16, 2), (32, 64, 1)]
    config = trials[0].config
    assert (config.placement.name, config.precision.xla) == ("spread", True)
    assert config.env == {"MODE": "on", "VERSION": "1.10"}


def test_the_command_line_overrides_any_part(study):
    trials = study(MINE, "vars.n=7", "threading=omp4", "placement=compact", "workload.n=5")
    assert {(t.config.threading.intra_op, t.config.placement.name) for t in trials} == {
        (4, "compact")
    }
    assert [(t.config.workload.m, t.config.workload.n) for t in trials] == [(8, 5), (32, 5)]
    assert len(study(MINE, "exclude=[]")) == 4


@pytest.mark.slow
@pytest.mark.parametrize(
    "saved",
    [MINE.encode("utf-8-sig"), MINE.replace("\n", "\r\n"), MINE.strip()],
)
def test_other_editors_files_read_the_same(study, saved):
    assert study(saved) == study(MINE)


def test_a_file_in_another_encoding_is_refused_by_name(study):
    with pytest.raises(BadInput, match=r"mine\.yaml: is not UTF-8 text"):
        study(MINE.encode("utf-16"))


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        ("  intra_op", "\tintra_op", "line 14: .*tabs"),
        ("threading:\n", "threading:\xa0\n", "line 14: .*Line 13 holds a no-break space"),
        ("intra_op", "Intra_Op", "line 14: .*Did you mean threading.intra_op"),
        ("threading:", "Threading:", "line 14: .*Did you mean threading"),
        ("intra_op: 3", "intra_op: -3", "line 14: .*at least 0"),
        ("spread", "Spread", "line 3: .*Did you mean spread"),
        ("1,2", "range(99999999)", "line 7: .*limit"),
        ("vars.n: 2,", "precision: bflaot16,", "line 12: .*Did you mean bfloat16"),
        ("vars.n: 2,", "workload.btach: 2,", "line 12: .*Did you mean workload.batch"),
        ("env:", "threading:", "line 17: .*repeated"),
        ("MODE: on", "MODE: &a [*a]", "line 18: .*nested"),
    ],
)
def test_a_mistake_is_named_with_its_file_and_line(study, old, new, said):
    with pytest.raises(BadInput, match=f"mine.yaml, {said}"):
        study(MINE.replace(old, new))


@pytest.mark.slow
@settings(max_examples=40)
@given(st.integers(0, len(MINE)), st.integers(0, 9), st.text(":-{}[], \n$a1", max_size=3))
def test_a_damaged_study_never_crashes(study, start, length, patch):
    with contextlib.suppress(BadInput):
        assert study(MINE[:start] + patch + MINE[start + length :])


def planned(tmp_path, topology, *arguments):
    where = f"placement.topology={write_sysfs(tmp_path, topology)}"
    return planning.plan_sweep(trials_of(where, *arguments)).trials


@pytest.mark.slow
@pytest.mark.parametrize(("sockets", "nodes"), [(2, 1), (1, 4)])
def test_process_split_has_the_original_rows_on_64_cores(tmp_path, sockets, nodes):
    plans = planned(tmp_path, machine_of(sockets, nodes, 8 // nodes, 8, 2), "study=process_split")
    rows = [
        (len(p.spec.ranks), p.resolved["intra_op"], p.resolved["inter_op"], p.resolved["batch"])
        for p in plans
    ]
    assert rows == 2 * [(1, 64, 64, 2048), (2, 32, 32, 1024), (4, 16, 16, 512), (8, 8, 8, 256)]
    assert {len(rank.cpus) for plan in plans[:4] for rank in plan.spec.ranks} == {64}
    assert [len(plan.spec.ranks[0].cpus) for plan in plans[4:]] == [64, 32, 16, 8]


def test_core_binding_scales_from_two_cores_to_a_rank_a_chiplet(tmp_path):
    small = planned(tmp_path / "a", machine_of(cores=2), "study=core_binding")
    assert {(len(plan.spec.ranks), plan.trial.config.measure.repeats) for plan in small} == {(1, 3)}
    large = planned(tmp_path / "b", machine_of(1, 4, 2, 8), "study=core_binding")
    assert {(len(plan.spec.ranks), len(plan.spec.ranks[0].cpus)) for plan in large} == {
        (8, 1),
        (8, 8),
    }


def test_precision_matrix_falls_back_to_the_cpu_and_says_so(shell):
    plan = shell.json("plan", "study=precision_matrix", "launcher.gpus=[]")
    assert len(plan["trials"]) == 6
    assert {trial["config"]["measure"]["repeats"] for trial in plan["trials"]} == {3}
    assert "no GPU" in plan["notes"][0]


def test_a_note_names_those_of_its_keys_that_were_overridden(shell):
    def note(*overrides):
        plan = shell.json("plan", "study=precision_matrix", "launcher.gpus=[]", *overrides)
        return plan["notes"][0]

    assert note("measure.seconds=1").endswith("three repeats.")
    assert note("measure.repeats=7").endswith("Overridden in this sweep: measure.repeats.")


@pytest.mark.parametrize(
    ("arguments", "idle"),
    [
        (["--", "echo", "${vars.a}"], ["vars.b"]),
        (["--", "echo", "${vars.a}", "${vars.b}"], []),
        (["+env.B=${vars.b}", "workload.m=${vars.a}"], []),
        (["workload=matmul"], ["vars.a", "vars.b"]),
        (["workload=python", "workload.target=tests.programs.dense:build"], []),
    ],
)
def test_a_swept_value_that_changes_nothing_gets_a_note(arguments, idle):
    notes = planning.plan_sweep(
        trials_of("+vars.a=1,2", "+vars.b=3,4", "+vars.c=5", *arguments)
    ).notes
    assert [
        x.text.split()[0] for x in notes if (x.code, x.severity) == ("idle_var", "doubt")
    ] == idle


@pytest.mark.slow
@pytest.mark.parametrize(("name", "count"), [("kfac", 6), ("matpow", 4), ("process_split", 4)])
def test_shipped_studies_fit_two_cores(tmp_path, name, count):
    assert len(planned(tmp_path, machine_of(cores=2), f"study={name}")) == count
