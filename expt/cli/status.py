"""`expt status`: what is queued, running and finished."""

from collections import Counter
from collections.abc import Sequence

from expt.cli.arguments import Parser, warn_of_damage
from expt.launch import state
from expt.report import document
from expt.report.console import say, show
from expt.report.outline import Grid
from expt.store.folder import Folder


def main(argv: Sequence[str]) -> int:
    parser = Parser("status").with_sweep()
    parser.add_argument("--json", action="store_true")
    options = parser.read(argv)
    folder = Folder.find(options.sweep, options.outputs)
    result = state.result_of(folder)
    warn_of_damage(folder)
    trials = [
        {
            "name": one.trial.name,
            "status": one.status,
            "launches": len(one.launches),
            "cause": one.error,
        }
        for one in result.trials
    ]
    if options.json:
        jobs = state.of_jobs(folder)
        print(
            document.dumps(
                {
                    "format": document.FORMAT,
                    "sweep": result.sweep.id,
                    "jobs": jobs,
                    "trials": trials,
                }
            )
        )
        return 0
    rows = [
        [
            one.trial.name,
            one.status,
            str(len(one.launches)) + f"/{one.trial.config.measure.repeats}" * (not result.tuning),
            (one.error or "").partition("; its last lines")[0],
        ]
        for one in result.trials
    ]
    show(Grid("", ["trial", "status", "launches", ""], rows, labels=4))
    counts = Counter(one.status for one in result.trials)
    say(f"Sweep {result.sweep.id}: " + ", ".join(f"{n} {status}" for status, n in counts.items()))
    return 0
