"""Keras and tf.data: how `fit` compiles its step and reads its input.

The model is changed as `fit` begins and not in `compile`, whose arguments are saved with it.
"""

import functools
import sys
from typing import Any

from ..core import user_code
from ..keras.data import is_py_dataset, is_tf_dataset
from . import applied, attempt

_wanted: dict[str, Any] = {}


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
                _change_model(model)
            x = _changed_input(x)
        return original(model, x, *args, **kwargs)

    keras.Model.fit = changed


def _change_model(model: Any) -> None:
    names = {"script.compile": "jit_compile", "script.steps_per_execution": "steps_per_execution"}
    for key in names.keys() & _wanted.keys():
        if getattr(model, names[key]) != _wanted[key]:
            setattr(model, names[key], _wanted[key])
            model.train_function = model.test_function = model.predict_function = None
        applied[key] = getattr(model, names[key])  # Keras refuses XLA for some layers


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


def map_in_parallel(calls: int) -> None:
    """Gives the script's own serial `Dataset.map` so many parallel calls. They keep their order."""
    dataset_class = sys.modules["tensorflow"].data.Dataset
    original = dataset_class.map

    @functools.wraps(original)
    def changed(dataset: Any, map_func: Any, *args: Any, **kwargs: Any) -> Any:
        is_own = user_code.is_own(sys._getframe(1).f_code.co_filename)
        if is_own and calls and not args and kwargs.get("num_parallel_calls") is None:
            kwargs.update(num_parallel_calls=calls, deterministic=True)
            applied["script.workers"] = calls
        return original(dataset, map_func, *args, **kwargs)

    dataset_class.map = changed
