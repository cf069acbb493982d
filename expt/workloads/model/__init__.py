"""Inference on a saved model."""

import importlib
import importlib.util
import itertools
import zipfile
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from expt.errors import BadInput, BadKey
from expt.notes import Note
from expt.step import Context, Step
from expt.workloads.base import BuiltinStep, OwnWorkload, Summary
from expt.workloads.model import files
from expt.workloads.model.files import Format
from expt.workloads.model.keys import ModelKeys

if TYPE_CHECKING:
    from expt.workloads.model.loaded import Loaded


class _Runtime(NamedTuple):
    """What runs a format that TensorFlow does not."""

    framework: str
    module: str
    threads_option: str


_RUNTIMES: dict[Format | None, _Runtime] = {
    Format.ONNX: _Runtime("onnxruntime", "with_onnx_runtime", "intra_op_num_threads"),
    Format.LITERT: _Runtime("litert", "with_litert", "num_threads"),
}


@dataclass(frozen=True)
class Model(ModelKeys, OwnWorkload):
    UNIT = "samples/s"

    def imports_users_code(self) -> bool:
        return bool(self.custom_objects or self.trust)

    def framework_name(self, env: Mapping[str, str]) -> str:
        runtime = _RUNTIMES.get(files.by_suffix(self.path))
        return runtime.framework if runtime else self.FRAMEWORK

    def measuring_method(self) -> str:
        sent = "the samples in turn" if self.inputs else "made-up inputs with fresh ids"
        return f"timed steps on {sent}"

    def subject(self) -> str:
        return self.path

    def notes(self) -> Iterable[Note]:
        if not self.inputs:
            yield Note(
                "made_up_inputs",
                "The model's inputs are made up. If its speed depends on their values, give "
                "real ones in workload.inputs.",
            )
        if runtime := _RUNTIMES.get(kind := files.by_suffix(self.path)):
            yield Note(
                "threads_by_option",
                f"No variable sets the threads for {kind}. Your own program must pass the size of "
                f"the intra-op pool as {runtime.threads_option}.",
            )

    def validate(self, precision: str) -> None:
        if self.inputs and not zipfile.is_zipfile(Path(self.inputs).expanduser()):
            raise BadKey("workload.inputs", f"{self.inputs} is not an .npz. Use numpy.savez.")
        path, kind = files.find(self.path)
        if self.signature and kind not in (Format.SAVED_MODEL, Format.LITERT):
            raise BadKey("workload.signature", f"{kind} has none. Leave this key out.")
        if kind == Format.KERAS:
            self._validate_keras(files.read_keras(path), precision)
        elif precision != "float32":
            raise BadInput(
                f"precision={precision}: the dtypes of {kind} are fixed in its graph. "
                "Give the .keras file, or sweep workload.path over one export a precision.",
                key="precision",
            )
        if kind == Format.ONNX and not all(map(importlib.util.find_spec, ("onnx", "onnxruntime"))):
            raise BadKey("workload.path", f"{kind} needs ONNX Runtime: pip install 'expt[onnx]'.")

    def _validate_keras(self, file: files.KerasFile, precision: str) -> None:
        if not self.trust:
            file.require_no_code()
        if precision != "float32" and file.is_quantized():
            raise BadInput(
                f"precision={precision}: {file.path} is quantized. Use precision=float32.",
                key="precision",
            )
        code = self.custom_objects or ""
        if code.endswith(".py") and not Path(code).expanduser().is_file():
            raise BadKey("workload.custom_objects", f"'{code}' does not exist.")

    def build(self, context: Context) -> Step:
        from expt.workloads.model import outputs

        loaded = self.load(context)
        call, batches = loaded.call, loaded.batches.all
        steps = itertools.count()  # its `next` is atomic, so concurrent callers can share it

        def summarize(tally: dict[str, float], count: int) -> Summary:
            compared = loaded.compare()
            return replace(compared, notes=loaded.notes + loaded.batches.notes + compared.notes)

        return BuiltinStep(
            run=lambda: call(batches[next(steps) % len(batches)]),
            items=self.batch,
            check=outputs.require_finite,
            callers=self.concurrency,
            summarize=summarize,
            observed=loaded.pools,
        )

    def load(self, context: Context) -> "Loaded":
        """Return the model in its format's runtime, which alone is imported."""
        path, kind = files.find(self.path)
        module = _RUNTIMES[kind].module if kind in _RUNTIMES else "with_tensorflow"
        loaded: Loaded = importlib.import_module(f"{__name__}.{module}").load(path, self, context)
        if path == Path(self.path).expanduser():
            return loaded
        note = f"Version {path.name} of {self.path} was measured, which was its highest."
        return replace(loaded, notes=(Note("model_version", note), *loaded.notes))


WORKLOAD = Model
