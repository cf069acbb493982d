"""Compiling, waiting for and checking TensorFlow's work."""

from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from expt.errors import LaunchError
from expt.step import Context

# The error allowed, as a share of the largest entry. float32's allows for TF32's ten bits.
_TOLERANCE = {"float32": 5e-3, "float16": 5e-2, "bfloat16": 1e-1}


def compiled(function: Callable[..., Any], context: Context) -> Callable[..., Any]:
    """Return `function` compiled with XLA if the trial asks for that, else unchanged and eager."""
    return graph(function, context) if context.xla else function


def graph(function: Callable[..., Any], context: Context) -> Any:
    """Return `function` as a graph. Pass it its tensors: captured ones are folded as constants."""
    return tf.function(function, jit_compile=context.xla, autograph=False)


def wait(context: Context) -> None:
    """Return once the GPUs are idle. On a CPU a call has ended when it returns."""
    if context.gpus:
        tf.test.experimental.sync_devices()


def uniform(shape: tuple[int, ...], context: Context, high: float = 1.0) -> Any:
    """Return random values from 0 to `high`, in the trial's dtype."""
    return tf.cast(tf.random.uniform(shape, maxval=high), context.dtype)


def exact(tensor: Any) -> Any:
    """Return a tensor as a NumPy array of float64, for checking."""
    return np.asarray(tensor).astype(np.float64)


def require_close(what: str, found: Any, expected: Any, context: Context, slack: float = 1) -> None:
    """Fail the launch unless `found` is finite and as near `expected` as the dtype allows."""
    error = np.max(np.abs(exact(found) - expected)) / max(np.max(np.abs(expected)), 1e-300)
    if not error <= _TOLERANCE[context.dtype] * slack:
        raise LaunchError(f"{what} is wrong: it is off by {error:.2g} of its largest entry")


def require_dtype(tensor: Any, context: Context) -> None:
    """Fail the launch unless the tensor has the trial's dtype."""
    if tensor.dtype.name != context.dtype:
        raise LaunchError(f"the result is {tensor.dtype.name}, not {context.dtype}")
