"""Inference on a saved model."""

import itertools
import zipfile
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

from expt.errors import BadInput, BadKey
from expt.step import Context, Step
from expt.workloads.base import BuiltinStep, Summary
from expt.workloads.model.keys import ModelKeys


@dataclass(frozen=True)
class Model(ModelKeys):
    UNIT = "samples/s"
    OWN_CODE = True
    STORED_DEFAULTS: ClassVar[dict[str, object]] = {"revision": 1}

    def measuring_method(self) -> str:
        if self.inputs:
            sent = "the first batch of samples" if self.revision == 1 else "the samples in turn"
        else:
            sent = "one made-up batch" if self.revision == 1 else "made-up inputs with fresh ids"
        return f"timed steps on {sent}"

    def subject(self) -> str:
        return self.path

    def notes(self) -> tuple[str, ...]:
        notes = []
        if not self.inputs:
            notes.append(
                "The model's inputs are made up. If its speed depends on their values, give "
                "real ones in workload.inputs."
            )
        if self.revision == 1:
            notes.append(
                "With workload.revision=1 every step sends the same batch, and made-up ids are "
                "0 or 1, so a model with a large table runs too fast."
            )
        return tuple(notes)

    def validate(self, precision: str) -> None:
        path = Path(self.path).expanduser()
        if self.inputs and not zipfile.is_zipfile(Path(self.inputs).expanduser()):
            raise BadKey("workload.inputs", f"{self.inputs} is not an .npz. Use numpy.savez.")
        if (path / "saved_model.pb").is_file() and self.path:
            if precision != "float32":
                raise BadInput(
                    f"precision={precision}: a SavedModel's dtypes are fixed in its graph. "
                    "Give the .keras file, or sweep workload.path over one export a precision.",
                    key="precision",
                )
            return
        config = _keras_config(path)
        if self.signature:
            raise BadKey("workload.signature", "a .keras file has none. Leave this key out.")
        if '"__lambda__"' in config and not self.trust:
            raise BadKey(
                "workload.path",
                f"{path} holds Python code (a Lambda layer), which would run. "
                "If you trust its author, add workload.trust=true.",
            )
        if precision != "float32" and '"Quantized' in config:
            raise BadInput(
                f"precision={precision}: {path} is quantized. Use precision=float32.",
                key="precision",
            )

    def build(self, context: Context) -> Step:
        from expt.workloads import tensors
        from expt.workloads.model import serving

        call, batches = serving.load(self, context)
        steps = itertools.count()  # its `next` is atomic, so concurrent callers can share it
        return BuiltinStep(
            run=lambda: call(batches.all[next(steps) % len(batches.all)]),
            items=self.batch,
            check=tensors.require_finite,
            callers=self.concurrency,
            summarize=lambda tally, count: Summary(notes=batches.notes),
        )


def _keras_config(path: Path) -> str:
    """Return the text of a `.keras` file's config. Raises BadInput for any other file."""
    try:
        with zipfile.ZipFile(path) as archive:
            config = archive.read("config.json").decode(errors="replace")
    except (OSError, KeyError, zipfile.BadZipFile):
        config = ""
    if not config or path.suffix != ".keras":
        problem = "is neither a .keras file nor a SavedModel" if path.exists() else "does not exist"
        raise BadKey(
            "workload.path",
            f"'{path}' {problem}. "
            "Give what model.save('name.keras') or model.export('folder') wrote.",
        )
    return config


WORKLOAD = Model
