"""What a report says, as plain strings. The terminal, Markdown and HTML each lay it out."""

from collections.abc import Sequence
from dataclasses import dataclass

from expt import cpulist
from expt.analysis.decision import effects
from expt.analysis.findings.evidence import Finding
from expt.analysis.inference.rounds import DECIDED_LOSS
from expt.analysis.scheduling import latency
from expt.analysis.summary.notes import casts_doubt
from expt.analysis.summary.results import SweepResult, TrialResult
from expt.hardware.topology import grouped
from expt.report import answer, details, doubts
from expt.report.answer import Answer
from expt.report.words import MISSING, count, number, ratio_span, span
from expt.store.explanations import Explanation
from expt.store.records import RankRecord, Status

_LONGEST_NAME = 40
_UNDECIDED = (
    f"An undecided trial may be as fast as the best, or over {DECIDED_LOSS:.0%} slower. "
    "More measure.repeats would tell, which `expt extend` adds."
)


@dataclass(frozen=True)
class TextTable:
    title: str
    header: list[str]
    rows: list[list[str]]
    labels: int = 1
    """How many leading columns are names, not numbers."""

    def with_columns(self, kept: Sequence[int]) -> "TextTable":
        """Return the table with only the columns at these positions."""
        header, *rows = ([row[n] for n in kept] for row in (self.header, *self.rows))
        return TextTable(self.title, header, rows, sum(n < self.labels for n in kept))

    def widths(self) -> list[int]:
        """Return each column's width: its longest cell or word of its title, and a gap of two."""
        return [
            max(*map(len, title.split() or [""]), *(len(row[n]) for row in self.rows), 1) + 2
            for n, title in enumerate(self.header)
        ]

    def split(self, width: int) -> list["TextTable"]:
        """Return the table in parts of this many characters, which each repeat the first column."""
        widths, parts = self.widths(), [[0]]
        for n in range(1, len(widths)):
            if len(parts[-1]) > 1 and sum(widths[x] for x in (*parts[-1], n)) > width:
                parts.append([0])
            parts[-1].append(n)
        return [self.with_columns(part) for part in parts]

    def transposed(self) -> "TextTable":
        """Return a table of numbered trials with a column for each, in place of a row."""
        header, *rows = map(list, zip(self.header, *self.rows, strict=True))
        return TextTable(self.title, ["", *(f"#{label}" for label in header[1:])], rows)


@dataclass(frozen=True)
class Ranking:
    """The tables of the trials that are ranked together, and the errors of those that have one."""

    results: list[TrialResult]
    table: TextTable
    details: TextTable
    shared: str
    """A sentence with the details that are the same in every trial, and so in neither table."""
    extras: list[TextTable]
    problems: list[str]


@dataclass(frozen=True)
class Outline:
    title: str
    answer: Answer
    rankings: list[Ranking]
    effects: list[str]
    findings: list[tuple[Finding, str]]
    """Each finding that is no warning, once, with the trials that have it."""
    notes: list[str]
    tuning: str | None
    """How a search came to its choice, if it made one."""


def build(
    result: SweepResult,
    explanations: Sequence[Explanation] = (),
    most: int | None = None,
    folder: str | None = None,
) -> Outline:
    """Return what the report says. Trials are numbered by rank through all of it.

    `most` cuts each ranking short, but for failed trials and a search's winner and defaults.
    `folder` is how commands name the sweep.
    """
    numbers, opening = doubts.row_numbers(result), answer.build(result, explanations, folder)
    notes = [*opening.other_warnings, *(note for note in result.notes if not casts_doubt(note))]
    baselines = {statement.facts.baseline.trial.index for statement in opening.statements}
    rankings = []
    for group in result.rankings():
        pinned = (result.tuning.stock, result.tuning.winner) if result.tuning else ()
        limit = most or len(group)
        kept = group[:limit] + [one for one in group[limit:] if one in pinned or _has_error(one)]
        if len(kept) < len(group):
            notes.append(f"report.html has {count(len(group) - len(kept), 'more trial')}.")
        rankings.append(_ranking(kept, numbers, baselines, result))
    shown = [one for ranking in rankings for one in ranking.results]
    if any(one.undecided for one in shown) and not (result.tuning and result.tuning.is_undecided):
        notes.append(_UNDECIDED)
    reasons = dict.fromkeys(one.bandwidth_missing for one in shown if _expects_traffic(one))
    notes += [f"Memory traffic was not counted: {reason}." for reason in reasons if reason]
    launches = sum(len(one.every_launch) for one in result.trials)
    size = f"{count(len(result.trials), 'trial')}, {count(launches, 'launch')}"
    return Outline(
        f"Sweep {result.sweep.id}: {size}",
        opening,
        rankings,
        [effect.sentence for effect in effects.find(result)],
        doubts.findings(result, shown, doubts=False),
        notes,
        answer.tuning_sentence(result.tuning) if result.tuning and result.best() else None,
    )


def _has_error(result: TrialResult) -> bool:
    """Return whether something went wrong with a trial. A search gives up slow ones on purpose."""
    return bool(result.error) and not result.was_given_up


def _expects_traffic(result: TrialResult) -> bool:
    """Return whether a reader would look for counted memory traffic in this trial."""
    asked = result.trial.config.bandwidth
    return bool("modelled_gb_per_s" in result.metrics or asked.read or asked.write)


def layout(result: TrialResult) -> str:
    """Return the number of ranks and the observed size of their intra-op pools, `?` if unknown."""
    if not result.resolved:
        return MISSING
    sizes = [str(size) for size in result.observed_intra_op] or ["?"]
    threads = sizes[0] if len(sizes) == 1 else f"{sizes[0]}–{sizes[-1]}"
    return f"{result.resolved['world_size']} × {threads}"


def standing(result: TrialResult) -> str:
    """Return the word in a ranking's last column, such as `best`, `tied` or `failed`."""
    if result.status != Status.OK:
        return "given up" if result.was_given_up else result.status
    if result.over_memory_limit:
        return "over limit"
    if result.over_latency_limit:
        return "no p99" if latency.p99_ms(result.counted) is None else "over limit"
    is_of_search = result.launches[0].key.phase == "search"
    if result.is_best and (is_of_search or result.tied_with_best):
        return "best"
    if result.tied_with_best is None:
        return "search" if is_of_search else "1 launch"
    if result.undecided:
        return "undecided"
    return "tied" if result.tied_with_best else "slower"


def ratio_interval(result: TrialResult) -> str:
    """Return the interval of a trial's ratio to the best. The best has none to show."""
    bounds = result.ratio_interval
    if not bounds or standing(result) == "best":
        return MISSING
    return ratio_span(bounds)


def masks(ranks: Sequence[RankRecord], *, observed: bool) -> str:
    """Return each rank's observed or planned CPUs in order, by host if there are several."""

    def cpus_of(rank: RankRecord) -> str:
        if not observed:
            return rank.cpus
        return rank.observation.cpus if rank.observation else "?"

    hosts = grouped(ranks, lambda rank: rank.host)
    texts = {on_host[0].host: " ".join(map(cpus_of, on_host)) for on_host in hosts}
    return "; ".join(f"{host}: {text}" if len(texts) > 1 else text for host, text in texts.items())


def _ranking(
    group: list[TrialResult], numbers: dict[int, int], baselines: set[int], sweep: SweepResult
) -> Ranking:
    ids = [str(numbers[result.trial.index]) for result in group]
    keys = list(dict.fromkeys(key for result in group for key in result.trial.varied))
    by_key = len(keys) > 1 and max(len(result.trial.name) for result in group) > _LONGEST_NAME
    unset = "null" if sweep.tuning else None  # a search leaves out other frameworks' keys
    keys = [k for k in keys if len({r.trial.varied.get(k, unset) for r in group}) > 1] or keys
    rows = []
    for label, result in zip(ids, group, strict=True):
        name = (
            [result.trial.varied.get(key, MISSING) for key in keys]
            if by_key
            else [result.trial.name]
        )
        ratio = MISSING if result.ratio_to_best is None else f"{result.ratio_to_best:.2f}"
        verdict = standing(result)
        if result.trial.index in baselines and (sweep.tuning or len(group) > 1):
            verdict += ", stock" if sweep.tuning else ", baseline"
        figures = [number(result.throughput), span(result.interval), ratio]
        figures += [ratio_interval(result), verdict]
        rows.append([label, *name, layout(result), *figures])
    names = _short(keys) if by_key else ["trial"]
    header = ["#", *names, "ranks × threads", group[0].unit, "95% interval"]
    header += ["ratio", "its interval", ""]
    title = group[0].trial.config.workload.name
    table = TextTable(title, header, rows, labels=len(names) + 1)
    table, shared = _pruned(table, group, may_be_shared=[table.labels])
    ran = [one for one in group if one.values]
    facts = _details(ran, numbers)
    facts, also = _pruned(facts, ran, may_be_shared=range(1, len(facts.header)))
    listed = ", ".join(f"{title} = {value}" for title, value in (shared | also).items())
    sentence = f"In every trial{'' if len(ran) == len(group) else ' that ran'}: {listed}."
    extras, problems = _workload_tables(ids, group), _problems(group, numbers)
    return Ranking(group, table, facts, sentence if listed else "", extras, problems)


def _pruned(
    table: TextTable, trials: Sequence[TrialResult], may_be_shared: Sequence[int]
) -> tuple[TextTable, dict[str, str]]:
    """Return a table without its empty columns, and without those that say one thing of all.

    With it comes the value of each of the latter, by title. The table has a row for each trial.
    """
    measured = [row for row, one in zip(table.rows, trials, strict=True) if one.values]
    kept, shared = [], {}
    for n, title in enumerate(table.header):
        if n >= table.labels and all(row[n] == MISSING for row in table.rows):
            continue
        if n in may_be_shared and len(measured) > 1 and len({row[n] for row in measured}) == 1:
            shared[title] = measured[0][n]
        else:
            kept.append(n)
    if len(kept) <= 1:
        return TextTable(table.title, [], []), shared
    return table.with_columns(kept), shared


def _workload_tables(ids: list[str], group: list[TrialResult]) -> list[TextTable]:
    """Return the tables that the trials' workload made, less the one that is a picture."""
    tables = []
    for label, result in zip(ids, group, strict=True):
        for name, table in result.tables.items():
            if table and name != "factor_sizes":
                rows = [[_cell(value) for value in row.values()] for row in table]
                tables.append(TextTable(f"#{label} {name}", list(table[0]), rows, labels=0))
    return tables


def _problems(group: list[TrialResult], numbers: dict[int, int]) -> list[str]:
    """Return each distinct error once, after the numbers of the trials that have it."""
    problems = []
    for same in grouped(filter(_has_error, group), lambda one: one.error):
        trials = cpulist.render(numbers[one.trial.index] for one in same)
        problems.append(f"#{trials} {same[0].status}: {same[0].error}")
    return problems


def _short(keys: list[str]) -> list[str]:
    """Return the keys without their sections, where that leaves them distinct."""
    lasts = [key.rpartition(".")[2] for key in keys]
    return [last if lasts.count(last) == 1 else key for key, last in zip(keys, lasts, strict=True)]


def _cell(value: float | str) -> str:
    return value if isinstance(value, str) else number(value)


def _details(ran: list[TrialResult], numbers: dict[int, int]) -> TextTable:
    facts = {str(numbers[one.trial.index]): details.facts(one) for one in ran}
    names = list(dict.fromkeys(name for found in facts.values() for name in found))
    rows = [
        [label, *(found.get(name, MISSING) for name in names)] for label, found in facts.items()
    ]
    return TextTable("measured and in force", ["#", *names], rows)
