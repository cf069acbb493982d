"""`expt compare`: two sweeps, trial by trial."""

from collections.abc import Sequence

import msgspec

from expt.analysis.decision import comparison
from expt.analysis.decision.comparison import Comparison
from expt.analysis.summary.notes import ROUNDING_ADVICE
from expt.cli.arguments import Parser
from expt.cli.main import FAILED, OK
from expt.driver import publishing
from expt.errors import BadInput
from expt.report import document, terminal
from expt.report.blocks import Table
from expt.report.console import print_line
from expt.report.words import MISSING, count, number, span
from expt.store.folder import SweepStore


def share(text: str) -> float:
    """Read `0.05` or `5%` as a share. argparse shows this function's name in its errors."""
    value = float(text.removesuffix("%")) / (100 if text.endswith("%") else 1)
    if not 0 <= value < 1:
        raise BadInput(f"--threshold: {text} is not a share. Write 0.05 or 5%.")
    return value


def main(argv: Sequence[str]) -> int:
    parser = Parser("compare")
    parser.add_argument("before", metavar="A")
    parser.add_argument("after", metavar="B")
    parser.add_argument(
        "--threshold", type=share, default=0.05, help="the slowdown that is let pass"
    )
    parser.add_argument("--json", action="store_true")
    options = parser.read(argv)
    stores = [SweepStore.find(name, options.outputs) for name in (options.before, options.after)]
    before, after = map(publishing.read, stores)
    compared = comparison.compare(before, after, options.threshold)
    if not compared.trials:
        raise BadInput("The two sweeps have no trial in common. Run the same command for both.")
    if options.json:
        print(document.dumps({"format": document.FORMAT} | msgspec.to_builtins(compared)))
    else:
        _print(compared)
    return FAILED if any(match.regressed for match in compared.trials) else OK


def _print(compared: Comparison) -> None:
    print_line(f"A is {compared.before}, B is {compared.after}\n", "bold")
    rows = [
        [
            match.name,
            match.unit,
            number(match.before),
            number(match.after),
            f"{match.ratio:.3f}" if match.ratio else MISSING,
            span(match.interval),
            match.verdict,
        ]
        for match in compared.trials
    ]
    marks = ["regressed" if match.regressed else "" for match in compared.trials]
    header = ["trial", "unit", "A", "B", "B/A", "95% interval", ""]
    terminal.show([Table("", header, rows, 2, marks)])
    changes = dict(compared.environment_changes)
    for match in compared.trials:
        changes |= match.config_changes
    for name, (before, after) in changes.items():
        print_line(f"{name}: {before} → {after}")
    if not changes:
        print_line("The environments and settings are the same.")
    for side, names in (("A", compared.only_before), ("B", compared.only_after)):
        if names:
            print_line(f"Only in {side}: {'; '.join(names)}", "yellow")
    _print_caveats(compared)
    _print_regressions(compared)


def _print_caveats(compared: Comparison) -> None:
    method_changes = [match.method_change for match in compared.trials if match.method_change]
    for old, new in dict.fromkeys(method_changes):
        print_line(
            f"A and B differ in method, which alone may change a figure. A: {old}. B: {new}.",
            "yellow",
        )
    if drifted := sum(match.within_drift for match in compared.trials):
        print_line(
            f"The machine's drift between the sweeps could explain the loss in "
            f"{count(drifted, 'trial')}, going by the scatter of the launches. That is no failure.",
            "yellow",
        )
    if rounded := sum(match.within_rounding for match in compared.trials):
        print_line(
            "Rounding in the program's output could explain the change in "
            f"{count(rounded, 'trial')}. {ROUNDING_ADVICE}",
            "yellow",
        )
    unclear = [match.interval for match in compared.trials if match.verdict == "unclear"]
    if any(low > 1 or high < 1 for low, high in filter(None, unclear)):
        print_line(
            f"Verdicts are corrected for {len(compared.trials)} comparisons; intervals are not.",
            "dim",
        )
    if unknown := sum(match.verdict == "unknown" for match in compared.trials):
        print_line(
            f"{count(unknown, 'trial')} cannot be judged without two good launches a side.",
            "yellow",
        )


def _print_regressions(compared: Comparison) -> None:
    regressed = [match for match in compared.trials if match.regressed]
    if slower := sum(match.verdict == "slower" for match in regressed):
        print_line(
            f"{count(slower, 'trial')} slowed by more than {compared.threshold:.0%}.", "bold red"
        )
    if broken := len(regressed) - slower:
        print_line(f"{count(broken, 'trial')} worked in A and did not finish in B.", "bold red")
