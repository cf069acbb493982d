"""`expt extend`: add values or repeats to a sweep, and run only what is new."""

from collections.abc import Sequence
from pathlib import Path

from expt.cli import run
from expt.cli.arguments import Parser
from expt.driver import extending
from expt.driver.publishing import Output
from expt.errors import BadInput
from expt.store.folder import SweepStore


def main(argv: Sequence[str]) -> int:
    if "--" in argv:
        raise BadInput("A sweep keeps its command. To measure another, start a new sweep.")
    parser = Parser("extend")
    parser.add_argument("words", nargs="*", metavar="[SWEEP] OVERRIDES")
    parser.add_argument("--multirun", "-m", action="store_true", help="changes nothing")
    parser.add_argument("--json", action="store_true", help="print the report as JSON")
    options = parser.read(argv, keys=("outputs",))
    words, name = options.words, None
    if words and (_is_name(words[0]) or Path(words[0]).is_dir()):
        name, *words = words
    if not words:
        raise BadInput("Say what to add, as in workload.batch=64 or measure.repeats=10.")
    store = SweepStore.find(name, options.outputs)
    output = Output.JSON if options.json else Output.TEXT
    return run.exit_status(extending.extend(store, words, output))


def _is_name(word: str) -> bool:
    return "=" not in word and (not word.startswith("~") or word.startswith("~/"))
