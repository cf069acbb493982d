"""What `expt plan --tune` says of a search: its space and its cost."""

from expt.execution.plans import SweepPlan
from expt.report.blocks import Table
from expt.report.words import count, duration
from expt.search import budget

_MOST_VALUES = 12


def space(plan: SweepPlan) -> Table:
    """Return a table of the keys that vary, with their values."""
    stock, *others = (one.trial for one in plan.trials)
    rows = []
    for key, default in stock.varied.items():
        values = list(dict.fromkeys(one.varied[key] for one in others if key in one.varied))
        if len(values) > _MOST_VALUES:
            values = [*values[:3], f"… {values[-1]} ({len(values):,} values)"]
        rows.append([key, default, ", ".join(values)])
    return Table("", ["key", "stock", "searched"], rows, labels=3)


def cost(plan: SweepPlan) -> str:
    """Return a sentence on how many launches and how much time the search may take."""
    config, size = plan.trials[0].trial.config, len(plan.trials)
    repeats = config.measure.repeats
    most = budget.most_launches(size, repeats) + 2 * budget.confirming_rounds(repeats)
    length = duration(plan.budget or 0)
    if config.tune.budget == "auto":
        longest = duration(budget.MOST_AUTO_SECONDS)
        length += (
            f", or the time of {budget.AUTO_LAUNCHES} launches if that is more, up to {longest}"
        )
    return f"{count(size, 'setting')} and at most {count(most, 'launch')}, within {length}."
