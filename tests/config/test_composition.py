import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from expt.config import deferred, overrides, trees, typed
from expt.config.groups import Groups
from expt.errors import BadInput
from expt.hardware import machine
from tests.support import config_of, trials_of


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        ("threading=omp61", r"^threading: .*Did you mean omp\d"),
        ("threding=omp2", r"^threding: .*Did you mean threading"),
        ("+threading.intra=3", r"^threading.intra: .*Did you mean threading.intra_op"),
        ("+foo=1", r"^foo: .*vars.foo"),
        ("repeats=3", r"Did you mean measure.repeats"),
        ("workload.bach=3", r"Did you mean workload.batch"),
        ("threading.intra_op=many", r"^threading.intra_op: must be a whole number"),
        ("threading.intra_op=true", r"must be a whole number"),
        ("measure.repeats=0", r"^measure.repeats: must be at least 1"),
        ("measure.seconds=nan", r"must be a number"),
        ("runtime.onednn=default", r"For the default, write null"),
        ("runtime.allocator=tcmaloc", r"Did you mean tcmalloc"),
        ("placement.ranks=99999999", r"at most 16384"),
        ("launcher=local,slurm", r"cannot be swept"),
        ("launcher.gpus=0,1", r"launcher.gpus=\[0,1\]"),
        ("launcher.gpus=[0,0]", r"twice"),
        ("launcher.partition=work", r"Add launcher=slurm"),
        ("placement=explicit placement.cpus=0-3,8-11", r"placement.cpus=\["),
        ("placement=explicit placement.cpus=[3-1]", r"^placement.cpus: .*empty"),
        ("placement.cpus=[0]", r"placement=explicit"),
        ("+vars.i=range(100000000)", r"limit of 10,000"),
        ("+vars.i=shuffle(range(100000000))", r"limit of 10,000"),
        ("+vars.i=range(200) +vars.j=range(200)", r"40,000 trials"),
        ("+env.CUDA_VISIBLE_DEVICES=0", r"launcher.gpus"),
        ("threading.name=omp1,omp2", r"Write threading=OPTION"),
        ("measure=3", r"is a section"),
        ("workload=command", r"after `--`"),
        ("+vars.bs=1 -- echo ${vars.bss}", r"Did you mean vars.bs"),
        ("-- echo ${HOME}", r"literal"),
        ("precision=float32,mixed -- echo ${launch.id}", r"never refers to it"),
        ("workload.metric=rate -- true", r"^workload.metric: has 0 groups"),
        ("hydra/launcher=submitit_slurm", r"launcher=slurm"),
        ("study=kfak", r"Did you mean kfac"),
        ("precision=float16", r"precision=mixed"),
    ],
)
def test_bad_input_names_the_key_and_the_way_out(arguments, said):
    with pytest.raises(BadInput, match=said) as error:
        trials_of(*arguments.split())
    assert len(str(error.value).splitlines()) <= 2


def test_trials_are_named_after_what_varies():
    trials = trials_of("threading=omp1,omp2", "precision=mixed", "+vars.n=range(1,3)")
    assert [trial.name for trial in trials] == [
        f"threading={threads} vars.n={n}" for threads in ("omp1", "omp2") for n in (1, 2)
    ]


@pytest.mark.slow
def test_globs_and_hydras_sweeper_params_make_axes():
    assert len(trials_of("threading=glob(omp*,exclude=omp1*)")) == 5
    assert len(trials_of("+hydra.sweeper.params.threading='omp1,omp2'")) == 2


def test_a_value_beats_a_group_in_any_order():
    threading = config_of("threading.inter_op=1", "threading=omp8").threading
    assert (threading.intra_op, threading.inter_op, threading.omp) == (8, 1, 8)


def test_each_workload_takes_the_keys_that_it_has():
    matmul, stream = trials_of("workload=matmul,stream", "workload.batch=4", "workload.mib=8")
    assert (matmul.config.workload.batch, stream.config.workload.mib) == (4, 8)


def test_text_stays_as_it_was_typed():
    config = config_of("+env.V=1.10", "+env.B=true", "+vars.p=/données/é t", "+vars.q=a=b")
    assert config.env == {"V": "1.10", "B": "true"}
    assert config.vars == {"p": "/données/é t", "q": "a=b"}


def test_only_unescaped_references_are_filled_at_launch():
    argv = config_of("--", "echo", "${launch.id}", r"\${launch.id}", r"\${HOME}").workload.argv
    assert deferred.filled(argv, {"id": "x"}, {}) == ("echo", "x", "${launch.id}", "${HOME}")


def test_a_trials_own_overrides_repeat_it():
    sweep = ("threading=omp1,omp2", "+vars.s='a b','c,d'", "--", "echo", "${vars.s}", r"\${x}")
    for trial in trials_of(*sweep):
        assert config_of(*trial.overrides) == trial.config


@pytest.mark.parametrize("text", ["", "# name: slurm\n", "mpi: pmi2\n", "name:\n"])
def test_a_launchers_file_that_names_no_scheduler_is_refused(tmp_path, text):
    (tmp_path / "launcher").mkdir()
    (tmp_path / "launcher/cluster.yaml").write_text(text)
    with pytest.raises(BadInput, match=r"cluster\.yaml: names no scheduler.*name: slurm"):
        config_of("--config-dir", tmp_path, "launcher=cluster")


def test_a_site_keeps_its_settings_in_a_file(tmp_path):
    (tmp_path / "notre café/launcher").mkdir(parents=True)
    text = "defaults: [slurm]\npartition: work\nsetup: [module load python]\n"
    (tmp_path / "notre café/launcher/site.yaml").write_text(text)
    launcher = config_of("--config-dir", tmp_path / "notre café", "launcher=site").launcher
    assert (launcher.name, launcher.partition, launcher.setup) == (
        "slurm",
        "work",
        ("module load python",),
    )


VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text(st.characters(codec="utf-8")),
    lambda inner: st.lists(inner, max_size=3),
    max_leaves=5,
)


@given(VALUES)
def test_any_value_survives_being_spelled_and_parsed(value):
    assert overrides.parse(f"vars.x={overrides.spell(value)}", list) == ("vars.x", [value])


CHOICES = {
    "placement": ["compact", "spread", "shared"],
    "threading": ["default", "omp2", "interop1"],
    "precision": ["float32", "mixed"],
    "threading.intra_op": ["1", "3"],
    "placement.gpus_per_rank": ["0", "2"],
    "precision.xla": ["true", "false"],
    "vars.a": ["1", "x", "[1,2]", "{b:1.5}", "${threading.name}"],
}


@pytest.mark.slow
@settings(max_examples=12)
@given(
    st.fixed_dictionaries(
        {"launcher": st.sampled_from([["local"], ["gpu_pool"]])},
        optional={
            k: st.lists(st.sampled_from(v), min_size=1, max_size=2, unique=True)
            for k, v in CHOICES.items()
        },
    ).filter(lambda axes: sum(len(values) > 1 for values in axes.values()) <= 3)
)
def test_a_sweep_equals_hydra_composing_each_trial(axes):
    for trial in trials_of(*(f"{name}={','.join(values)}" for name, values in axes.items())):
        forced = [
            f"++{text}" if "." in text.partition("=")[0] else text for text in trial.overrides
        ]
        tree = trees.with_defaults(Groups().through_hydra(forced)[0], "matmul")
        if tree["placement"]["gpus_per_rank"] not in (0, "auto"):
            tree["workload"] |= {"batch": 1024, "calls": 16}
        tree["placement"]["cpu_quota"] = machine.this_topology().cpu_quota
        tree["shell"] = {}
        assert trial.config == typed.build(trees.resolved(tree))


@pytest.mark.parametrize(
    ("overrides", "ending"),
    [
        (["threading.intra=2"], "Did you mean threading.intra_op?"),
        (["placement.memory=locl"], "Did you mean local?"),
        (["+vars.mean=1", "+vars.a=${qqqqqqqqqqqqqq}"], "not found.\nFor a literal ${ write \\${."),
    ],
)
def test_a_suggestion_is_made_only_where_something_is_near(overrides, ending):
    with pytest.raises(BadInput) as raised:
        trials_of(*overrides)
    assert str(raised.value).endswith(ending)


def test_trials_that_share_some_references_each_get_their_own_values():
    words = ("${vars.a}", "${threading.intra_op}", "${env.B}")
    swept = ("+vars.a=1,2", "threading.intra_op=1,2", "runtime.onednn=false,true")
    trials = trials_of(*swept, "+env.B='${vars.a}x'", "--", "echo", *words)
    assert len({trial.name for trial in trials}) == 8
    for config in (trial.config for trial in trials):
        a, threads = config.vars["a"], config.threading.intra_op
        assert config.workload.argv == ("echo", str(a), str(threads), f"{a}x")
    assert [trial.config.runtime.onednn for trial in trials] == [False, True] * 4
