"""A framework's trace, in terms that hold for any framework. Times are `time.monotonic()`."""

import functools
import math
import re
from dataclasses import dataclass
from typing import NamedTuple

_COLLECTIVE = re.compile(r"(?i)[nr]ccl|msccl")
_TRANSFER = re.compile(r"Memcpy ?(HtoD|DtoH|H2D|D2H)")
_BOILERPLATE = re.compile(r"^void |\(anonymous namespace\)::|cutlass::(device_)?[Kk]ernel\d*<")


class Origin(NamedTuple):
    """What an operation is in the program's own terms. Each is empty if it is unknown."""

    phase: str = ""
    """`forward`, `backward` or `update`."""
    layer: str = ""
    line: str = ""
    """FILE:LINE. A gradient has the layer and the line of its forward operation."""


class Span(NamedTuple):
    """A stretch of time in which one of a rank's threads or devices did one thing."""

    start: float
    end: float
    part: str
    """`compute`, `communication`, `input`, or `other` for the framework's own running. A GPU's
    span may also be a `transfer` to or from the host, or a `launch`: a kernel's wait to start."""
    name: str = ""
    """For `compute`, the operation's type."""
    is_wrapper: bool = False
    """Whether it is an operation that runs other code, whose own spans then come first."""
    is_call: bool = True
    """False if another span counts the same call, as a GPU kernel's launch does."""
    is_on_gpu: bool = False
    kernel: str = ""
    """The GPU kernel's own name. `name` is that of the operation that launched it, if known."""
    origin: Origin = Origin()


class StageSpan(NamedTuple):
    """A stretch in which a stage of the input pipeline made an element, its inputs included."""

    start: float
    end: float
    path: tuple[str, ...]
    """The stages from the pipeline's end back to this one."""
    is_buffer: bool = False
    """Whether the stage only passes elements on, so that all its time is waiting."""


@dataclass(frozen=True)
class Trace:
    spans: list[Span]
    """The work of the steps, without that of the input pipeline's own threads."""
    stages: list[StageSpan]
    slowed_until: float = -math.inf
    """The end of the first steps, if finding the operations' origins made those slower."""


def kernel_spans(span: Span, kernel: str, launched: float | None) -> list[Span]:
    """Return a span of a GPU's stream with the kernel's name and part, and its wait to start.

    `span` has the name and part of the operation that launched it, if that is known.
    """
    kernel, part = _kernel_name_and_part(kernel)
    part = span.part if span.part == "communication" else part
    ran = span._replace(part=part, name=span.name or kernel, is_on_gpu=True, kernel=kernel)
    if launched is None or launched >= span.start:
        return [ran]
    return [ran, ran._replace(start=launched, end=span.start, part="launch", is_call=False)]


@functools.cache
def _kernel_name_and_part(name: str) -> tuple[str, str]:
    """The name loses its types and arguments, which can run to a page."""
    plain = re.split(r"[<(>]", _BOILERPLATE.sub("", name), maxsplit=1)[0].strip() or name
    if _COLLECTIVE.match(plain):
        return plain, "communication"
    return plain, "transfer" if _TRANSFER.match(plain) else "compute"
