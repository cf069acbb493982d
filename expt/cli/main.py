"""The entry point: choosing the verb, and turning errors and signals into exit statuses."""

import gc
import importlib
import logging
import os
import sys
import traceback
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import NoReturn

from expt import commandline, redaction, verbose
from expt.errors import BadInput, StoppedEarly, suggest

OK, FAILED, BAD_INPUT, INTERRUPTED = 0, 1, 2, 130

VERBS = {
    "plan": ("OVERRIDES [--tune] [--json]", "show what would run, and run nothing"),
    "tune": ("OVERRIDES", "search for the fastest settings"),
    "scale": ("OVERRIDES [--json]", "the job at several sizes, and which to ask for"),
    "exec": ("[SWEEP] [--trial T] [-- COMMAND]", "run a real job with the best trial's settings"),
    "explain": ("[SWEEP] [--against T] [--try]", "where a step's time goes, and what would help"),
    "report": ("[SWEEP] [--json|--csv|--markdown]", "the results; the latest sweep by default"),
    "compare": ("A B [--threshold 0.05] [--json]", "two sweeps, trial by trial"),
    "status": ("[SWEEP] [--json]", "how its trials and real jobs are doing"),
    "resume": ("[SWEEP] [--retry]", "run what is missing"),
    "extend": ("[SWEEP] OVERRIDES [--json]", "add values or repeats, and run only what is new"),
    "list": ("[TEXT ...] [--json]", "the sweeps, newest first, with their best results"),
    "cancel": ("[SWEEP]", "stop a sweep"),
    "sync": ("[SWEEP] [--uri URI]", "write a sweep to MLflow"),
    "topology": ("[FILE] [--json]", "this machine as expt sees it"),
    "ui": ("[--port N]", "sync, then start the MLflow UI"),
}
_TAKE_OVERRIDES = ("run", "plan", "tune", "scale")


def main(
    argv: Sequence[str], within: Callable[[], AbstractContextManager[None]] = nullcontext
) -> int:
    """`within` sees the verb's errors before they are reported."""
    try:
        with within():
            return run_verb(argv)
    except (BadInput, StoppedEarly) as error:
        from expt.report.words import printable

        trace = redaction.redact(traceback.format_exc(), redaction.typed_in(argv))
        logging.getLogger(__name__).debug("%s", trace)
        message = redaction.redact(str(error), redaction.typed_in(argv))
        message = redaction.redact(message, redaction.known(os.environ))
        print(f"error: {printable(message)}", file=sys.stderr)
        return BAD_INPUT if isinstance(error, BadInput) else FAILED
    except UnicodeEncodeError:
        print("error: an argument or a path is not UTF-8 text. Rename it.", file=sys.stderr)
        return BAD_INPUT


def run_verb(argv: Sequence[str]) -> int:
    verb, rest = _verb(_without_verbose(argv))
    if verb in _TAKE_OVERRIDES and rest in (["--help"], ["-h"]):
        verb = "usage"  # it needs none of the code that plans a sweep
    status: int = importlib.import_module(f"expt.cli.{verb}").main(rest)
    return status


def _without_verbose(argv: Sequence[str]) -> list[str]:
    """Turn the log on if `--verbose` is given, as any verb allows, and return the other words."""
    own, command = commandline.split(argv)
    if "--verbose" in own:
        verbose.enable()
    return [*(text for text in own if text != "--verbose"), *command]


def _verb(argv: list[str]) -> tuple[str, list[str]]:
    if not argv or "=" in argv[0] or argv[0].startswith(("-", "~")):
        return "run", argv
    if argv[0] not in VERBS:
        raise BadInput(f"{argv[0]!r} is neither a verb nor key=value. {suggest(argv[0], VERBS)}")
    return argv[0], argv[1:]


def script() -> NoReturn:
    if sys.platform != "linux":
        print(f"error: expt runs only on Linux, not on {sys.platform}.", file=sys.stderr)
        sys.exit(BAD_INPUT)
    from expt import signals  # it names signals that Windows lacks

    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(errors="replace")  # type: ignore[union-attr]
    try:
        status = main(sys.argv[1:], signals.interrupting)
        sys.stdout.flush()
    except KeyboardInterrupt:
        status = INTERRUPTED
    except BrokenPipeError:  # `expt report | head`
        os._exit(OK)
    gc.freeze()  # or Python spends a second collecting MLflow's objects on its way out
    sys.exit(status)
