"""Where each instruction of a program that XLA compiled came from, as its trace records it."""

import functools
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from expt.frameworks.xplane import schema, scopes
from expt.hook._expt_hook.core import user_code

# The fields of XLA's hlo.proto that are read.
_SCHEMA = {
    "Hlo": {"module": (1, "Module")},
    "Module": {"computations": (3, "*Computation"), "index": (17, "Index")},
    "Computation": {"instructions": (2, "*Instruction"), "id": (5, "int64")},
    "Instruction": {
        "name": (1, "string"),
        "opcode": (2, "string"),
        "metadata": (7, "Metadata"),
        "id": (35, "int64"),
        "operands": (36, "*int64"),
        "called": (38, "*int64"),
    },
    "Metadata": {
        "scope": (2, "string"),
        "file": (3, "string"),
        "line": (4, "int32"),
        "frame": (15, "int32"),
    },
    "Index": {"files": (1, "*string"), "locations": (3, "*Location"), "frames": (4, "*Frame")},
    "Location": {"file": (1, "int32"), "line": (3, "int32")},
    "Frame": {"location": (1, "int32"), "parent": (2, "int32")},
}
_COSTLIEST = ("dot", "convolution", "custom-call")
_OPTIMIZERS = re.compile(
    r"/optax/(_src/(alias|transform|update|combine)|transforms/)|/optimizers?\b"
)


class Source(NamedTuple):
    scope: str
    """The framework's name for the operation, such as `jit(step)/jvp(Net)/Dense_0/dot_general`."""
    line: str
    """The program's own FILE:LINE, if that is recorded."""
    follows_backward: bool = False
    """Whether it depends on a gradient, or was made by an optimizer."""


def sources(proto: bytes) -> dict[str, Source]:
    """Return the source of each instruction, by name. A fusion's is that of its product, if it has
    one."""
    module = _message().FromString(proto).module
    inside = {one.id: one.instructions for one in module.computations}

    def with_fused(instruction: Any) -> Iterator[Any]:
        yield instruction
        for called in instruction.called if instruction.opcode in ("fusion", "call") else ():
            for inner in reversed(inside.get(called, ())):
                yield from with_fused(inner)

    found = {}
    for instructions in inside.values():
        after_gradients = set[int]()
        for instruction in instructions:  # each stands after its operands
            named = [one for one in with_fused(instruction) if one.metadata.scope]
            is_after = not after_gradients.isdisjoint(instruction.operands)
            if is_after or any(scopes.is_backward(one.metadata.scope) for one in named):
                after_gradients.add(instruction.id)
            if named:
                metadata = next((x for x in named if x.opcode in _COSTLIEST), named[0]).metadata
                places = list(_stack(metadata, module.index))
                line = next((f"{file}:{n}" for file, n in places if user_code.is_own(file)), "")
                is_after = instruction.id in after_gradients and "jvp(" not in metadata.scope
                is_update = is_after or bool(places and _OPTIMIZERS.search(places[0][0]))
                found[instruction.name] = Source(metadata.scope, line, is_update)
    return found


def _stack(metadata: Any, index: Any) -> Iterator[tuple[str, int]]:
    """Yield the files and lines that made an instruction, innermost first. Ids count from 1."""
    if metadata.file:
        yield metadata.file, metadata.line
    frame = metadata.frame
    while 0 < frame <= len(index.frames):
        location = index.locations[index.frames[frame - 1].location - 1]
        yield index.files[location.file - 1], location.line
        parent = index.frames[frame - 1].parent
        frame = parent if parent < frame else 0


@functools.cache
def _message() -> Any:
    return schema.message_class(_SCHEMA, "Hlo")
