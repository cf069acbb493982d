"""The repeated work of one rank, as the pacer sees it: our own steps, a script or a command."""

from collections.abc import Mapping

from expt.rehearsal.tracing import TracedSteps
from expt.workloads.readings import Reading


class Loop:
    """One rank's loop, which the pacer takes through its stages together with the other ranks'.

    Each stage's method returns whether the stage is complete, and is called again until it is.
    Our own steps complete it in the first call. A program runs by itself, so its calls only look.
    """

    runs_by_itself = False
    """Whether it takes steps without being asked to, so that its window has no common start."""
    can_be_hurried = False
    """Whether it is a part of a job, through the rest of which it can be taken after its window."""
    step_seconds = 0.0
    """A warm step's length, if it is known. The pacer replaces it with the slowest rank's."""

    def warm_up(self) -> bool:
        """Reach the steady pace."""
        raise NotImplementedError

    def run(self, share: float) -> bool:
        """Time steps until this share of the whole window is done. The work goes on, untimed."""
        raise NotImplementedError

    def trace(self) -> bool:
        """Take further steps under the profiler, after the window."""
        return True

    def progress(self) -> tuple[float, int | None]:
        """Return a step's seconds and the steps so far. The second is None if it cannot go on."""
        return 0.0, None

    def hurry(self, step_seconds: float, steps_taken: int | None) -> bool:
        """Run some of each further part of the job. The arguments are the ranks' highest."""
        return True

    def pause(self) -> bool:
        """Stop working, at a point where the rank can wait or be killed without harm."""
        return True

    def has_failed(self) -> bool:
        """Return whether its reading will be an error whatever follows."""
        return False

    def finish(self) -> Reading:
        """Return what was measured. It is called once, after the last step."""
        raise NotImplementedError

    def traced_steps(self) -> TracedSteps:
        """Return the steps that the profiler's trace holds. It is called after `finish`."""
        return TracedSteps(
            error="expt does not look inside a command. For a Python program, use workload=script"
        )


class ProgramLoop(Loop):
    """The loop of a process of the user's, which its supervisor follows from outside."""

    runs_by_itself = True
    needs_terminal = False
    """Whether standard output must be a terminal, so that the program does not buffer it."""
    first_figure_at: float | None = None
    """When the program first printed its pace, by `time.monotonic`."""

    def variables(self, environment: Mapping[str, str]) -> dict[str, str]:
        """Return what to add to the program's environment."""
        return {}

    def descriptors(self) -> tuple[int, ...]:
        """Return the descriptors on which the program reports, other than its output."""
        return ()

    def update(self) -> None:
        """Read those reports without blocking. It is called at least twice a second."""

    def read_line(self, line: str) -> None:
        """Take a line of the program's output, before any secret in it is masked."""

    def was_derailed(self, status: int) -> bool:
        """Return whether the program may have failed with this status only for being hurried."""
        return False

    def first_step_at(self) -> float | None:
        """Return when the first step began, by `time.monotonic`, if that is known."""
        return None
