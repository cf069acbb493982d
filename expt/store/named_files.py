"""Digests of the files that a trial's keys name, to tell later whether it is still the same job."""

import hashlib
import itertools
import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from expt.config.schema import Config, flattened, to_tree
from expt.store import sources

_LARGEST_READ = 256 << 20


def digests(configs: Iterable[Config]) -> dict[str, str]:
    """Return a digest for each file, and for the user's code that those import or start."""
    own_code = [config for config in configs if config.workload.OWN_CODE]
    named = digests_of(name for config in own_code for name in _candidates(config))
    paths = dict.fromkeys(config.env.get("PYTHONPATH") for config in own_code)
    reached = sources.reached_from(named, [str(path) for path in paths if path])
    return named | digests_of(path for path in reached if path not in named)


def digests_of(paths: Iterable[str]) -> dict[str, str]:
    """Return a digest for each path that is a file.

    Those below the working directory are named from there, so that it can be moved.
    """
    here = os.path.join(os.getcwd(), "")
    names = dict.fromkeys(os.path.normpath(path.removeprefix(here)) for path in paths)
    return {name: found for name in names if (found := digest(name))}


def digest(name: str, directory: str = ".") -> str | None:
    """Return a file's digest, or None if it is no file. A large one goes by its size and time."""
    path = Path(directory, os.path.expanduser(name))
    if not os.path.isfile(path):
        return None
    try:
        with path.open("rb") as file:
            status = os.fstat(file.fileno())
            if status.st_size > _LARGEST_READ:
                return f"{status.st_size} bytes at {status.st_mtime_ns}"
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError:
        return None


def _candidates(config: Config) -> Iterator[str]:
    """Yield every way in which a word of the workload's keys could name a file."""
    keys = flattened(to_tree(config)["workload"])
    del keys["name"]
    values = (value if isinstance(value, list) else [value] for value in keys.values())
    words = [word for some in values for word in some if isinstance(word, str) and word]
    for before, word in itertools.pairwise(["", *words]):
        source = word.rpartition(":")[0]  # file.py:function, or module:function
        yield from filter(None, (word, word.partition("=")[2], source))
        yield from (f"{word}/{part}" for part in ("saved_model.pb", "variables/variables.index"))
        if module := (word if before == "-m" else source).replace(".", "/"):
            yield from (f"{module}.py", f"{module}/__main__.py")
