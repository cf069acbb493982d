"""A step that the user's own function builds."""

import ast
import gc
import importlib
import importlib.util
import inspect
import os
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, get_args

from expt.errors import BadInput, BadKey, LaunchError, suggest
from expt.finite import require_finite
from expt.keys import key
from expt.sandbox import journal
from expt.step import Context, Step
from expt.workloads import imports
from expt.workloads.base import FrameworkName, OwnWorkload, Workload

_PRECISION_UNUSED = (
    "the function neither reads context.dtype nor builds Keras layers, so every precision "
    "would run the same. Use context.dtype in it, or leave precision alone"
)
_XLA_UNUSED = (
    "the function does not read context.xla, and only TensorFlow can be compiled from outside. "
    "Use context.xla in it, or leave precision.xla alone"
)


@dataclass(frozen=True)
class Python(OwnWorkload, Workload):
    target: str = key("", "`file.py:function` or `module:function`, which returns the step.")
    args: dict[str, Any] = key({}, "Keyword arguments for the function.")
    unit: str | None = key(None, "The unit of throughput, unless the step names one.")
    framework: FrameworkName = key(
        "auto", "What the function uses; auto is `env.KERAS_BACKEND`, else by its imports."
    )

    BUILDS_OWN_GRAPHS = READS_VARS = True

    def framework_name(self, env: Mapping[str, str]) -> str:
        names = (self.framework, env.get("KERAS_BACKEND", ""))
        return next((x for x in names if x in get_args(FrameworkName)[1:]), self.FRAMEWORK)

    def completed(self, env: Mapping[str, str]) -> "Python":
        if self.framework != "auto" or "KERAS_BACKEND" in env:
            return self
        imported = imports.reached_from(self.target.rpartition(":")[0])
        if imported & {"tensorflow", "keras"} and "jax" not in imported:
            return self
        names: tuple[FrameworkName, ...] = ("jax", "torch")  # JAX may take input from either other
        return replace(self, framework=next((x for x in names if x in imported), "auto"))

    def throughput_unit(self) -> str:
        return self.unit or self.UNIT

    def subject(self) -> str:
        return self.target

    def validate(self, precision: str) -> None:
        source, _, function = self.target.rpartition(":")
        if not source or not function.isidentifier():
            raise BadKey(
                "workload.target",
                f"{self.target!r} names no function. Write file.py:function or module:function.",
            )
        if not source.endswith(".py"):
            return
        try:
            tree = ast.parse(Path(source).expanduser().read_bytes(), source)
        except OSError as error:
            raise BadKey("workload.target", f"{source}: {error.strerror}. Check it.") from None
        except (SyntaxError, ValueError) as error:
            raise BadKey("workload.target", f"{source} is not valid Python: {error}") from None
        text = ast.unparse(tree)
        defined = {node.name: node for node in tree.body if isinstance(node, ast.FunctionDef)}
        if function not in text and "import *" not in text:
            hint = suggest(function, defined) if defined else "Define it."
            raise BadKey("workload.target", f"{source} has no function {function}. {hint}")
        takes_no_arguments = function in defined and not ast.unparse(defined[function].args)
        if (
            precision != "float32"
            and takes_no_arguments
            and "keras" not in text
            and _stands_alone(tree)
        ):
            raise BadInput(f"precision={precision}: {_PRECISION_UNUSED}.", key="precision")

    def build(self, context: Context) -> Step:
        function = self._load()
        attributes_read: set[str] = set()

        class RecordingContext(Context):
            """A context that notes what the user's function reads of it."""

            def __getattribute__(self, name: str) -> Any:
                attributes_read.add(name)
                return super().__getattribute__(name)

        if _takes_context(function, self.args):
            made = function(RecordingContext(**vars(context)), **self.args)
        else:
            made = function(**self.args)
        if not isinstance(made, Step) and not callable(made):
            raise LaunchError(
                f"{self.target} returned {type(made).__name__}; "
                "it must return an expt.Step or a function to time"
            )
        step = made if isinstance(made, Step) else Step(made)
        journal.note_first_step()

        def check(result: Any) -> object:
            was_passed = {context.dtype, context.precision} & set(map(str, self.args.values()))
            was_read = attributes_read & {"dtype", "precision"}
            is_applied = context.dtype == "float32" or was_passed or was_read
            if not is_applied and not _keras_computes_in(context.dtype):
                raise LaunchError(_PRECISION_UNUSED)
            is_compiled = "xla" in attributes_read or any(x is True for x in self.args.values())
            if context.xla and not is_compiled and self.framework_name(os.environ) != "tensorflow":
                raise LaunchError(_XLA_UNUSED)
            return (step.check or require_finite)(result)

        default_unit = None if self.unit or step.items == 1 else "items/s"
        return replace(step, check=check, unit=step.unit or default_unit)

    def _load(self) -> Callable[..., Any]:
        """Import the target's file or module, and return its function."""
        source, _, function = self.target.rpartition(":")
        if source.endswith(".py"):
            path = Path(source).expanduser().absolute()
            sys.path.insert(0, str(path.parent))
            spec = importlib.util.spec_from_file_location("expt_target", path)
            assert spec and spec.loader
            module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
            spec.loader.exec_module(module)
        else:
            sys.path.insert(0, os.getcwd())
            module = importlib.import_module(source)
        found: Callable[..., Any] = getattr(module, function)
        return found


def _takes_context(function: Callable[..., Any], args: dict[str, Any]) -> bool:
    """Return whether the function's first parameter is for the context, and not for `args`."""
    first = next(iter(inspect.signature(function).parameters.values()), None)
    if first is None or first.name in args:
        return False
    is_positional = first.kind in (first.POSITIONAL_ONLY, first.POSITIONAL_OR_KEYWORD)
    return is_positional and (first.default is first.empty or first.name == "context")


def _stands_alone(tree: ast.Module) -> bool:
    """Whether the file imports nothing that could build Keras layers for it."""
    libraries = {"tensorflow", "torch", "jax", "numpy", "expt"}
    return imports.named_in(tree) <= {*libraries, *sys.stdlib_module_names}


def _keras_computes_in(dtype: str) -> bool:
    """Return whether any Keras layer in this process computes in `dtype`."""
    if not (keras := sys.modules.get("keras")):
        return False
    layers = (item for item in gc.get_objects() if issubclass(type(item), keras.Layer))
    return any(layer.compute_dtype == dtype for layer in layers)


WORKLOAD = Python
