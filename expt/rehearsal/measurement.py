"""One rank's measurement: of all its processes' loops, which is timed, and how far it has got.

It is pure: events and the time come in as arguments.
"""

from collections.abc import Callable, Iterable, Iterator

from expt.errors import LaunchError
from expt.hook._expt_hook import protocol
from expt.notes import Note
from expt.rehearsal import own_ranks
from expt.rehearsal.choice import Priority, priority
from expt.rehearsal.process import Candidate, Process
from expt.rehearsal.result import LoopResult
from expt.rehearsal.settings import WindowSettings
from expt.rehearsal.window import Window

_INSTEAD = (
    "To time it by what it prints, use workload=command with workload.metric and "
    "workload.stop_after."
)
_TWIN_SECONDS = 15.0
"""How long a process that has loaded a framework gets to show whether it runs a loop too."""
_STUCK_SECONDS = 2.0
_MOST_LOOPS_NAMED = 20


class Measurement:
    def __init__(
        self,
        settings: WindowSettings,
        now: float,
        expected_priority: Callable[[Iterable[str]], Priority],
    ) -> None:
        self._settings, self._start = settings, now
        self._expected_priority = expected_priority
        self._expected = Priority.NONE
        self._files_read: set[str] = set()
        self._caveats: dict[str, None] = {}
        self.processes: list[Process] = []
        self._ranks: dict[Process, int] = {}
        """The processes that have joined a job of several, each with its rank."""
        self.leader: Candidate | None = None
        """The loop that is being timed, or would be if no better one came."""
        self.failure: str | None = None
        self.is_ready = self.is_timed = False
        self._opened: float | None = None
        self._parked: float | None = None

    def add_process(self, python: str) -> Process:
        self.processes.append(Process(self._settings, python))
        return self.processes[-1]

    def add(self, process: Process, event: protocol.Message, now: float) -> None:
        if isinstance(event, protocol.Error):
            self.fail(" ".join([f"{event.message.rstrip('.')}.", *self._caveats, _INSTEAD]))
        elif isinstance(event, protocol.Caveat):
            self._caveats[event.message] = None
        elif isinstance(event, protocol.Files):
            unread = set(event.paths) - self._files_read
            self._files_read |= unread
            self._expected = max(self._expected, self._expected_priority(unread))
        elif isinstance(event, protocol.Serving):
            process.is_serving = True
        elif isinstance(event, protocol.Member):
            self._ranks[process] = event.rank
        else:
            process.add(event, now, self._opened)

    def fail(self, message: str) -> None:
        """Ends the measurement. It counts as ready and timed, so that nobody waits for it."""
        self.failure = self.failure or message
        self.is_ready = self.is_timed = True

    def open_window(self, now: float) -> None:
        self._opened = now if self._opened is None else self._opened

    def park(self, now: float) -> None:
        self._parked = now if self._parked is None else self._parked

    def advance(self, now: float) -> None:
        """Brings `leader`, `is_ready` and `is_timed` up to date."""
        if self.is_timed:
            return
        leader = self.leader = self._choose_leader()
        patience = self._settings.patience
        if leader is None:
            if patience is not None and now - self._start > patience:
                self.fail(self._why_no_loop(f"in {patience:g} s"))
        elif patience is not None and now - leader.loop.last_end > patience:
            self.is_ready = self.is_timed = True  # the loop is over, though the program is not
        elif leader.loop.is_warm and not self._awaits_other_loop(leader, now):
            team = self.team(leader)
            self.is_ready |= all(each.loop.is_warm for each in team)
            self.is_timed = all(each.loop.window for each in team)

    def team(self, leader: Candidate) -> list[Candidate]:
        """Return a loop, followed by those of the other ranks that the program has started."""
        if leader.process not in self._ranks:
            return [leader]
        others = {rank: x for x, rank in self._ranks.items() if x.current}
        others.pop(self._ranks[leader.process], None)
        best = (max(x.current.values(), key=lambda each: each.priority) for x in others.values())
        return [leader, *(each for each in best if each.priority == leader.priority)]

    def is_safe_to_kill(self, now: float) -> bool:
        """Whether no save or trace is being written. Once asked to park, the hook starts none."""
        living = [process for process in self.processes if not process.has_ended]
        if self._parked is None or any(process.saving_threads for process in living):
            return False
        if any(process.tracing and not process.traced for process in living):
            return False
        if all(process.is_parked for process in living if process.current):
            return bool(self.leader) or not living or now - self._parked >= _STUCK_SECONDS
        step = self.leader.loop.last_step_seconds if self.leader else 0.0
        return now - self._parked >= max(_STUCK_SECONDS, 2 * step)

    def is_of_whole_job(self, leader: Candidate) -> bool:
        """Whether a loop stands for the job. One that the user chose beside training does not."""
        if not any(stretch.cost.steps for stretch in leader.timeline.stretches) or self.failure:
            return False
        trains = any(source.trains for source in leader.process.sources.values())
        is_aside = trains and not leader.source.trains
        return not (is_aside or leader.loop.was_given_up)

    def result(self) -> LoopResult:
        if self.failure:
            raise LaunchError(self.failure)
        leader = self.leader if self.is_timed else self._choose_leader()
        if leader is None:
            raise LaunchError(self._why_no_loop("before it ended"))
        window = leader.loop.window
        if window is None:
            leader, window = self._longest_unfinished(leader.priority)
        self._refuse_twins(leader, window)
        files = tuple(sorted(self._files_read))
        others, notes = self._seen_loops(leader), self._notes(leader)
        result = LoopResult(leader, window, others, notes, files, self._settings.samples_per_step)
        own_ranks.add_up(result, self.team(leader))
        return result

    def _candidates(self) -> list[Candidate]:
        return [candidate for process in self.processes for candidate in process.candidates]

    def _choose_leader(self) -> Candidate | None:
        """Return the loop of the highest priority; of equals a complete one, else the latest.

        Of a program's own ranks it is always the same one's.
        """
        best = max(
            (candidate for process in self.processes for candidate in process.current.values()),
            key=lambda each: (each.priority, bool(each.loop.window), each.loop.last_end),
            default=None,
        )
        return best and min(self.team(best), key=lambda each: self._ranks.get(each.process, 0))

    def _awaits_other_loop(self, leader: Candidate, now: float) -> bool:
        settings, age = self._settings, now - leader.loop.warmup.start
        if self._expects_better(leader):
            patience = settings.max_warmup if settings.patience is None else settings.patience
            if age < patience:
                return True
        starts = [process.started_at or now for process in self._loopless_processes()]
        return age < settings.max_warmup and any(now - at < _TWIN_SECONDS for at in starts)

    def _expects_better(self, leader: Candidate) -> bool:
        return self._settings.loop is None and leader.priority < self._expected

    def _loopless_processes(self) -> list[Process]:
        return [
            process
            for process in self.processes
            if process.started_at is not None
            and not (process.current or process.has_ended or process.is_serving)
        ]

    def _longest_unfinished(self, wanted: Priority) -> tuple[Candidate, Window]:
        equals = [each for each in self._candidates() if each.priority == wanted]
        windows = [(each, each.loop.unfinished_window()) for each in equals]
        candidate, window = max(windows, key=lambda pair: pair[1].seconds)
        least = min(self._settings.seconds / 4, 1.0)
        if window.count < self._settings.min_steps or window.seconds <= least:
            raise LaunchError(
                f"The loop of {_named(candidate.source)} ended too soon to be "
                f"timed: after its first steps it ran {window.count} more in {window.seconds:.2g} "
                f"s, and {self._settings.min_steps} in {least:g} s are the least. Give the program "
                f"more epochs or data.{self._name_others(candidate)}"
            )
        return candidate, window

    def _refuse_twins(self, leader: Candidate, window: Window) -> None:
        places = {(each.process, each.source.thread) for each in self.team(leader)}
        twins = [
            each
            for each in self._candidates()
            if (each.process, each.source.thread) not in places
            and each.priority >= leader.priority
            and each.loop.last_end > max(window.start, each.loop.warmup.start)
            and each.loop.warmup.start < leader.loop.last_end
        ]
        if twins:
            names = sorted({_named(each.source) for each in [leader, *twins]})
            count = len({(each.process, each.source.thread) for each in twins}) + 1
            raise LaunchError(
                f"{count} processes or threads of the program each run a loop at the same time "
                f"({', '.join(names)}), and one alone is not the job's throughput. Give expt the "
                "command of one worker and let it start the ranks, or choose one loop with "
                f"workload.loop=FILE:LINE. {_INSTEAD}"
            )

    def _seen_loops(self, timed: Candidate | None) -> list[protocol.Source]:
        """The other sources that were called more than once, busiest first."""
        taken = {(each.process, each.number) for each in (self.team(timed) if timed else ())}
        loops = [
            (calls, process.sources[number])
            for process in self.processes
            for number, calls in process.calls.items()
            if calls > 1
            and priority(process.sources[number]) > Priority.NONE
            and (process, number) not in taken
        ]
        loops.sort(key=lambda loop: -loop[0])
        return [source for _, source in loops[:_MOST_LOOPS_NAMED]]

    def _name_others(self, timed: Candidate | None) -> str:
        names = dict.fromkeys(map(_named, self._seen_loops(timed)))
        return f" workload.loop=FILE:LINE chooses from: {', '.join(names)}." if names else ""

    def _notes(self, leader: Candidate) -> Iterator[Note]:
        yield from (Note("library_version", text) for text in self._caveats)
        if self._expects_better(leader):
            work = "train" if self._expected == Priority.TRAINING else "run a model"
            source = leader.source
            yield Note.doubt(
                "no_expected_loop",
                f"The program's source seems to {work}, but no such loop began, so {source.name} "
                f"was timed. If that is right, workload.loop={source.file}:{source.line} saves "
                "the wait.",
            )
        elif self._settings.loop is None and leader.priority == Priority.FUNCTION:
            yield Note.doubt(
                "unrecognized_loop",
                f"{leader.source.name} was timed as the only kind of loop seen, but it neither "
                "trains nor runs a model. workload.loop chooses one that comes later.",
            )
        if count := len(self._loopless_processes()):
            yield Note.doubt(
                "loopless_processes",
                f"{count} of the program's other processes had loaded a framework but run no loop. "
                "Their own work, if any, is not in the figure.",
            )

    def _why_no_loop(self, when: str) -> str:
        skipped = (
            "Python skips it under -I, -E and -S, before 3.9, where a wrapper resets PYTHONPATH, "
            "and in a container."
        )
        if not self.processes:
            return f"No Python of the program loaded expt's hook {when}. {skipped} {_INSTEAD}"
        if all(process.started_at is None for process in self.processes):
            return (
                f"The program did not import TensorFlow, Keras, PyTorch or JAX {when}, or did so "
                f"in a Python without expt's hook. {skipped} {_INSTEAD}"
            )
        if self._settings.loop is not None and (others := self._name_others(None)):
            return f"No loop matched workload.loop={self._settings.loop} {when}.{others}"
        return (
            f"The program ran no loop that expt knows {when}: Keras's fit, evaluate or predict, or "
            "repeated calls of a model, an optimizer, a tf.function or a jax.jit. "
        ) + " ".join([*self._caveats, _INSTEAD])


def _named(source: protocol.Source) -> str:
    return f"{source.name} at {source.file}:{source.line}"
