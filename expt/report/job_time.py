"""How long a script's whole job takes, in words."""

from expt.analysis.decision.conclusion import Conclusion
from expt.analysis.summary.trial import TrialResult
from expt.rehearsal.forecast import Forecast
from expt.report.words import clock_time

_SMALLEST_SHARE = 0.01


def sentence(facts: Conclusion) -> str | None:
    """Return the time that the trial to use takes, by part, and the baseline's if that differs."""
    use = facts.use or facts.baseline
    if not (use.job and (own := _time(use.job))):
        return None
    subject = "The job" if use.job.seconds else "An epoch"
    interval = " to ".join(map(clock_time, use.job.interval or ()))
    said = f"{subject} takes {own}{f' ({interval})' if interval else ''}"
    if (other := _comparable_time(facts.baseline, use.job)) and facts.baseline is not use:
        said += f" with the best settings, against {other} for the baseline"
    return f"{said}{_parts(use.job)}."


def _time(job: Forecast) -> str | None:
    seconds = job.seconds or job.epoch_seconds
    return clock_time(seconds) if seconds else None


def _comparable_time(trial: TrialResult, like: Forecast) -> str | None:
    return _time(trial.job) if trial.job and bool(trial.job.seconds) == bool(like.seconds) else None


def _parts(job: Forecast) -> str:
    total = sum(job.parts.values())
    largest = sorted(job.parts.items(), key=lambda part: -part[1])
    shown = [f"{name} {clock_time(x)}" for name, x in largest if x >= _SMALLEST_SHARE * total]
    return f". Its parts: {', '.join(shown)}" if len(shown) > 1 else ""
