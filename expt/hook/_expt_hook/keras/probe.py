"""Keras: the losses and weights of the first `fit`'s first updates, and the script's traits."""

import math
from typing import Any

from .. import protocol
from ..core import user_code
from ..core.probe import Probe, finite
from . import data

_NOTED = (1, 2, 3, 4, 8, 16, 32, 64)
"""The counts of updates after which the state is noted. One call may hold many updates."""
_MOST_TENSORS, _LARGEST_TENSOR = 16, 1 << 20


class FitProbe:
    def __init__(self, probe: Probe) -> None:
        self._probe = probe
        self._model: Any = None
        self._is_open = True
        self.begin_fit = probe.guarded(self._begin_fit)
        self.end_step = probe.guarded(self._end_step)

    def _begin_fit(self, model: Any, x: Any, kwargs: Any) -> None:
        if self._model is not None or not self._is_open:
            self._is_open, self._model = False, None
            return
        self._model, stages = model, _stages(x) if data.is_tf_dataset(x) else set()
        self._probe.note_traits(
            user_code.own_call_site(),
            fit=not hasattr(model, "named_parameters"),  # on PyTorch, Keras has none of the options
            compiled=getattr(model, "jit_compile", False),
            py_dataset=data.is_py_dataset(x),
            serial_map="_MapDataset" in stages,
            tf_data=stages,
            autotuned=stages or hasattr(model, "distribute_strategy"),  # only on TensorFlow
            prefetched="_PrefetchDataset" in stages,
        )
        at_once = int(getattr(model, "steps_per_execution", 1))
        self._probe.note(callback_period=at_once if data.needs_each_step(kwargs, at_once) else 0)
        self._probe.note_traits(None, batch_callbacks=data.needs_each_step(kwargs, 1))
        if model.built:
            self._probe.add_update(protocol.Update(0, _some_weights(model)))

    def _end_step(self, batch: int, logs: Any) -> None:
        updates, count = self._probe.training.updates, batch + 1
        if not (self._is_open and self._model is not None):
            return
        if count > _NOTED[-1] or (updates and count <= updates[-1].number):
            self._is_open, self._model = False, None  # which a new epoch does too
        elif count in _NOTED and "loss" in (logs or {}):
            if not updates or not updates[-1].number:
                layers = self._model._flatten_layers()
                names = ("seed_generator", "_random_generator")
                self._probe.note(model_draws=any(hasattr(x, n) for x in layers for n in names))
            getattr(self._model, "jax_state_sync", lambda: None)()
            weights, loss = _some_weights(self._model), finite(float(logs["loss"]))
            self._probe.add_update(protocol.Update(count, weights, loss))


def _stages(dataset: Any) -> set[str]:
    return {type(dataset).__name__}.union(*map(_stages, dataset._inputs()))


def _some_weights(model: Any) -> list[float]:
    small = [x for x in model.trainable_variables if 0 < _size(x.shape) <= _LARGEST_TENSOR]
    arrays = [x.numpy().ravel() for x in small[:: len(small) // _MOST_TENSORS + 1]]
    return [finite(array[len(array) * n // 5]) for array in arrays for n in range(1, 5)]


def _size(shape: Any) -> int:
    return math.prod(map(int, shape))
