"""tf.data: how a pipeline's stages run."""

import functools
import sys
from typing import Any

from ..core import user_code
from . import applied, attempt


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


def set_autotuning(is_on: bool) -> None:
    """An iterator that closes may wait out its tuning thread's sleep, which grows with its age."""
    tf = sys.modules["tensorflow"]
    original, options = tf.data.Dataset.__iter__, tf.data.Options()
    options.autotune.enabled = is_on

    @functools.wraps(original)
    def changed(dataset: Any) -> Any:
        with attempt("tf.data's autotuning"):
            if tf.executing_eagerly():
                dataset, applied["script.autotune"] = dataset.with_options(options), is_on
        return original(dataset)

    tf.data.Dataset.__iter__ = changed
