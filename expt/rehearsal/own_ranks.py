"""The ranks that a program starts itself, as `mp.spawn` and Lightning do, counted as one job."""

from collections.abc import Sequence
from dataclasses import replace

from expt import cpulist
from expt.notes import Note
from expt.rehearsal import counting
from expt.rehearsal.process import Candidate
from expt.rehearsal.result import LoopResult


def add_up(result: LoopResult, team: Sequence[Candidate]) -> None:
    """Make the result of a team's first loop that of them all. They take the same steps."""
    if len(team) == 1:
        return
    seen = (one.process.libraries for one in team)
    places = "; ".join(f"{cpulist.render(x.cpus)} with {x.intra_op or '?'}" for x in seen)
    text = f"The program starts {len(team)} ranks itself. Their CPUs and threads: {places}."
    result.notes.append(Note("own_ranks", text))
    marks = [next((x.batch_mark for x in one.parts if x.batch_mark), None) for one in team]
    shares = counting.own_shares(marks)
    if not (count := result.count) or count.origin == "workload.samples_per_step":
        result.token_factor = sum(shares)
        result.tokens_per_second *= result.token_factor
        return
    own = count.samples / result.steps
    sizes = [own, *(_samples_per_step(one) or own for one in team[1:])]
    total = sum(size * share for size, share in zip(sizes, shares, strict=True))
    factor = result.team_factor = result.token_factor = total / own
    result.count = replace(count, samples=count.samples * factor)
    result.throughput *= factor
    result.tokens_per_second *= factor


def _samples_per_step(candidate: Candidate) -> float | None:
    window = candidate.loop.window or candidate.loop.unfinished_window()
    count = counting.count_samples(window.steps) if window.count else None
    return count.samples / window.count if count else None
