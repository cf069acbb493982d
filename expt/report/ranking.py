"""The tables of the trials that are ranked together."""

from collections.abc import Sequence
from dataclasses import dataclass

from expt import cpulist
from expt.analysis.scheduling import eligibility
from expt.analysis.summary.results import SweepResult, TrialResult
from expt.hardware.topology import grouped
from expt.report import details
from expt.report.blocks import Table
from expt.report.words import MISSING, number, ratio_span, span
from expt.store.records import RankRecord, Status

_LONGEST_NAME = 40


@dataclass(frozen=True)
class Ranking:
    """The tables of the trials that are ranked together, and the errors of those that have one."""

    table: Table
    details: Table
    shared: str
    """A sentence with the details that are the same in every trial, and so in neither table."""
    workload_tables: list[Table]
    errors: list[str]


def has_error(result: TrialResult) -> bool:
    """Return whether something went wrong with a trial. A search gives up slow ones on purpose."""
    return bool(result.error) and not result.was_given_up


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
        return "no p99" if eligibility.p99_ms(result.counted) is None else "over limit"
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


def build(
    group: list[TrialResult], numbers: dict[int, int], baselines: set[int], sweep: SweepResult
) -> Ranking:
    """Return a group's tables. `numbers` and `baselines` go by the trials' indexes."""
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
    standings = [standing(result) for result in group]
    table = Table(title, header, rows, len(names) + 1, standings, key_columns=(group[0].unit, ""))
    table, shared = _pruned(table, group, may_be_shared=[table.labels])
    ran = [one for one in group if one.values]
    facts = _details(ran, numbers)
    facts, also = _pruned(facts, ran, may_be_shared=range(1, len(facts.header)))
    listed = ", ".join(f"{title} = {value}" for title, value in (shared | also).items())
    sentence = f"In every trial{'' if len(ran) == len(group) else ' that ran'}: {listed}."
    extras, errors = _workload_tables(ids, group), _errors(group, numbers)
    return Ranking(table, facts, sentence if listed else "", extras, errors)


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


def _workload_tables(ids: list[str], group: list[TrialResult]) -> list[Table]:
    """Return the tables that the trials' workload made, less the one that is a picture."""
    tables = []
    for label, result in zip(ids, group, strict=True):
        for name, table in result.tables.items():
            if table and name != "factor_sizes":
                rows = [[_cell(value) for value in row.values()] for row in table]
                tables.append(Table(f"#{label} {name}", list(table[0]), rows, labels=0))
    return tables


def _errors(group: list[TrialResult], numbers: dict[int, int]) -> list[str]:
    """Return each distinct error once, after the numbers of the trials that have it."""
    errors = []
    for same in grouped(filter(has_error, group), lambda one: one.error):
        trials = cpulist.render(numbers[one.trial.index] for one in same)
        errors.append(f"#{trials} {same[0].status}: {same[0].error}")
    return errors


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
