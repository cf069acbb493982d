"""PyTorch: compiling a model, its memory format, and autocast. A model is a module with weights
that the program calls itself."""

import copy
import functools
import sys
import threading
import weakref
from typing import Any

from ..imports import PatchingFinder
from ..torch import beginning, compiler
from ..torch.traits import has_convolutions, is_compiled, is_of_keras
from . import applied, attempt, is_real_job, optimizers, warn
from .loss_scaling import LossScaler

_wanted: dict[str, Any] = {}


def change(key: str, value: Any) -> None:
    """Applies a key to each model at its first call."""
    models = _patched(sys.modules["torch"])
    _wanted[key] = value
    if key == "script.channels_last":
        optimizers.follow_memory_format()
        if is_real_job():
            models.rescue_views()
    if key == "script.compile" and not value:
        PatchingFinder({"torch._dynamo": _disable_compiling}).install(sys.modules)
        applied[key] = value


@functools.cache
def _patched(torch: Any) -> "_Models":
    beginning.watch(torch)
    models = _Models(torch)
    models.patch()
    return models


def _disable_compiling(dynamo: Any) -> None:
    dynamo.config.disable = True


class _Inside(threading.local):
    is_in_model = False


class _Models:
    def __init__(self, torch: Any) -> None:
        self._torch = torch
        self._models: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
        self._others: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
        """Modules without weights, and the parts of models, which a backward pass may call."""
        self._kinds: set[type] = set()
        self._scaler: LossScaler | None = None

    def patch(self) -> None:
        torch, inside = self._torch, _Inside()
        original = torch.nn.Module.__call__
        is_tracing, is_in_graph = compiler.tests(torch)

        @functools.wraps(original)
        def changed(module: Any, /, *args: Any, **kwargs: Any) -> Any:
            if is_tracing() or inside.is_in_model or is_in_graph() or not self._is_model(module):
                return original(module, *args, **kwargs)
            inside.is_in_model = True
            try:
                return self._call(module, functools.partial(original, module, *args, **kwargs))
            finally:
                inside.is_in_model = False

        compiler.keep_out_of_graphs(changed)
        torch.nn.Module.__call__ = changed
        self._patch_data_parallel(torch.nn.parallel.DistributedDataParallel)
        PatchingFinder({"safetensors.torch": _save_contiguous}).install(sys.modules)

    def rescue_views(self) -> None:
        """Code that no rehearsal reached may take a view which the new format does not allow."""
        original = self._torch.Tensor.view

        @functools.wraps(original)
        def view(tensor: Any, *args: Any, **kwargs: Any) -> Any:
            try:
                return original(tensor, *args, **kwargs)
            except RuntimeError as error:
                if "view size is not compatible" not in str(error):
                    raise
                warn("script.channels_last in one place", error)
                return original(self._made_contiguous(tensor), *args, **kwargs)

        self._torch.Tensor.view = view

    def _made_contiguous(self, tensor: Any) -> Any:
        """A weight or its gradient is converted in place, so that a write still reaches it."""
        for weight in (x for model in self._models.values() for x in model.parameters()):
            pair = [x for x in (weight, weight.grad) if x is not None and x.shape == tensor.shape]
            if same := [x for x in pair if x.data_ptr() == tensor.data_ptr()]:
                for one in pair:
                    one.data = one.data.contiguous()
                optimizers.laid_out.clear()
                return same[0] if tensor.requires_grad else same[0].data
        return tensor.contiguous()

    def _patch_data_parallel(self, wrapper: Any) -> None:
        """DDP fixes the strides of its buckets as it is made."""
        original = wrapper.__init__

        @functools.wraps(original)
        def changed(self_: Any, module: Any, *args: Any, **kwargs: Any) -> None:
            self._set_memory_format(module)
            original(self_, module, *args, **kwargs)

        wrapper.__init__ = changed

    def _is_model(self, module: Any) -> bool:
        if id(module) not in self._models and id(module) not in self._others:
            self._others.update({id(part): part for part in module.modules()})
            is_scripted = isinstance(module, self._torch.jit.ScriptModule)
            has_weights = next(module.parameters(), None) is not None
            is_known = beginning.is_early() or type(module) in self._kinds
            if has_weights and is_known and not is_of_keras(module):
                self._kinds.add(type(module))
                self._models[id(module)] = module
                self._set_memory_format(module)
                if _wanted.get("script.compile") and not is_scripted:
                    self._compile(module)
        return id(module) in self._models

    def _set_memory_format(self, model: Any) -> None:
        torch, wanted = self._torch, _wanted.get("script.channels_last")
        with attempt("script.channels_last"):
            if wanted is not None and has_convolutions(model):
                model.to(memory_format=torch.channels_last if wanted else torch.contiguous_format)
                applied["script.channels_last"] = wanted
                optimizers.laid_out.clear()

    def _compile(self, model: Any) -> None:
        """In place, since a wrapper would rename the keys of its checkpoints."""
        with attempt("script.compile"):
            if not is_compiled(model):
                __import__("torch._inductor.config")
                self._torch._inductor.config.fallback_random = True  # dropout draws as before
                self._torch._dynamo.config.suppress_errors |= is_real_job()
                model.compile()
            applied["script.compile"] = True

    def _call(self, model: Any, call: Any) -> Any:
        result = self._in_precision(model, call)
        if not _wanted.get("script.channels_last"):
            return result
        return _mapped(result, lambda x: x.contiguous() if x.ndim == 4 and not x.is_sparse else x)

    def _in_precision(self, model: Any, call: Any) -> Any:
        """What leaves the model is float32 again, for the loss and for NumPy."""
        torch, name = self._torch, _wanted.get("precision.name")
        if not name or torch.is_autocast_enabled() or _casts_on_cpu(torch):
            return call()
        dtype = torch.bfloat16 if name == "bfloat16" else torch.float16
        if dtype == torch.float16:
            self._scaler = self._scaler or LossScaler(torch, self._models)
        with torch.autocast(next(model.parameters()).device.type, dtype):
            result = call()
        return _mapped(result, lambda x: x.float() if x.dtype == dtype else x)


def _casts_on_cpu(torch: Any) -> bool:
    if hasattr(torch, "get_autocast_dtype"):  # from 2.4 on
        return bool(torch.is_autocast_enabled("cpu"))
    return bool(torch.is_autocast_cpu_enabled())


def _mapped(value: Any, change: Any) -> Any:
    """Returns a model's output with each of its tensors changed."""
    if hasattr(value, "is_floating_point"):
        return change(value)
    if isinstance(value, dict):
        value = copy.copy(value)
        for key in list(value):
            value[key] = _mapped(value[key], change)
    elif type(value) in (list, tuple) or hasattr(value, "_make"):
        value = getattr(value, "_make", type(value))(_mapped(item, change) for item in value)
    return value


def _save_contiguous(safetensors: Any) -> None:
    """safetensors refuses a weight in another memory format."""

    def wrap(original: Any) -> Any:
        @functools.wraps(original)
        def changed(tensors: Any, *args: Any, **kwargs: Any) -> Any:
            if applied.get("script.channels_last"):
                tensors = _mapped(tensors, lambda x: x.contiguous())
            return original(tensors, *args, **kwargs)

        return changed

    safetensors.save, safetensors.save_file = wrap(safetensors.save), wrap(safetensors.save_file)
