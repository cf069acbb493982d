"""Keras: how `fit` compiles its step and reads its input.

The model is changed as `fit` begins and not in `compile`, whose arguments are saved with it.
"""

import functools
import sys
import weakref
from typing import Any

from ..keras.data import is_py_dataset, is_tf_dataset, needs_each_step
from . import applied, attempt

_STEPS = "script.steps_per_execution"
_wanted: dict[str, Any] = {}
_fits: list[Any] = []
_own_steps: "weakref.WeakKeyDictionary[Any, int]" = weakref.WeakKeyDictionary()


def change(library: str, key: str, value: Any) -> None:
    """Applies a key to each `fit` of `keras` or `tf_keras`."""
    _patch_fit(sys.modules[library])
    _wanted[key] = value


@functools.cache
def _patch_fit(keras: Any) -> None:
    original = keras.Model.fit

    @functools.wraps(original)
    def changed(model: Any, /, x: Any = None, *args: Any, **kwargs: Any) -> Any:
        with attempt("its settings for fit"):
            if keras.backend.backend() != "torch":
                _change_model(model, kwargs)
            x = _changed_input(x)
        _fits.append(model)
        try:
            return original(model, x, *args, **kwargs)
        finally:
            _fits.pop()

    keras.Model.fit = changed
    for name in ("evaluate", "predict"):
        setattr(keras.Model, name, _with_own_steps(getattr(keras.Model, name)))


def _change_model(model: Any, arguments: Any) -> None:
    if "script.compile" in _wanted:  # Keras refuses XLA for some layers
        applied["script.compile"] = _set(model, "jit_compile", _wanted["script.compile"])
    if _STEPS not in _wanted:
        return
    own = _own_steps.setdefault(model, model.steps_per_execution)
    # Only the first `fit` is checked, so a later one is changed only where that is safe.
    if _STEPS in applied and needs_each_step(arguments, _wanted[_STEPS]):
        _set(model, "steps_per_execution", own)
    else:
        applied[_STEPS] = _set(model, "steps_per_execution", _wanted[_STEPS])


def _with_own_steps(original: Any) -> Any:
    """`evaluate` and `predict` would round a number of `steps` up to whole calls."""

    @functools.wraps(original)
    def changed(model: Any, /, *args: Any, **kwargs: Any) -> Any:
        with attempt("its own steps_per_execution"):
            is_ragged = (kwargs.get("steps") or 0) % _wanted.get(_STEPS, 1)
            if is_ragged and model in _own_steps and not _fits:  # a `fit` needs its own function
                _set(model, "steps_per_execution", _own_steps[model])
        return original(model, *args, **kwargs)

    return changed


def _set(model: Any, name: str, value: Any) -> Any:
    if getattr(model, name) != value:
        setattr(model, name, value)
        model.train_function = model.test_function = model.predict_function = None
    return getattr(model, name)


def _changed_input(x: Any) -> Any:
    if is_py_dataset(x):
        for key, name in (("script.workers", "workers"), ("script.prefetch", "max_queue_size")):
            if key in _wanted:
                setattr(x, name, max(_wanted[key], 1))
                applied[key] = _wanted[key]
    elif is_tf_dataset(x):
        if batches := _wanted.get("script.prefetch"):
            x, applied["script.prefetch"] = x.prefetch(batches), batches
        if threads := _wanted.get("script.input_threads"):
            options = sys.modules["tensorflow"].data.Options()
            options.threading.private_threadpool_size = applied["script.input_threads"] = threads
            x = x.with_options(options)
    return x
