"""`expt status`: what is queued, running and finished."""

from collections import Counter
from collections.abc import Sequence

from expt.analysis.summary.results import SweepResult
from expt.cli.arguments import Parser
from expt.driver import publishing, state
from expt.report import document, runs, terminal
from expt.report.blocks import Table
from expt.report.console import print_line
from expt.store.folder import SweepStore


def main(argv: Sequence[str]) -> int:
    parser = Parser("status").with_sweep()
    parser.add_argument("--json", action="store_true")
    options = parser.read(argv)
    store = SweepStore.find(options.sweep, options.outputs)
    result = publishing.read(store)
    if options.json:
        print(document.dumps(_as_json(store, result)))
    else:
        _print_table(result)
        terminal.show(runs.blocks(result.runs))
    return 0


def _as_json(store: SweepStore, result: SweepResult) -> dict[str, object]:
    trials = [
        {
            "name": one.trial.name,
            "status": one.status,
            "launches": len(one.launches),
            "cause": one.error,
        }
        for one in result.trials
    ]
    jobs = state.job_states(store)
    head = {"format": document.FORMAT, "sweep": result.sweep.id}
    return head | {"jobs": jobs, "trials": trials, "runs": document.runs(result)}


def _print_table(result: SweepResult) -> None:
    rows = []
    for one in result.trials:
        launches = str(len(one.launches))
        if not result.tuning:  # a search decides on its repeats as it goes
            launches += f"/{result.sweep.planned_launches(one.trial.index)}"
        rows.append([one.trial.name, one.status, launches, one.cause or ""])
    terminal.show([Table("", ["trial", "status", "launches", ""], rows, labels=4)])
    counts = Counter(one.status for one in result.trials)
    totals = ", ".join(f"{number} {status}" for status, number in counts.items())
    print_line(f"Sweep {result.sweep.id}: {totals}")
