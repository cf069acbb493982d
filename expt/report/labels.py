"""Short names that tell a sweep's trials apart, for pictures and MLflow."""

from collections import Counter

from expt.analysis.summary.results import SweepResult
from expt.report import doubts

_LONGEST_NAME = 50


def of_trials(result: SweepResult) -> dict[int, str]:
    """Return each trial's row in the report and its name, by index.

    A search's trial is named after what it changes. There, or if any name is long, the keys lose
    their sections, as far as that leaves them distinct.
    """
    sweep, rows = result.sweep, doubts.row_numbers(result)
    trials = [one.trial for one in result.trials]
    names = {trial.index: trial.name for trial in trials}
    if sweep.is_search or max(map(len, names.values())) > _LONGEST_NAME:
        stock = {} if sweep.stock is None else sweep.trials[sweep.stock].varied
        lasts = {key: key.rpartition(".")[2] for trial in trials for key in trial.varied}
        uses = Counter(lasts.values())
        for trial in trials:
            changes = (
                f"{lasts[key] if uses[lasts[key]] == 1 else key}={value}"
                for key, value in trial.varied.items()
                if stock.get(key) != value
            )
            names[trial.index] = " ".join(changes) or sweep.short_name(trial.index)
    return {index: f"#{rows[index]} {name}" for index, name in names.items()}
