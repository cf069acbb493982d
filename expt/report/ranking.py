"""The tables of the trials that are ranked together."""

from collections.abc import Iterator, Sequence

from expt import cpulist
from expt.analysis.scheduling import eligibility
from expt.analysis.summary.results import SweepResult
from expt.analysis.summary.trial import TrialResult
from expt.hardware.topology import grouped
from expt.report import details
from expt.report.blocks import Block, Details, Error, Folded, Group, Heading, Paragraph, Table
from expt.report.words import MISSING, number, ratio_span, span
from expt.store.records import RankRecord, Status

_LONGEST_NAME = 40
_BRIEF_TABLES = 6
_BARRED = {
    "rounding": "other rounding",
    "other_draws": "other draws",
    "precision": "other precision",
    "differs": "trains differently",
    "unchecked": "unchecked",
}


def has_error(result: TrialResult) -> bool:
    """Return whether something went wrong with a trial. A search gives up slow ones on purpose."""
    return bool(result.error) and not result.was_given_up


def _layout(result: TrialResult) -> str:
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
    if result.is_barred and result.training_check:
        return _BARRED[result.training_check.verdict]
    if result.over_memory_limit:
        return "over limit"
    if result.over_latency_limit:
        return "no p99" if eligibility.p99_ms(result.counted) is None else "over limit"
    is_of_search = not result.launches or result.launches[0].is_of_search
    if result.is_best and (is_of_search or result.tied_with_best):
        return "best"
    if result.tied_with_best is None:
        return "not confirmed" if is_of_search else "1 launch"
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


def blocks(
    group: list[TrialResult],
    numbers: dict[int, int],
    baselines: set[int],
    sweep: SweepResult,
    *,
    brief: bool,
) -> Iterator[Block]:
    """Yield a ranking's tables and errors. `numbers` and `baselines` go by the trials' indexes.

    What is the same in every trial leaves the tables, for one sentence below them.
    """
    table = _standings(group, numbers, baselines, sweep)
    table, shared = _pruned(table, group, may_be_shared=[table.labels])
    yield from (Heading(table.title), table)
    ran = [one for one in group if one.values]
    facts = _details(ran, numbers)
    facts, also = _pruned(facts, ran, may_be_shared=range(1, len(facts.header)))
    if facts.rows:
        yield Details(facts)
    if listed := ", ".join(f"{title} = {value}" for title, value in (shared | also).items()):
        which = "every trial" if len(ran) == len(group) else "every trial that ran"
        yield Group([Paragraph(f"In {which}: {listed}.", "quiet")])
    of_workload = list(_workload_tables(group, numbers))
    if not brief or len(of_workload) <= _BRIEF_TABLES:
        yield from map(Folded, of_workload)
    for same in grouped(filter(has_error, group), lambda one: one.error):
        trials = cpulist.render(numbers[one.trial.index] for one in same)
        yield Error(f"#{trials} {same[0].status}: {same[0].error}")


def _standings(
    group: list[TrialResult], numbers: dict[int, int], baselines: set[int], sweep: SweepResult
) -> Table:
    """Return a ranking's first table: each trial's throughput, and its ratio to the best."""
    keys = list(dict.fromkeys(key for result in group for key in result.trial.varied))
    by_key = len(keys) > 1 and max(len(result.trial.name) for result in group) > _LONGEST_NAME
    unset = "null" if sweep.tuning else None  # a search leaves out other frameworks' keys
    keys = [k for k in keys if len({r.trial.varied.get(k, unset) for r in group}) > 1] or keys
    rows = []
    for result in group:
        name = (
            [_value(result, key, sweep) for key in keys]
            if by_key
            else [
                "default settings" if result.trial.index == sweep.sweep.stock else result.trial.name
            ]
        )
        ratio = MISSING if result.ratio_to_best is None else f"{result.ratio_to_best:.2f}"
        verdict = standing(result)
        if result.trial.index in baselines and (sweep.tuning or len(group) > 1):
            verdict += ", as typed" if sweep.tuning else ", baseline"
        figures = [number(result.throughput), span(result.interval), ratio]
        figures += [ratio_interval(result), verdict]
        rows.append([str(numbers[result.trial.index]), *name, _layout(result), *figures])
    names = _short(keys) if by_key else ["trial"]
    header = ["#", *names, "ranks × threads", group[0].unit, "95% interval"]
    header += ["ratio", "its interval", ""]
    title = group[0].trial.config.workload.name
    standings = [standing(result) for result in group]
    return Table(title, header, rows, len(names) + 1, standings, key_columns=(group[0].unit, ""))


def _value(result: TrialResult, key: str, sweep: SweepResult) -> str:
    """Return a trial's value of a key. A search shows only what differs from the default."""
    value = result.trial.varied.get(key, MISSING)
    typed = sweep.tuning.stock.trial.varied.get(key) if sweep.tuning else None
    return MISSING if value == typed and value in ("null", "0", "false", "system") else value


def _pruned(
    table: Table, trials: Sequence[TrialResult], may_be_shared: Sequence[int]
) -> tuple[Table, dict[str, str]]:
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
        return Table(table.title, [], []), shared
    return table.with_columns(kept), shared


def _workload_tables(group: list[TrialResult], numbers: dict[int, int]) -> Iterator[Table]:
    """Yield the tables that the trials' workload made, less the one that is a picture."""
    for one in group:
        for name, table in one.tables.items():
            if table and name != "factor_sizes":
                rows = [[_cell(value) for value in row.values()] for row in table]
                yield Table(f"#{numbers[one.trial.index]} {name}", list(table[0]), rows, labels=0)


def _short(keys: list[str]) -> list[str]:
    """Return the keys without their sections, where that leaves them distinct."""
    lasts = [key.rpartition(".")[2] for key in keys]
    return [last if lasts.count(last) == 1 else key for key, last in zip(keys, lasts, strict=True)]


def _cell(value: float | str) -> str:
    return value if isinstance(value, str) else number(value)


def _details(ran: list[TrialResult], numbers: dict[int, int]) -> Table:
    facts = {str(numbers[one.trial.index]): details.facts(one) for one in ran}
    names = list(dict.fromkeys(name for found in facts.values() for name in found))
    rows = [
        [label, *(found.get(name, MISSING) for name in names)] for label, found in facts.items()
    ]
    return Table("Measured, and in force", ["#", *names], rows)
