"""The keys of `workload=model`."""

from dataclasses import dataclass

from expt.keys import key
from expt.workloads.base import Workload


@dataclass(frozen=True)
class ModelKeys(Workload):
    path: str = key("", "A `.keras`, `.h5`, `.tflite` or `.onnx` file, or a SavedModel's folder.")
    batch: int = key(32, "Samples a call.", low=1)
    signature: str | None = key(None, "The signature to call; null is `serving_default`.")
    shapes: dict[str, tuple[int, ...]] = key({}, "By input name, its shape without the batch.")
    inputs: str | None = key(None, "An `.npz` of samples by input name; null makes them up.")
    concurrency: int = key(1, "Callers in each rank.", low=1, high=1024)
    trust: bool = key(False, "Load the Python code that a Keras file's Lambda layers hold.")
    custom_objects: str | None = key(None, "A `.py` file or a module with a model's own layers.")
    max_drift: float | None = key(
        0.1, "How far from float32's a lower precision's outputs may be, as a share.", above=0
    )
