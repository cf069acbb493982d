"""Finds the iterators of the `for` loops that a running frame is in, and its variables.

Python keeps them on the frame's value stack, and has no call that reads it. The bytecode says which
slots hold them, and ctypes reads those. Where frames have another layout, none are found.
"""

from __future__ import annotations

import contextlib
import ctypes
import dis
import functools
import inspect
import sys
from types import CodeType, FrameType
from typing import Any

_WORD = ctypes.sizeof(ctypes.c_void_p)
_NEWEST = (3, 13)
_HEADER_WORDS = 9
"""What comes before the variables in an interpreter frame, from Python 3.11 on."""
_JUMPS = {*dis.hasjrel, *dis.hasjabs}
_NO_FALL_THROUGH = (
    *("RETURN_VALUE", "RETURN_CONST", "RAISE_VARARGS", "RERAISE"),
    *("JUMP_FORWARD", "JUMP_ABSOLUTE", "JUMP_BACKWARD"),
)
_SUSPENDS = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR


def is_in_loop(code: CodeType, offset: int) -> bool:
    """Returns whether any backward jump passes over the instruction at this offset."""
    jumps = (x for x in dis.get_instructions(code) if x.opcode in _JUMPS)
    return any(jump.argval <= offset < jump.offset for jump in jumps)


def iterator_slots(code: CodeType, offset: int) -> list[int]:
    """Returns the slots of the loops around a call, outermost first. Empty if they are unknown."""
    return _slots(code, offset) if _has_known_layout() else []


def read(frame: FrameType, slot: int) -> Any:
    """Returns what is in one of the `iterator_slots` of a frame that is running."""
    return ctypes.py_object.from_address(_address(frame, slot)).value


def variables(frame: FrameType) -> dict[str, Any]:
    """Returns a frame's local variables.

    Before Python 3.13, `f_locals` refills the dictionary that `locals()` gave to the program, which
    would change that and keep old tensors alive.
    """
    code, found = frame.f_code, {}
    is_function = code.co_flags & inspect.CO_OPTIMIZED
    if not is_function or sys.version_info[:2] >= (3, 13) or not _has_known_layout():
        return frame.f_locals if frame.f_locals is frame.f_globals else dict(frame.f_locals)
    shared = {*code.co_cellvars, *code.co_freevars}
    for slot, name in enumerate(_variable_names(code)):
        with contextlib.suppress(ValueError, AttributeError):  # it has no value yet
            value = read(frame, slot)
            found[name] = value.cell_contents if name in shared else value
    return found


def _slots(code: CodeType, offset: int) -> list[int]:
    if code.co_flags & _SUSPENDS:
        return []
    instructions = list(dis.get_instructions(code))
    depths = _depths(instructions)
    call = max((x for x in instructions if x.offset <= offset), key=lambda x: x.offset)
    if call.offset not in depths:
        return []  # it is in an exception handler
    untouched = depths[call.offset] + min(_effect(call, jump=False), 0) - 1
    loops = (x for x in instructions if x.opname == "FOR_ITER" and x.offset < offset < x.argval)
    slots = [depths[loop.offset] - 1 for loop in loops]
    return [len(_variable_names(code)) + slot for slot in slots if slot < untouched]


def _depths(instructions: list[dis.Instruction]) -> dict[int, int]:
    """Returns the stack's depth before each instruction that is reached without an exception."""
    positions = {instruction.offset: at for at, instruction in enumerate(instructions)}
    depths: dict[int, int] = {}
    pending = [(0, 0)]
    while pending:
        start, depth = pending.pop()
        for instruction in instructions[start:]:
            if instruction.offset in depths:
                break
            depths[instruction.offset] = depth
            if instruction.opcode in _JUMPS:
                pending.append((positions[instruction.argval], depth + _effect(instruction, True)))
            if instruction.opname.startswith(_NO_FALL_THROUGH):
                break
            depth += _effect(instruction, jump=False)
    return depths


def _effect(instruction: dis.Instruction, jump: bool) -> int:
    return dis.stack_effect(instruction.opcode, instruction.arg, jump=jump)


def _variable_names(code: CodeType) -> list[str]:
    own = [*code.co_varnames, *code.co_cellvars]
    return [*(own if sys.version_info[:2] < (3, 11) else dict.fromkeys(own)), *code.co_freevars]


def _address(frame: FrameType, slot: int) -> int:
    if sys.version_info[:2] < (3, 11):
        return id(frame) + FrameType.__basicsize__ + (slot - 1) * _WORD
    inner = ctypes.c_size_t.from_address(id(frame) + object.__basicsize__ + _WORD).value
    return inner + (_HEADER_WORDS + slot) * _WORD


@functools.cache
def _has_known_layout() -> bool:
    """Tries it on a loop of our own, and compares only addresses."""
    if sys.implementation.name != "cpython" or sys.version_info[:2] > _NEWEST:
        return False

    def addresses() -> list[int]:
        frame = sys._getframe(1)
        slots = _slots(frame.f_code, frame.f_lasti)
        return [ctypes.c_size_t.from_address(_address(frame, slot)).value for slot in slots]

    iterator, found = iter([None]), []
    for _ in iterator:
        found = addresses()
    return found == [id(iterator)]
