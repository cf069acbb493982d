"""PyTorch: fusing an optimizer's update into one kernel."""

import functools
import sys
import weakref
from typing import Any

from ..torch import compiler
from ..torch.traits import can_fuse
from . import applied, attempt

_FLAGS = ("fused", "foreach")
laid_out: "weakref.WeakSet[Any]" = weakref.WeakSet()
"""The optimizers whose state has its weights' memory format."""


def fuse(is_fused: bool) -> None:
    """Sets the flag before a step, so also after a checkpoint has brought back the script's own."""
    torch = sys.modules["torch"]
    is_tracing, is_compiled = compiler.tests(torch)
    as_typed: weakref.WeakKeyDictionary[Any, dict[str, Any]] = weakref.WeakKeyDictionary()
    refused: weakref.WeakSet[Any] = weakref.WeakSet()

    def before_step(optimizer: Any, *_: Any) -> None:
        if is_tracing() or is_compiled() or optimizer in refused:
            return
        groups = [x for x in optimizer.param_groups if bool(x.get("fused")) != is_fused]
        if optimizer in as_typed and is_fused and not _is_still_fusable(optimizer):
            refused.add(optimizer)
            for group in optimizer.param_groups:
                group.update(as_typed[optimizer])
            return
        if not groups:
            applied["script.fused_optimizer"] = is_fused
            return
        refused.add(optimizer)
        with attempt("script.fused_optimizer"):
            if not is_fused or (can_fuse(optimizer) and _is_still_fusable(optimizer)):
                as_typed.setdefault(optimizer, {name: groups[0].get(name) for name in _FLAGS})
                for group in groups:
                    group.update(fused=is_fused or None, foreach=None)
                    _lay_out_state(torch, optimizer, group)
                # A GradScaler has unscaled this step's gradients itself, and goes on doing so.
                optimizer._step_supports_amp_scaling = False
                applied["script.fused_optimizer"] = is_fused
                refused.discard(optimizer)

    original = torch.optim.Optimizer.state_dict

    @functools.wraps(original)
    def state_dict(optimizer: Any) -> Any:
        """A checkpoint is as the plain script would have written it."""
        saved = original(optimizer)
        if flags := as_typed.get(optimizer):
            saved["param_groups"] = [{**group, **flags} for group in saved["param_groups"]]
            if is_fused and not optimizer.defaults.get("capturable"):
                saved["state"] = {key: _with_step_on_cpu(x) for key, x in saved["state"].items()}
        return saved

    compiler.keep_out_of_graphs(before_step)
    torch.optim.Optimizer.state_dict = state_dict
    sys.modules["torch.optim.optimizer"].register_optimizer_step_pre_hook(before_step)


def _is_still_fusable(optimizer: Any) -> bool:
    """Fused SGD fails on a weight whose first gradient comes late, as when a layer is unfrozen."""
    if type(optimizer).__name__.startswith("Adam"):
        return True
    for group in optimizer.param_groups:
        weights = [weight for weight in group["params"] if weight.grad is not None]
        buffers = (optimizer.state.get(x, {}).get("momentum_buffer") for x in weights)
        if len({x is None for x in buffers}) > 1 or any(x.grad.is_sparse for x in weights):
            return False
    return True


@functools.cache
def follow_memory_format() -> None:
    """A fused kernel pairs a weight's and its state's elements by their place in memory.

    So the state is laid out again after a load or a change of format, and is saved contiguous.
    """
    torch = sys.modules["torch"]
    is_tracing, is_compiled = compiler.tests(torch)
    save, load = torch.optim.Optimizer.state_dict, torch.optim.Optimizer.load_state_dict

    def before_step(optimizer: Any, *_: Any) -> None:
        if not (is_tracing() or is_compiled() or optimizer in laid_out):
            laid_out.add(optimizer)
            for group in optimizer.param_groups:
                _lay_out_state(torch, optimizer, group)

    @functools.wraps(load)
    def load_state_dict(optimizer: Any, *args: Any, **kwargs: Any) -> Any:
        laid_out.discard(optimizer)
        return load(optimizer, *args, **kwargs)

    @functools.wraps(save)
    def state_dict(optimizer: Any) -> Any:
        saved = save(optimizer)
        saved["state"] = {
            key: {
                name: x.contiguous() if getattr(x, "ndim", 0) == 4 else x for name, x in one.items()
            }
            if isinstance(one, dict)
            else one
            for key, one in saved["state"].items()
        }
        return saved

    compiler.keep_out_of_graphs(before_step)
    torch.optim.Optimizer.state_dict = state_dict
    torch.optim.Optimizer.load_state_dict = load_state_dict
    sys.modules["torch.optim.optimizer"].register_optimizer_step_pre_hook(before_step)


def _lay_out_state(torch: Any, optimizer: Any, group: dict[str, Any]) -> None:
    """A fused kernel needs each weight's state on its device and with its strides."""
    for weight in group["params"] if group.get("fused") else ():
        state = optimizer.state.get(weight, {})
        for name, value in state.items():
            if name == "step":
                state[name] = torch.as_tensor(value, dtype=torch.float32, device=weight.device)
            elif torch.is_tensor(value) and value.stride() != weight.stride():
                state[name] = torch.empty_like(weight, requires_grad=False).copy_(value)


def _with_step_on_cpu(state: dict[str, Any]) -> dict[str, Any]:
    return {**state, "step": state["step"].cpu()} if "step" in state else state
