"""PyTorch: the workers, prefetching, persistence and pinning of the training input."""

from __future__ import annotations

import collections
import functools
import inspect
import multiprocessing
import sys
import types
from typing import Any

from ..core import user_code
from ..torch import training_input
from . import applied, attempt

_STATE, _HAS_ENDED = "_expt_state", "_expt_has_ended"
_DEPTH, _MOST_ITEMS, _MOST_ELEMENTS = 5, 32, 1 << 22
_wanted: dict[str, Any] = {}


def change(key: str, value: Any) -> None:
    """Applies a key to each training loader, whenever a pass over it begins."""
    if not _wanted:
        _patch(sys.modules["torch"])
    _wanted[key] = value


def _patch(torch: Any) -> None:
    training_input.watch_sites(torch)
    original = torch.utils.data.DataLoader.__iter__

    @functools.wraps(original)
    def changed(loader: Any) -> Any:
        with attempt("its loader's settings"):
            if training_input.is_for_training(torch, loader):
                _apply(torch, loader)
        if _STATE in vars(loader):
            kept, loader._iterator = loader._iterator, None
            with attempt("persistent workers"):
                loader._iterator = kept if _may_keep_workers(loader, kept) else None
            del kept  # or its workers would live on beside the new ones
        return original(loader)

    iterator_class = torch.utils.data.dataloader._BaseDataLoaderIter
    reset = iterator_class._reset

    @functools.wraps(reset)
    def reset_as_if_new(iterator: Any, loader: Any, first_iter: bool = False) -> Any:
        """New workers would have drawn their seed here, and every later shuffle depends on that."""
        if _STATE in vars(loader) and not first_iter:
            torch.empty((), dtype=torch.int64).random_(generator=loader.generator)
        return reset(iterator, loader, first_iter)

    take = iterator_class.__next__

    @functools.wraps(take)
    def take_noting_end(iterator: Any) -> Any:
        try:
            return take(iterator)
        except StopIteration:
            vars(iterator)[_HAS_ENDED] = True
            raise

    torch.utils.data.DataLoader.__iter__ = changed
    iterator_class._reset, iterator_class.__next__ = reset_as_if_new, take_noting_end


def _apply(torch: Any, loader: Any) -> None:
    own = vars(loader)  # a loader refuses some of these as attributes
    if "script.workers" in _wanted and not multiprocessing.current_process().daemon:
        workers = own["num_workers"] = applied["script.workers"] = _wanted["script.workers"]
        own["prefetch_factor"] = (loader.prefetch_factor or 2) if workers else None
        if not workers:
            own.update(persistent_workers=False, timeout=0)
    if _wanted.get("script.prefetch") and loader.num_workers:
        own["prefetch_factor"] = applied["script.prefetch"] = _wanted["script.prefetch"]
    if "script.pin_memory" in _wanted and torch.cuda.is_available():
        own["pin_memory"] = applied["script.pin_memory"] = _wanted["script.pin_memory"]
    if "script.persistent_workers" in _wanted and loader.num_workers:
        persists = applied["script.persistent_workers"] = _wanted["script.persistent_workers"]
        if persists and not loader.persistent_workers:
            own[_STATE] = None
        own["persistent_workers"] = persists


def _may_keep_workers(loader: Any, iterator: Any) -> bool:
    """Workers hold a copy of the data set, so they start again once the script has changed it.

    A persistent loader has only one iterator, so a pass inside another gets new workers too.
    """
    state, before = _state_of(loader.dataset, _DEPTH), vars(loader)[_STATE]
    vars(loader)[_STATE] = state
    return iterator is not None and vars(iterator).pop(_HAS_ENDED, False) and state == before


def _state_of(value: Any, depth: int) -> Any:
    """Returns something that changes with what a value holds, down to `depth` levels."""
    if isinstance(value, (bool, int, float, str, type(None))):
        return repr(value)
    if hasattr(type(value), "_version"):  # a tensor
        return id(value), value._version
    if hasattr(type(value), "tobytes") and hasattr(value, "flat"):  # an array
        return id(value), hash(value.flat[:: value.size // _MOST_ELEMENTS + 1].tobytes())
    if isinstance(value, (list, tuple, dict, set, collections.deque)):
        items = value.values() if isinstance(value, dict) else value
        if len(items) > _MOST_ITEMS or not depth:
            return hash(tuple(map(id, items)))  # which a shuffle in place changes too
        return [_state_of(item, depth - 1) for item in items]
    is_library = isinstance(value, types.ModuleType) and not _is_own(getattr(value, "__file__", ""))
    parts = _parts_of(value) if depth and not is_library else []
    return id(value), [_state_of(part, depth - 1) for part in parts]


def _parts_of(value: Any) -> list[Any]:
    """Returns its attributes and, for the script's own code, the variables that this reads."""
    parts = [x for name, x in getattr(value, "__dict__", {}).items() if name[:2] != "__"]
    members = [value, *(x for kind in type(value).__mro__ for x in vars(kind).values())]
    functions = [x for x in members if isinstance(x, types.FunctionType)]
    for function in (x for x in functions if _is_own(x.__code__.co_filename)):
        names = [name for name in function.__code__.co_names if name[:2] != "__"]
        parts += [function.__globals__.get(name) for name in names]
        parts += [inspect.getattr_static(type(value), name, None) for name in names]
        parts += [cell.cell_contents for cell in function.__closure__ or ()]
    return parts


def _is_own(file: str | None) -> bool:
    return bool(file) and user_code.is_own(file or "")
