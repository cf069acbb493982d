"""Recording and limiting the `${...}` references that OmegaConf follows, as it does neither."""

import contextlib
import os
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

from omegaconf import Node, ValueNode
from omegaconf.grammar_visitor import GrammarVisitor

from expt import limits, redaction
from expt.errors import BadInput

STAND_IN = "\ue000"
"""A private-use character that stands for `${` in a reference that OmegaConf must leave alone."""

# Watching replaces a method of OmegaConf's for the whole process, so threads take turns.
_WATCH_LOCK = threading.RLock()


@dataclass
class Trace:
    """What resolving one tree came across."""

    keys: set[str] = field(default_factory=set)
    resolvers: set[str] = field(default_factory=set)
    secrets: list[tuple[str, str]] = field(default_factory=list)
    """Each credential that was referred to, after the name of its key or variable."""
    count: int = 0
    size: int = 0

    def require_within_limits(self) -> None:
        if self.count > limits.REFERENCES or self.size > limits.EXPANDED_BYTES:
            raise BadInput(
                f"The ${{...}} references multiply beyond the limit of {limits.REFERENCES:,} "
                f"references or {limits.EXPANDED_BYTES >> 20} MiB of text a trial. Use fewer."
            )


@contextlib.contextmanager
def watched(trace: Trace, stand_in: Callable[[str, str], str] | None = None) -> Iterator[None]:
    """Record references in `trace`, and refuse those that multiply.

    With `stand_in`, a reference to a credential gives `stand_in(name, secret)` in its place.
    """
    thread = threading.get_ident()
    nesting = 0  # within a resolver's argument or a part of a key, the real value is needed

    def visit(visitor: GrammarVisitor, context: Any) -> Any:
        nonlocal nesting
        if threading.get_ident() != thread:
            return follow(visitor, context)
        trace.count += 1
        trace.require_within_limits()
        written, earlier = context.getText(), len(trace.secrets)
        is_nested = "${" in written[2:]
        nesting += int(is_nested)
        try:
            result = follow(visitor, context)
        finally:
            nesting -= int(is_nested)
        if not is_nested:
            earlier = len(trace.secrets)
        text = str(result)
        trace.size += len(text)
        trace.require_within_limits()
        _record(trace, written, result)
        if stand_in and not nesting and isinstance(result, ValueNode | str | int | float):
            hidden = text
            for name, secret in trace.secrets[earlier:]:
                hidden = hidden.replace(secret, stand_in(name, secret))
            return result if hidden == text else hidden
        return result

    with _WATCH_LOCK:
        follow = GrammarVisitor.visitInterpolation
        GrammarVisitor.visitInterpolation = visit  # type: ignore[method-assign, assignment]
        try:
            yield
        finally:
            GrammarVisitor.visitInterpolation = follow  # type: ignore[method-assign]
            trace.require_within_limits()  # OmegaConf wraps our error in one of its own


def _record(trace: Trace, written: str, result: Any) -> None:
    """Add a reference's key or resolver to `trace`, and its value if that is a secret."""
    resolver, colon, arguments = written[2:-1].partition(":")
    resolver, name = resolver.strip(), arguments.partition(",")[0].strip(" '\"")
    if colon and "${" not in resolver:
        trace.resolvers.add(resolver)
    else:
        # The result is the end of a chain of references; the key as written is its start.
        name = resolver
    if isinstance(result, Node) and result._get_parent() is not None:
        trace.keys.add(result._get_full_key(None))
    if resolver != "oc.env":
        trace.keys.add(name)
    if isinstance(result, ValueNode | str | int | float):
        value = str(result)
        if resolver == "oc.env" and "${" in name:
            name = next((n for n, v in os.environ.items() if v == value), name)
        if redaction.is_secret(name, value) and STAND_IN not in value:
            trace.secrets.append((name, value))
