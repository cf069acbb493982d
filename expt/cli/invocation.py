"""Reading the command line of the verbs that take overrides, with Hydra's flags."""

import argparse
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NoReturn

from expt.cli.arguments import split_command
from expt.driver.composing import Arguments
from expt.errors import BadInput
from expt.version import VERSION


@dataclass(frozen=True)
class Invocation:
    """A command line, read: the sweep that it asks for, and its flags."""

    arguments: Arguments
    flags: argparse.Namespace


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise BadInput(f"{message}. See `expt --help`; a command of your own goes after `--`.")


def read(argv: Sequence[str], switches: Sequence[str] = ()) -> Invocation:
    """Split a command line into overrides, flags and the command after `--`.

    `switches` are the flags that only this verb takes.
    """
    own, command = split_command(argv)
    parser = _Parser("expt", add_help=False, allow_abbrev=False)
    parser.add_argument("overrides", nargs="*")
    parser.add_argument("--help", "-h", "--hydra-help", action="store_true")
    parser.add_argument("--version", action="version", version=f"expt {VERSION}")
    parser.add_argument("--multirun", "-m", "--run", "-r", action="store_true")
    parser.add_argument("--config-dir", "-cd", action="append", default=[])
    parser.add_argument("--cfg", "-c", choices=("job", "hydra", "all"))
    parser.add_argument("--resolve", action="store_true")
    parser.add_argument("--package", "-p")
    parser.add_argument("--shell-completion", "-sc", action="store_true")
    for switch in ("--json", *switches):
        parser.add_argument(switch, action="store_true")
    flags = parser.parse_intermixed_args(own)
    arguments = Arguments(
        flags.overrides,
        command,
        flags.config_dir,
        expects_sweep=flags.multirun,
        typed=argv,
        prints_json=flags.json,
    )
    return Invocation(arguments, flags)
