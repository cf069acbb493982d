"""TensorFlow's tables of kernels, which it completes and copies at its first operation."""

import contextlib
import ctypes
import importlib

_REGISTER_XLA_KERNELS = "_ZN10tensorflow13XlaOpRegistry26RegisterCompilationKernelsEv"


def complete() -> None:
    """Complete the tables without starting a thread. No custom operations may be loaded later.

    Neither call is public. In a version that lacks them, each rank does this work itself.
    """
    with contextlib.suppress(ImportError, AttributeError, OSError):
        kernels = importlib.import_module("tensorflow.python.framework.kernels")
        getattr(ctypes.CDLL("libtensorflow_cc.so.2"), _REGISTER_XLA_KERNELS)()
        kernels.get_registered_kernels_for_op("MatMul")
