"""Starts expt's hooks in a program, then runs the `sitecustomize` that this one hides.

Every Python on the way to the program runs this file, so it must stay valid in Python 2.7.
"""

import os
import sys


def _run_hidden_sitecustomize():
    # type: () -> None
    here = os.path.dirname(os.path.abspath(__file__))
    # This folder is off the path only for the search, as a spawned child is given the path.
    path, ours = sys.path[:], sys.modules.pop(__name__)
    removed = [(at, entry) for at, entry in enumerate(path) if os.path.abspath(entry) == here]
    sys.path[:] = [entry for entry in path if os.path.abspath(entry) != here]
    try:
        __import__(__name__)
    except ImportError as error:
        if not str(error).rstrip("'").endswith("sitecustomize"):
            raise
    finally:
        for at, entry in removed:
            sys.path.insert(at, entry)
        sys.modules.setdefault(__name__, ours)


if os.environ.get("EXPT_REMOTE") and sys.version_info >= (3, 9):
    from _expt_hook import remote

    remote.install()
if os.environ.get("EXPT_WATCHER") and "EXPT_HOOK" not in os.environ and sys.version_info >= (3, 9):
    try:
        from _expt_hook.core import watching

        watching.install()
    except Exception as error:
        sys.stderr.write("expt: warning: the job is not watched in full: " + repr(error) + "\n")
if os.environ.get("EXPT_HOOK") and sys.version_info >= (3, 9):
    import _expt_hook

    _expt_hook.install(os.environ["EXPT_HOOK"])
    if "EXPT_FIRST_IMPORT" in os.environ:
        from _expt_hook import first_import

        first_import.probe(os.environ.pop(first_import.VARIABLE))
elif os.environ.get("EXPT_KNOBS") and sys.version_info >= (3, 9):
    from _expt_hook.core import statements

    statements.install()
_run_hidden_sitecustomize()
