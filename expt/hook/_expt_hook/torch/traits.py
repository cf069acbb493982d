"""PyTorch: what a model or an optimizer offers to the changes in `edits`."""

import importlib
from typing import Any


def has_convolutions(model: Any) -> bool:
    """Whether it has any that a memory format would change, and none in other dimensions."""
    kinds = {len(x.kernel_size) for x in model.modules() if hasattr(x, "output_padding")}
    return 2 in kinds and 3 not in kinds


def is_compiled(model: Any) -> bool:
    return any(
        "_orig_mod" in x._modules or vars(x).get("_compiled_call_impl") for x in model.modules()
    )


def is_of_keras(model: Any) -> bool:
    """Keras's layers are modules on its PyTorch backend, and get these changes from Keras."""
    return any(kind.__module__.startswith("keras.") for kind in type(model).__mro__)


def can_fuse(optimizer: Any) -> bool:
    """Asked before a step, when its weights are on their device and have gradients."""
    if not (type(optimizer).__module__.startswith("torch.optim") and "fused" in optimizer.defaults):
        return False
    kernels = importlib.import_module("torch.utils._foreach_utils")
    devices = getattr(kernels, "_get_fused_kernels_supported_devices", lambda: ["cuda"])()
    is_cpu_only = type(optimizer).__name__ == "Adagrad"
    return not optimizer.defaults.get("differentiable") and all(
        weight.device.type in (["cpu"] if is_cpu_only else devices)
        and weight.is_floating_point()
        and not (weight.grad is not None and weight.grad.is_sparse)
        for group in optimizer.param_groups
        for weight in group["params"]
    )
