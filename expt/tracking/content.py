"""What goes into each MLflow run. docs/reference.md lists the names; they are a contract."""

import hashlib
import math
import re
import shlex
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from expt import schedulers
from expt.analysis.decision import effects
from expt.analysis.decision.conclusion import Conclusion, Outcome
from expt.analysis.summary.results import SweepResult
from expt.analysis.summary.trial import TrialResult
from expt.config.overrides import spell
from expt.config.schema import flattened, to_tree
from expt.hardware import system_settings
from expt.report import answer, details, labels, markdown, outline
from expt.report.ranking import has_error, masks, ratio_interval, standing
from expt.report.words import MISSING, count, shortened
from expt.store.explanations import Explanation
from expt.store.records import Status

SWEEP_KEY = "sweep"
RANKING = "expt.ranking"
"""The tag with the number of a trial's ranking, from 1."""
FULL_NAME = "trial"
"""The tag with a search's trial's name. Its run is named after its row and what it changes."""
EXTENDED = "extended"
"""The tag with what `expt extend` has added."""

# MLflow has no word for cancelled, and a run left RUNNING would stay so if nobody synced again.
_STATUS = {Status.OK: "FINISHED", Status.FAILED: "FAILED", Status.CANCELLED: "KILLED"}
_OUTCOMES = {
    Outcome.GAIN: "{gain:.2f} times as fast",
    Outcome.TIE: "no gain",
    Outcome.UNDECIDED: "no clear gain",
    Outcome.BASELINE_IS_BEST: "the baseline is best",
    Outcome.BASELINE_UNUSABLE: "no baseline to compare with",
    Outcome.NO_BEST: "no result",
}
_LONGEST_VALUE = 5000
_MACHINE_TAGS = ("host", "cpu", "cpus", "gpu", "kernel", *system_settings.NAMES)
"""The entries of a sweep's environment that are tagged as they are, and not as versions."""


@dataclass(frozen=True)
class Run:
    """All that one MLflow run should hold, except its artifacts."""

    key: str
    """The run's identity within its sweep: a trial's index, or `SWEEP_KEY`."""
    name: str
    experiment: str
    status: str
    started: float
    ended: float
    params: dict[str, str]
    metrics: list[tuple[str, float, int]]
    """Each point's name, value and step."""
    tags: dict[str, str]
    description: tuple[str, ...] = ()
    """Paragraphs of Markdown."""
    warnings: int = 0
    """How many reasons there are to distrust the description's conclusion."""


def digest(*runs: Run) -> str:
    """A hash of the runs' content, which shows whether a stored copy is out of date."""
    return hashlib.sha256(repr(runs).encode()).hexdigest()[:16]


def sweep_run(result: SweepResult, explanations: Sequence[Explanation] = ()) -> Run:
    sweep = result.sweep
    tags = {"command": shlex.join(["python", "-m", "expt", *sweep.command]), **_environment(result)}
    tags["arguments"] = shlex.join(sweep.command)
    opening = answer.build(result, explanations)
    lines = [statement.sentence for statement in opening.statements]
    metrics = []
    if result.tuning:
        lines.append(answer.tuning_sentence(result))
        metrics = [("tuning_gain", result.tuning.gain, 0)] if result.tuning.gain else []
    lines += [*(effect.sentence for effect in effects.find(result)), *map(str, result.notes)]
    tags["summary"] = "\n".join(dict.fromkeys(lines))
    tags["explanations"] = " ".join(found.id for found in explanations)
    status = result.status
    tags |= {"status": str(status), "outcome": _outcome(opening.lead.facts, result)}
    if use := opening.lead.facts.use:
        tags |= {"use": use.trial.name, "result": answer.figure(use)}
        if status == Status.FAILED and result.is_complete:
            status = Status.OK  # it has its answer, whatever became of some trials
    started, ended = _times(result.trials, sweep.created)
    experiment = _experiment(result.trials[0])
    return Run(
        SWEEP_KEY,
        sweep.id,
        experiment,
        _status(status),
        min(started, sweep.created),
        ended,
        {},
        metrics,
        _within_limits(tags),
        tuple(markdown.paragraphs(outline.conclusions(opening))),
        len(opening.warnings),
    )


def _outcome(facts: Conclusion, result: SweepResult) -> str:
    """Return what a sweep came to, in the few words of a table's cell."""
    said = _OUTCOMES[facts.outcome].format(gain=facts.gain)
    if len(facts.ranking) == 1 and facts.use:
        said = answer.figure(facts.use)
    failed = sum(one.status == Status.FAILED for one in result.trials)
    remarks = [f"{count(failed, 'trial')} failed"] * bool(failed)
    return "; ".join([said, *remarks, *["unfinished"] * (not result.is_complete)])


def trial_runs(sweep: SweepResult) -> list[tuple[Run, TrialResult]]:
    """Return each trial with its run, in the report's order."""
    environment, digits = _environment(sweep), len(str(len(sweep.trials)))
    ranked = [(n, one) for n, ranking in enumerate(sweep.rankings(), 1) for one in ranking]
    names, runs = labels.of_trials(sweep) if sweep.tuning else {}, []
    for row, (n, one) in enumerate(ranked, 1):
        # MLflow sorts tags as text, and a metric could not be lowered by a later sync.
        tags = environment | {"row": f"{row:0{digits}}", RANKING: str(n)}
        tags |= {FULL_NAME: one.trial.name} if sweep.tuning else {}
        runs.append((_trial_run(one, names.get(one.trial.index, one.trial.name), sweep, tags), one))
    return runs


def _trial_run(result: TrialResult, title: str, sweep: SweepResult, tags: dict[str, str]) -> Run:
    trial = result.trial
    values = {
        name: v if isinstance(v, str) else spell(v)
        for name, v in flattened(to_tree(trial.config)).items()
    }
    params = trial.choices | {
        name: v for name, v in values.items() if not name.startswith(("tracking.", "outputs"))
    }
    # A param can never be changed, so these wait until a launch has settled them.
    if first := min(
        (x for x in result.launches if x.throughput), key=lambda x: x.started, default=None
    ):
        params |= {f"resolved.{name}": str(value) for name, value in first.resolved.items()}
        params["unit"] = result.unit
    return Run(
        str(trial.index),
        shortened(title, 250),
        _experiment(result),
        _status(result.status),
        *_times([result], sweep.sweep.created),
        _within_limits(params),
        [
            (_valid_name(name), value, step)
            for name, value, step in _metrics(result)
            if math.isfinite(value)
        ],
        _within_limits(_tags(result) | tags | {"host": ", ".join(result.hosts)}),
        (f"**{markdown.escaped(_headline(result))}**",),
    )


def _headline(result: TrialResult) -> str:
    verdict = standing(result)
    said = f"{answer.figure(result)}, {verdict}" if result.values else verdict
    return f"{said}: {cause}" if (cause := _cause(result)) else said


def _cause(result: TrialResult) -> str:
    """Return why a trial has an error. The program's last line says most, and so comes first."""
    if not (result.error and has_error(result)):
        return ""
    first, *output = (line.strip() for line in result.error.strip().splitlines())
    return shortened(f"{output[-1]} ({result.cause})" if output else first, 300)


def _ratio(result: TrialResult) -> str:
    if result.ratio_to_best is None:
        return ""
    ratio, interval = f"{result.ratio_to_best:.2f}", ratio_interval(result)
    return ratio if interval == MISSING else f"{ratio} ({interval})"


def _status(status: Status) -> str:
    return _STATUS.get(status, "SCHEDULED")


def _experiment(result: TrialResult) -> str:
    return result.trial.config.tracking.experiment or result.trial.config.workload.name


def _times(results: Iterable[TrialResult], otherwise: float) -> tuple[float, float]:
    launches = [launch for result in results for launch in result.every_launch]
    first = min((launch.started for launch in launches), default=otherwise)
    return first, max((launch.started + launch.seconds for launch in launches), default=first)


def _metrics(result: TrialResult) -> list[tuple[str, float, int]]:
    """A trial's metric points. A summary's step is its number of launches, so the last has all."""
    low, high = result.interval or (None, None)
    summary = {
        # MLflow's comparison plots the first metric, and lists them with capitals first.
        "Mean throughput": result.throughput,
        "throughput": result.throughput,
        "throughput_low": low,
        "throughput_high": high,
        "job_seconds": result.job.seconds if result.job else None,
    }
    step = len(result.launches)
    metrics = [(name, v, step) for name, v in (summary | result.metrics).items() if v is not None]
    metrics += [
        ("launch_throughput", x.throughput, x.key.repeat) for x in result.launches if x.throughput
    ]
    for row in result.tables.get("epochs", ()):
        metrics += [
            (f"epoch_{name}", float(v), int(row["epoch"]))
            for name, v in row.items()
            if name != "epoch"
        ]
    return metrics


def _tags(result: TrialResult) -> dict[str, str]:
    ranks = result.example.ranks if result.example else ()
    jobs = dict.fromkeys(launch.job for launch in result.launches)
    tags = {
        "result": answer.figure(result) if result.values else "",
        "outcome": answer.figure(result) if result.values else _cause(result),
        "cause": _cause(result),
        "verdict": str(standing(result)),
        "ratio": _ratio(result),
        "cpus_by_rank": details.cpus_by_rank(ranks),
        "affinity.planned": masks(ranks, observed=False),
        "affinity.observed": masks(ranks, observed=True),
        "affinity.verdict": result.verdict or "",
        "findings": ",".join(dict.fromkeys(finding.code for finding in result.findings)),
        "tied_with_best": "" if result.tied_with_best is None else spell(result.tied_with_best),
        "status": str(result.status),
        "error": result.error or "",
        "notes": " ".join(map(str, result.notes)),
        "bandwidth_missing": result.bandwidth_missing or "",
        **schedulers.find(result.trial.config.launcher).tags(jobs),
        "command": shlex.join(["python", "-m", "expt", *result.trial.overrides]),
    }
    for finding in result.findings:
        name = f"finding.{finding.code}"
        tags[name] = f"{tags.get(name, '')} {finding.sentence}".lstrip()
    return tags


def _environment(result: SweepResult) -> dict[str, str]:
    known = result.environment()
    plain = {name: known.pop(name) for name in _MACHINE_TAGS if name in known}
    commit = dict.fromkeys(("git.commit", "mlflow.source.git.commit"), known.pop("commit", ""))
    plain[EXTENDED] = "; ".join(shlex.join(x.overrides) for x in result.sweep.extensions)
    return plain | commit | {f"version.{name}": value for name, value in known.items()}


def _valid_name(name: str) -> str:
    """`name` without the characters that MLflow refuses, or reads as a relative path."""
    return re.sub(r"[^\w .:-]|\.(?=\.)", "_", name)[:250]


def _within_limits(values: dict[str, str]) -> dict[str, str]:
    return {
        _valid_name(name): shortened(value, _LONGEST_VALUE)
        for name, value in values.items()
        if value
    }
