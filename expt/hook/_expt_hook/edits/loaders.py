"""PyTorch: the workers, prefetching, persistence and pinning of the training input."""

import functools
import multiprocessing
import sys
from typing import Any

from ..torch import training_input
from . import applied, attempt

_STATE = "_expt_state"
_DEPTH, _MOST_ITEMS = 4, 32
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
        return original(loader)

    iterator_class = torch.utils.data.dataloader._BaseDataLoaderIter
    reset = iterator_class._reset

    @functools.wraps(reset)
    def reset_as_if_new(iterator: Any, loader: Any, first_iter: bool = False) -> Any:
        """New workers would have drawn their seed here, and every later shuffle depends on that."""
        if _STATE in vars(loader) and not first_iter:
            torch.empty((), dtype=torch.int64).random_(generator=loader.generator)
        return reset(iterator, loader, first_iter)

    torch.utils.data.DataLoader.__iter__, iterator_class._reset = changed, reset_as_if_new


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
        if persists and (_STATE in own or not loader.persistent_workers):
            _restart_if_changed(loader)
        own["persistent_workers"] = persists


def _restart_if_changed(loader: Any) -> None:
    """Workers hold a copy of the data set, so they start again once the script has changed it."""
    state, before = _state_of(loader.dataset, _DEPTH), vars(loader).get(_STATE)
    vars(loader)[_STATE] = state
    if state != before:
        loader._iterator = None


def _state_of(value: Any, depth: int) -> Any:
    """Returns something that changes if an attribute is set, at most `depth` levels down."""
    if isinstance(value, (bool, int, float, str, type(None))):
        return repr(value)
    if isinstance(value, (list, tuple, dict)):
        items = value.values() if isinstance(value, dict) else value
        if len(items) > _MOST_ITEMS:
            return len(items), hash(tuple(map(id, items)))  # as after a shuffle in place
        return [_state_of(item, depth - 1) for item in items] if depth else id(value)
    if hasattr(value, "_version"):  # a tensor
        return id(value), value._version
    if getattr(value, "ndim", 0) and hasattr(value, "tobytes"):  # an array
        return id(value), hash(value.flat[:: value.size // 1024 + 1].tobytes())
    attributes = getattr(value, "__dict__", {}) if depth else {}
    return id(value), [_state_of(item, depth - 1) for item in attributes.values()]
