"""PyTorch: dynamic loss scaling for float16, in a script that knows nothing of it."""

import functools
import gc
import sys
import weakref
from collections.abc import Mapping
from typing import Any

from ..torch import compiler

_FIRST_SCALE, _STEPS_TO_GROW = 2.0**12, 2000


class LossScaler:
    """Gradients are scaled only inside a backward pass, so clipping and accumulating work as typed.

    The scale is a power of two, which loses no bits. An update that overflowed is left out.
    """

    def __init__(self, torch: Any, models: Mapping[int, Any]) -> None:
        self._torch, self._models = torch, models
        self._optimizers: weakref.WeakSet[Any] = weakref.WeakSet()
        self._scale, self._good_steps = _FIRST_SCALE, 0
        self._is_tracing = compiler.tests(torch)[0]
        original = torch.autograd.backward

        @functools.wraps(original)
        def backward(tensors: Any, *args: Any, **kwargs: Any) -> None:
            # A backward pass inside another, as for a checkpoint, has its gradients scaled already.
            is_nested = torch._C._current_graph_task_id() != -1
            if self._is_tracing() or is_nested or not torch.is_tensor(tensors):
                return original(tensors, *args, **kwargs)  # type: ignore[no-any-return]
            self._multiply_gradients(self._scale)
            with torch.enable_grad():
                original(tensors * self._scale, *args, **kwargs)
            return self._multiply_gradients(1 / self._scale)

        torch.autograd.backward = backward
        self._note_optimizers()
        sys.modules["torch.optim.optimizer"].register_optimizer_step_pre_hook(self._before_step)

    def _note_optimizers(self) -> None:
        """They may hold weights that no model has, and may be older than this object."""
        kind = self._torch.optim.Optimizer
        self._optimizers.update(x for x in gc.get_objects() if issubclass(type(x), kind))

    def _multiply_gradients(self, factor: float) -> None:
        weights = [weight for model in self._models.values() for weight in model.parameters()]
        weights += [weight for one in self._optimizers for weight in _weights_of(one)]
        gradients = {id(x): x.grad for x in weights if x.grad is not None}
        if gradients:
            with self._torch.no_grad():
                self._torch._foreach_mul_(list(gradients.values()), factor)

    def _before_step(self, optimizer: Any, *_: Any) -> None:
        if self._is_tracing():
            return
        self._optimizers.add(optimizer)
        weights = [weight for weight in _weights_of(optimizer) if weight.grad is not None]
        dense = [x.grad.coalesce().values() if x.grad.is_sparse else x.grad for x in weights]
        norms = self._torch._foreach_norm(dense) if dense else []
        if not norms or self._torch.stack([x.to(norms[0].device) for x in norms]).isfinite().all():
            self._good_steps += 1
            self._scale *= 2 if self._good_steps % _STEPS_TO_GROW == 0 else 1
            return
        self._scale, self._good_steps = max(self._scale / 2, 1.0), 0
        for weight in weights:
            weight.grad = None  # an optimizer passes over such a weight


def _weights_of(optimizer: Any) -> list[Any]:
    return [
        weight for group in getattr(optimizer, "param_groups", ()) for weight in group["params"]
    ]
