"""Loading a `.keras` or HDF5 file, and setting the type that its model computes in."""

import importlib
import importlib.util
import json
import re
import sys
import tempfile
from pathlib import Path
from typing import Any

import keras

from expt.errors import LaunchError
from expt.workloads.model import files
from expt.workloads.model.keys import ModelKeys

# How Keras 3, and Keras 2 and the HDF5 loader, say that they do not know a name.
_UNKNOWN = re.compile(
    r"Could not (?:locate|deserialize) (?:class|function) '([^']+)'"
    r"|Unknown [a-z ]+: '?([\w>]+)"
    r"|Could not interpret \w+ (?:function )?identifier: '?([\w>]+)"
)
_LONGEST_CAUSE = 300


def load(path: Path, workload: ModelKeys) -> Any:
    """Return the model. A file of Keras 2 that Keras 3 cannot read is left to tf-keras."""
    file = files.read_keras(path)
    if not workload.trust:
        file.require_no_code()  # again, as the file may have changed since the sweep was made
    is_old = file.version.startswith(("1.", "2."))
    try:
        return _load_with(keras, file, workload)
    except LaunchError as error:
        if not is_old:
            raise
        if not importlib.util.find_spec("tf_keras"):
            raise LaunchError(
                f"{error}. Keras {file.version} wrote this file, so pip install tf-keras may help"
            ) from None
    return _load_with(importlib.import_module("tf_keras"), file, workload)


def is_keras_3(model: Any) -> bool:
    return isinstance(model, keras.Model)


def with_policy(model: Any, policy: str, workload: ModelKeys) -> Any:
    """Return the model computing under this policy. Keras 3's is changed, Keras 2's is copied."""
    if not is_keras_3(model):
        return _rebuilt(model, policy, workload)
    for layer in model._flatten_layers():
        is_float = "float" in layer.compute_dtype and not layer.quantization_mode
        if is_float and not isinstance(layer, keras.layers.InputLayer):
            layer.dtype_policy = policy
    return model


def _rebuilt(model: Any, policy: str, workload: ModelKeys) -> Any:
    """Keras 2 fixes a layer's casts when it makes its weights."""
    if all(one.dtype_policy.name == policy for one in model._flatten_layers() if one.weights):
        return model
    config = json.loads(model.to_json())
    for entry in files.objects(config):
        settings = entry.get("config")
        is_layer = isinstance(settings, dict) and "trainable" in settings
        if is_layer and "float" in str(entry["config"].get("dtype")):
            entry["config"]["dtype"] = policy
    library = importlib.import_module("tf_keras")
    copy = library.models.model_from_json(json.dumps(config), _custom_objects(workload))
    copy.set_weights(model.get_weights())
    return copy


def _load_with(library: Any, file: files.KerasFile, workload: ModelKeys) -> Any:
    custom = _custom_objects(workload)
    with tempfile.TemporaryDirectory() as folder:
        link = Path(folder, "model.h5" if file.is_hdf5 else "model.keras")  # Keras goes by this
        link.symlink_to(file.path.resolve())
        try:
            return library.models.load_model(
                str(link), custom, compile=False, safe_mode=not workload.trust
            )
        except MemoryError:
            raise
        except Exception as error:  # any layer's constructor may raise anything
            raise LaunchError(_explain(error, file).replace(str(link), str(file.path))) from None


def _explain(error: Exception, file: files.KerasFile) -> str:
    """Keras's own message starts with the whole config, and has the cause at its end."""
    if not (found := _UNKNOWN.findall(str(error))):
        cause = " ".join(str(error).rpartition("Exception encountered:")[2].split())
        return f"Keras cannot load {file.path}: {cause[:_LONGEST_CAUSE].rstrip('.')}"
    name = "".join(found[-1]).rpartition(">")[2]
    return (
        f"{file.path} uses {name}, which is not part of Keras. Name the file that defines it, as "
        "in workload.custom_objects=layers.py; or give the folder that model.export('folder') "
        "writes, which needs no code"
    )


def _custom_objects(workload: ModelKeys) -> dict[str, Any]:
    """Return the classes and functions of the user's file or module, by name."""
    if not (name := workload.custom_objects):
        return {}
    if name.endswith(".py"):
        path = Path(name).expanduser().resolve()
        sys.path.insert(0, str(path.parent))
        name = path.stem
    else:
        sys.path.insert(0, str(Path.cwd()))
    members = vars(importlib.import_module(name)).items()
    return {key: value for key, value in members if callable(value) and not key.startswith("__")}
