"""What kind of model a path holds, and whether it is safe to load. Nothing here loads one."""

import enum
import json
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from expt.errors import BadKey

_HDF5, _LFS_POINTER = b"\x89HDF\r\n\x1a\n", b"version https://git-lfs"
_KERAS_SUFFIXES = (".keras", ".h5", ".hdf5")
_PICKLES = (".pt", ".pth", ".pkl", ".pickle", ".joblib", ".ckpt", ".bin")


class Format(enum.StrEnum):
    KERAS = "a Keras file"
    SAVED_MODEL = "a SavedModel"
    LITERT = "a .tflite file"
    ONNX = "an .onnx file"


def by_suffix(path: str) -> Format | None:
    """Return the format if it has a runtime of its own. Stored sweeps ask, so no file is read."""
    return {".tflite": Format.LITERT, ".onnx": Format.ONNX}.get(Path(path).suffix.lower())


def find(text: str) -> tuple[Path, Format]:
    """Return the model that `workload.path` names. Raises BadKey if there is none."""
    path = Path(text).expanduser()
    if not text or not path.exists():
        raise _not_a_model(path, "does not exist" if text else "is no model: the key is not set")
    own_runtime = by_suffix(text)
    if path.is_dir():
        if own_runtime:
            raise _bad_path(path, f"is a folder, but is named like {own_runtime}. Rename it.")
        return _saved_model(path), Format.SAVED_MODEL
    start = _start_of(path)
    if start.startswith(_LFS_POINTER):
        raise _bad_path(path, "only points to a file in Git LFS. Fetch that with `git lfs pull`.")
    if own_runtime == Format.LITERT and start[4:8] != b"TFL3":
        raise _bad_path(path, "does not start as a .tflite file does. Copy or convert it again.")
    if own_runtime or path.suffix.lower() in _KERAS_SUFFIXES:
        return path, own_runtime or Format.KERAS
    if path.suffix.lower() in _PICKLES:
        raise _bad_path(
            path,
            "is named like a pickle, which runs code when it is loaded. Export the model to ONNX, "
            "or load it yourself with workload=python.",
        )
    if path.name == "saved_model.pb":
        raise _bad_path(path, f"is only part of a SavedModel. Give its folder, '{path.parent}'.")
    raise _not_a_model(path, "is neither a model file nor a SavedModel")


def _saved_model(folder: Path) -> Path:
    """Return the folder, or its highest numbered version, as TensorFlow Serving would take."""
    try:
        versions = [one for one in folder.iterdir() if one.name.isdecimal()]
        for one in (folder, *sorted(versions, key=lambda one: -int(one.name))):
            if (one / "saved_model.pb").is_file():
                return one
    except OSError as error:
        raise _bad_path(folder, f"cannot be read: {error.strerror}.") from None
    raise _not_a_model(folder, "is neither a SavedModel nor a folder of numbered versions")


@dataclass(frozen=True)
class KerasFile:
    """What a `.keras` or HDF5 file says of its model."""

    path: Path
    is_hdf5: bool
    version: str
    """That of the Keras that wrote it, or empty."""
    config: Any
    has_pickled_weights: bool = False

    def is_quantized(self) -> bool:
        return any(one["class_name"].startswith("Quantized") for one in objects(self.config))

    def require_no_code(self) -> None:
        """Raise BadKey if loading would run code from the file.

        Keras's own safe mode is not relied on, as many of its versions skip it for HDF5.
        """
        found = filter(None, map(self._code_in, objects(self.config)))
        if code := "pickled weights" if self.has_pickled_weights else next(found, None):
            raise _bad_path(
                self.path,
                f"holds Python code ({code}), which would run. "
                "If you trust its author, add workload.trust=true.",
            )

    def _code_in(self, entry: dict[str, Any]) -> str | None:
        name, settings = entry["class_name"], entry.get("config")
        if name == "TorchModuleWrapper":
            return "a pickled PyTorch module"
        # Keras 2 stores bytecode, or a module's name, in the layer's own settings.
        is_old = self.is_hdf5 or (isinstance(settings, dict) and "function_type" in settings)
        is_code = name == "__lambda__" or (name == "Lambda" and is_old)
        return "a Lambda layer" if is_code else None


def objects(config: Any) -> Iterator[dict[str, Any]]:
    """Yield every layer, initializer, function and so on of a Keras config, however nested."""
    waiting = [config]
    while waiting:
        value = waiting.pop()
        if isinstance(value, dict) and isinstance(value.get("class_name"), str):
            yield value
        if isinstance(value, dict | list):
            waiting += value.values() if isinstance(value, dict) else value


def read_keras(path: Path) -> KerasFile:
    """Raises BadKey. The content decides, since TensorFlow 2.12 wrote HDF5 under `.keras`."""
    try:
        return _read_hdf5(path) if _start_of(path).startswith(_HDF5) else _read_zip(path)
    except (OSError, KeyError, TypeError, ValueError, zipfile.BadZipFile):
        raise _not_a_model(path, "is neither a whole Keras file nor a SavedModel") from None


def _read_zip(path: Path) -> KerasFile:
    with zipfile.ZipFile(path) as archive:
        names, config = archive.namelist(), json.loads(archive.read("config.json"))
        about = json.loads(archive.read("metadata.json")) if "metadata.json" in names else {}
    version = str(about.get("keras_version", ""))
    return KerasFile(path, False, version, config, "model.weights.npz" in names)


def _read_hdf5(path: Path) -> KerasFile:
    import h5py

    with h5py.File(path, "r", locking=False) as file:  # network file systems often cannot lock
        config, version = file.attrs.get("model_config"), file.attrs.get("keras_version", "")
    if config is None:
        raise _bad_path(
            path,
            "has no model, at most its weights. Build the model, load these into it, and give "
            "what model.save('name.keras') writes.",
        )
    version = version.decode() if isinstance(version, bytes) else str(version)
    return KerasFile(path, True, version, json.loads(config))


def _start_of(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            return file.read(64)
    except OSError as error:
        raise _bad_path(path, f"cannot be read: {error.strerror}.") from None


def _bad_path(path: Path, problem: str) -> BadKey:
    return BadKey("workload.path", f"'{path}' {problem}")


def _not_a_model(path: Path, problem: str) -> BadKey:
    return _bad_path(
        path,
        f"{problem}. Give what model.save('name.keras') or model.export('folder') wrote, "
        "or an .h5, .tflite or .onnx file.",
    )
