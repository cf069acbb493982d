"""Reading the command line of the verbs that look after a sweep."""

import argparse
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import NoReturn

from expt import commandline
from expt.cli.main import VERBS
from expt.errors import BadInput

# Config keys that are also accepted in place of a flag.
_SPELLINGS = {
    "outputs": "--outputs",
    "tracking.uri": "--uri",
    "launcher.timeout_min": "--timeout-min",
    "launcher.partition": "--partition",
}


def split_command(argv: Sequence[str]) -> tuple[Sequence[str], Sequence[str]]:
    """Return the arguments before the first `--`, and the command after it."""
    own, command = commandline.split(argv)
    if command == ("--",):
        raise BadInput("There is no command after `--`. Give one, or leave `--` out.")
    return own, command[1:]


class Parser(argparse.ArgumentParser):
    def __init__(self, verb: str) -> None:
        super().__init__(f"expt {verb}", description=VERBS[verb][1], allow_abbrev=False)
        self.add_argument(
            "--outputs", default="outputs", help="the folder of sweeps; also outputs=FOLDER"
        )

    def with_sweep(self) -> "Parser":
        self.add_argument("sweep", nargs="?", help="an id or a folder; the latest by default")
        return self

    def read(self, argv: Sequence[str], keys: Collection[str] = _SPELLINGS) -> argparse.Namespace:
        """`keys` are the config keys that stand for flags. Other words stay as they are."""
        words: list[str] = []
        for text in argv:
            name, equals, value = text.partition("=")
            is_trials_name = words[-1:] in (["--trial"], ["--against"])
            is_key = equals and name in keys and not is_trials_name
            words.append(f"{_SPELLINGS[name]}={value}" if is_key else text)
        options = self.parse_intermixed_args(words)
        options.outputs = Path(options.outputs).expanduser()
        return options

    def error(self, message: str) -> NoReturn:
        raise BadInput(f"{message}. See `{self.prog} --help`.")
