import random
import subprocess
from statistics import fmean

import pytest

from expt.analysis.scheduling import schedule
from expt.analysis.summary import results
from expt.cli import invocation
from expt.errors import FailureKind
from expt.report import answer, winner
from expt.report.ranking import standing
from expt.search import course, space
from expt.store.records import Failure, Sweep
from tests.search.simulation import run_search, search_of
from tests.support import config_of, launch_of, machine_of, need_numactl, trials_of

AXES = ("+vars.a=0,1", "+vars.b=0,1", "+vars.c=0,1", "+vars.d=0,1", "+vars.e=0,1,2,3")
SPACE = trials_of(*AXES, "tune.budget=1000")


def landscape(a, b, c, d, e):
    """The allocator matters less once oneDNN is on, and XLA spoils both."""
    return 100 * (1.6 if c else (2.6 + 0.2 * e if a else 1 + 0.45 * e)) * 1.1**b


def simulated_sweep(mean_of, seed, trials=SPACE, latency=lambda **_: 1):
    sweep, chance = search_of(trials), random.Random(seed)

    def launch(key, config):
        rate = mean_of(**config.vars) * chance.lognormvariate(0, 0.06)
        metrics = {"step_ms_p99": latency(**config.vars)}
        return launch_of(key.trial, key.repeat, rate, phase=key.phase, metrics=metrics)

    return run_search(sweep, launch)


def replayed(sweep, records):
    return results.summarize(
        sweep, records, {}, {}, course.recover(sweep, schedule.by_trial(records))
    )


def simulate(*arguments):
    result, records = simulated_sweep(*arguments)
    return result.tuning, records


@pytest.mark.slow
def test_the_search_nears_the_best_in_a_third_of_the_grids_launches_and_reports_honestly():
    best, shares, covered = landscape(1, 1, 0, 0, 3), [], []
    for seed in range(20):
        tuning, records = simulate(landscape, seed)
        truth = landscape(**tuning.winner.trial.config.vars)
        shares.append(truth / best)
        covered.append(tuning.interval[0] <= truth / 100 <= tuning.interval[1])
        assert len(records) <= len(SPACE) * 5 / 3
        fresh = [x for x in tuning.winner.launches if x.key.phase == "confirm"]
        assert 2 <= len(fresh) <= 3
    assert fmean(share >= 0.95 for share in shares) >= 0.9
    assert fmean(covered) >= 0.85


@pytest.mark.slow
def test_luck_in_the_search_is_not_reported_as_a_gain():
    trials = trials_of(*AXES, "tune.budget=120")
    assert sum(simulate(lambda **_: 100, seed, trials)[0].beats_stock for seed in range(15)) <= 1


def test_the_budget_bounds_the_launches():
    tuning, records = simulate(landscape, 0, trials_of(*AXES, "tune.budget=60"))
    assert sum(record.seconds for record in records) <= 60
    assert tuning.beats_stock


def test_a_latency_limit_rules_out_the_fastest_and_failures_do_not_stop_the_search():
    limited = trials_of(*AXES, "tune.max_latency_ms=10")
    tuning, _ = simulate(
        lambda **v: 0 if v["d"] else landscape(**v), 0, limited, lambda a, **_: 5 + 20 * a
    )
    assert (tuning.winner.trial.config.vars["a"], tuning.winner.trial.config.vars["d"]) == (0, 0)


def test_a_setting_over_the_latency_limit_is_never_ranked_best():
    limited = trials_of("+vars.a=0,1", "tune.max_latency_ms=10")
    result, _ = simulated_sweep(lambda a: 200 - 100 * a, 0, limited, lambda a: 20 - 15 * a)
    (ranking,) = result.rankings()
    assert [standing(one) for one in ranking] == ["best", "over limit"]
    assert ranking[0] is result.tuning.chosen
    assert ranking[1].ratio_to_best == pytest.approx(2, rel=0.15)


def test_a_search_with_no_winner_says_why():
    limited = trials_of("+vars.a=0,1", "tune.max_latency_ms=10")
    late, records = simulated_sweep(lambda a: 100, 0, limited, lambda a: 20 - 5 * a)
    assert "max_latency_ms=10; the lowest p99 was 15 ms" in answer.tuning_sentence(late)
    assert "all failed" in answer.tuning_sentence(simulated_sweep(lambda a: 0, 0, limited)[0])
    begun = replayed(late.sweep, records[:1])
    assert "unfinished" in answer.tuning_sentence(begun)


def test_no_time_is_held_back_while_there_is_nothing_to_confirm():
    short = trials_of("+vars.a=0,1,2,3", "tune.max_latency_ms=10", "tune.budget=12")
    tuning, _ = simulate(lambda a: 100, 0, short, lambda a: 5 if a == 3 else 20)
    assert tuning.chosen.trial.config.vars == {"a": 3}


def test_the_search_ends_with_a_choice_even_if_the_stock_settings_always_crash():
    tuning, _ = simulate(lambda **v: landscape(**v) * any(v.values()), 0)
    assert (tuning.is_stock_usable, tuning.gain, tuning.chosen) == (False, None, tuning.winner)


def test_a_budget_that_covers_only_stock_gives_no_verdict():
    result, _ = simulated_sweep(landscape, 0, trials_of(*AXES, "tune.budget=4"))
    assert "raise tune.budget" in answer.tuning_sentence(result)


def axes_for(*arguments):
    request = invocation.read(arguments).arguments.request()
    wide = space.widened(
        request, trials_of(*arguments)[0].config, machine_of(2, 1, 1, 4, 2), ["jemalloc"]
    )
    return {name: values for name, values in wide.axes.items() if len(values) > 1}


def test_the_space_follows_the_machine_and_respects_what_the_user_fixed():
    derived = axes_for()
    assert derived["placement.ranks"] == [1, 2, 4, 8]
    assert derived["runtime.allocator"] == ["system", "jemalloc"]
    assert {"placement", "placement.smt", "precision.xla", "runtime.onednn"} <= derived.keys()
    assert "precision" not in derived
    chosen = axes_for("runtime.onednn=true", "threading=interop1", "precision=float32,mixed")
    assert not {"runtime.onednn", "threading.inter_op"} & chosen.keys()
    assert "precision" in chosen
    assert "placement.ranks" not in axes_for("--", "true")


def test_tuning_a_command_leaves_a_study_and_a_shell_line_that_both_work(shell):
    need_numactl()
    script = 'echo "rate: 1$TF_ENABLE_ONEDNN_OPTS$TF_NUM_INTEROP_THREADS" "it\'s ${vars.word}"'
    # sh lives long enough to show that it loads no TensorFlow, whose keys must then be asked for.
    script, asked = f"sleep 0.1; {script}", ("runtime.onednn=false,true", "threading.inter_op=0,1")
    fixed = (r"workload.metric='rate: (\S+)'", "+vars.word='a b'", "runtime.allocator=system")
    report = shell.json("tune", *fixed, *asked, "--", "sh", "-c", script)
    assert shell.folder().search_state().is_over
    assert (report["tuning"]["gain"], report["tuning"]["beats_stock"]) == (pytest.approx(111), True)
    folder = shell.folder().path
    line = subprocess.run(["sh", folder / "tuned.sh"], capture_output=True, text=True)
    assert line.stdout == "rate: 111 it's a b\n"
    assert "KMP_" not in (folder / "tuned.sh").read_text()
    assert config_of(f"study={folder}/study/tuned.yaml").runtime.onednn
    assert shell.trial("--config-dir", folder, "study=tuned")["throughput"] == 111
    (
        folder / max(folder.glob("launches/*.json"), key=lambda path: path.stat().st_mtime_ns)
    ).unlink()
    assert shell.json("resume", folder)["tuning"] == report["tuning"]


def test_the_shell_line_gets_a_fresh_folder_and_keeps_the_shells_variables(shell):
    script = 'touch "$0/made" && echo "$0 $EXPT_WORLD_SIZE [$OMP_NUM_THREADS]"'
    stray = {"OMP_NUM_THREADS": "7"}
    command = ("--", "sh", "-c", script, "${launch.dir}")
    done = shell.run("tune", "tune.budget=0.001", "placement=inherit", *command, env=stray)
    assert "hold the default settings" in done.stdout
    said = subprocess.check_output(
        ["sh", shell.folder().path / "tuned.sh"], cwd=shell.path, env=shell.env | stray, text=True
    )
    (made,) = shell.path.glob("tuned.*/made")
    assert said == f"{made.parent} 1 [7]\n"


def test_what_a_shell_line_cannot_carry_is_named():
    plain, *_, rich = trials_of("precision=float32,bfloat16", "precision.xla=false,true")
    assert winner.beyond_the_line(plain) == []
    assert "jit_compile=True; precision=bfloat16" in "; ".join(winner.beyond_the_line(rich))
    assert winner.beyond_the_line(trials_of("workload.batch=1,2")[1]) == ["workload.batch=2"]
    assert winner.beyond_the_line(trials_of("precision.xla=true", "--", "true")[0]) == []


def test_a_slow_import_is_not_taken_for_the_cost_of_every_launch():
    sweep = Sweep("s", 0, (), ".", trials_of(*AXES, "tune.budget=12"), stock=0)

    def next_phases(**times):
        first = launch_of(0, 0, 100.0, phase="search", seconds=8.0, **times)
        state = course.recover(sweep, schedule.by_trial([first]))
        return [key.phase for key in state.launches[1:]]

    assert (next_phases(), next_phases(import_seconds=7.0)) == ([], ["search"])


def test_a_program_that_fails_whatever_is_set_ends_the_search_early():
    knobs = ("runtime.onednn", "precision.xla", "runtime.hugepages")
    trials = trials_of(*(f"{key}=false,true" for key in knobs), "threading.inter_op=0,1")

    def search(last_line):
        def launch(key, _):
            failure = Failure(FailureKind.EXIT_STATUS, "exited", 0, ("12:00", last_line(key)))
            return launch_of(key.trial, key.repeat, 0, phase=key.phase, failure=failure)

        return run_search(search_of(trials), launch)[1]

    assert len(search(lambda _: "No module named 'wandb'")) <= 5
    assert len(search(lambda key: f"error {key.trial}")) >= len(trials)
