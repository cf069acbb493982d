"""Where jobs run. Each module or package here is a `launcher` option, and defines `SCHEDULER`."""

from expt import plugins
from expt.config.schema import Launcher
from expt.errors import BadKey, suggest
from expt.schedulers.base import Scheduler

_SHARED = ("base", "jobs", "shell", "submission", "supervising")


def find(launcher: Launcher) -> Scheduler:
    names = plugins.names(__name__, _SHARED)
    if launcher.name not in names:
        hint = suggest(launcher.name, names)
        raise BadKey("launcher.name", f"there is no launcher {launcher.name!r}. {hint}")
    found: Scheduler = plugins.load(__name__, launcher.name, "SCHEDULER")
    return found
