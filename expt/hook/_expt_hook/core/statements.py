"""Runs the statements through which knobs reach a library, and reads their values back.

Running them needs no supervisor, so a real job gets the same as the launches that measured it.
"""

from __future__ import annotations

import functools
import json
import os
import sys
from collections.abc import Mapping
from typing import Any

from .. import edits
from ..imports import Patch, PatchingFinder

VARIABLE = "EXPT_KNOBS"
"""Holds the statements for a script, as a JSON object by the name of the module that they await."""
EXPRESSIONS_VARIABLE = "EXPT_KNOBS_READ"
"""Holds, as a JSON object by key, the expressions that tell a knob's value in a measured script."""


def install() -> None:
    """In a script: run those in `VARIABLE`. One that fails ends a measured launch, but no job."""
    statements = json.loads(os.environ.get(VARIABLE) or "{}")
    run_on_import(statements, may_raise="EXPT_HOOK" in os.environ)


def run_on_import(statements: Mapping[str, str], may_raise: bool = True) -> None:
    """Run each module's statements now if it has been imported, else right after its import."""
    patches: dict[str, Patch] = {
        name: functools.partial(_run, name, code, may_raise) for name, code in statements.items()
    }
    if patches:
        PatchingFinder(patches).install(sys.modules)


def read_back(expressions: Mapping[str, str] | None = None) -> dict[str, Any]:
    """Return each expression's value by its key, but for those whose module is not imported."""
    if expressions is None:
        expressions = json.loads(os.environ.get(EXPRESSIONS_VARIABLE) or "{}")
    values = {}
    for key, expression in expressions.items():
        try:
            values[key] = eval(expression, {**sys.modules, "applied": edits.applied})
        except NameError:
            pass
        except Exception as error:
            raise ValueError(f"{key} cannot be read back with {expression}: {error}") from error
    return values


def _run(name: str, code: str, may_raise: bool, module: Any) -> None:
    package = name.partition(".")[0]
    try:
        exec(code, {package: sys.modules[package]})
    except Exception as error:
        if may_raise:
            raise
        print(f"expt: warning: the job runs without `{code}`: {error!r}", file=sys.stderr)
