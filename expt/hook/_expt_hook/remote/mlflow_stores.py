"""Lays a store in the scratch folder over each of MLflow's, whichever way the program names it.

Writes go to the scratch store. A read tries that one first, and then the real one.
"""

from __future__ import annotations

import contextlib
import functools
import importlib
import os
import threading
from collections.abc import Callable
from typing import Any

from . import rules

_READS = ("get_", "_get_", "search_", "list_", "batch_get_", "query_", "calculate_", "_load_")
_ARTIFACT_WRITES = ("log_", "_log_", "upload_", "delete_")
_ALLOW_FOLDER = "MLFLOW_ALLOW_FILE_STORE"
# A version that the rehearsal registers must not hide the real version of the same number.
_FIRST_VERSION = 1_000_000
_lock = threading.RLock()


def _is_writable(uri: str) -> bool:
    return rules.is_writable(uri.removeprefix("sqlite:///"))


def _error() -> Any:
    return rules.module("mlflow.exceptions").MlflowException


def patch_tracking(module: Any) -> None:
    _overlay_stores(module.TrackingStoreRegistry, _Runs)


def patch_models(module: Any) -> None:
    _overlay_stores(module.ModelRegistryStoreRegistry, _Models)


def _overlay_stores(registry: Any, kind: type[_Overlay]) -> None:
    stores: dict[Any, _Overlay] = {}

    def get(original: Any, self: Any, uri: str, *args: Any) -> Any:
        real = functools.partial(original, self, uri, *args)
        return real() if _is_writable(uri) else stores.setdefault((uri, *args), kind(real))

    rules.around(registry, "_get_store_with_resolved_uri", get)


class _Overlay:
    NAME = KIND = SUBFOLDER = ""

    def __init__(self, real: Callable[[], Any]) -> None:
        self._real = real
        """Opened only for a read, as opening a database can create it."""

    @functools.cached_property
    def _own(self) -> Any:
        """The scratch store. It is a folder, as a new database would take seconds to open."""
        folder = rules.scratch(f"mlflow-{self.KIND}")
        os.makedirs(os.path.join(folder, self.SUBFOLDER), exist_ok=True)  # ranks would race to
        module = importlib.import_module(f"mlflow.store.{self.KIND}.file_store")
        with _lock:
            allowed, os.environ[_ALLOW_FOLDER] = os.environ.get(_ALLOW_FOLDER), "true"
            try:
                return module.FileStore(folder)
            finally:
                del os.environ[_ALLOW_FOLDER]
                os.environ.update({_ALLOW_FOLDER: allowed} if allowed else {})

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") or name in ("_real", "_own"):
            raise AttributeError(name)
        found = getattr(self._own, name)
        if not callable(found):
            return found
        if name.startswith(("search_", "list_")):
            return functools.partial(self._search, name)
        return functools.partial(self._read if name.startswith(_READS) else self._write, name)

    def _ask_own(self, name: str, /, *args: Any, **kwargs: Any) -> Any:
        """None if the scratch store lacks the thing, or the feature."""
        with contextlib.suppress(_error(), NotImplementedError):
            return getattr(self._own, name)(*args, **kwargs)
        return None

    def _read(self, name: str, /, *args: Any, **kwargs: Any) -> Any:
        return self._ask_own(name, *args, **kwargs) or getattr(self._real(), name)(*args, **kwargs)

    def _search(self, name: str, /, *args: Any, **kwargs: Any) -> Any:
        own = None if kwargs.get("page_token") else self._ask_own(name, *args, **kwargs)
        try:
            found = getattr(self._real(), name)(*args, **kwargs)
        except _error():
            if own is None:
                raise
            return own  # of an experiment that only the rehearsal has
        found[:0] = own or []
        return found

    def _write(self, name: str, /, *args: Any, **kwargs: Any) -> Any:
        """A change to something that only the real store has is dropped."""
        if not name.endswith("_async_logging"):
            rules.discarded(self.NAME)
        if name.startswith("create_"):
            with contextlib.suppress(NotImplementedError):
                return getattr(self._own, name)(*args, **kwargs)
        return self._ask_own(name, *args, **kwargs)


class _Runs(_Overlay):
    NAME, KIND, SUBFOLDER = "MLflow runs", "tracking", ".trash"

    def _adopt(self, experiment_id: str | None) -> None:
        """Give the scratch store a real experiment, under the same id."""
        experiment_id = str(experiment_id or 0)
        if not self._ask_own("get_experiment", experiment_id):
            is_default = experiment_id == "0"
            name = "Default" if is_default else self._real().get_experiment(experiment_id).name
            with contextlib.suppress(Exception):  # another rank was first
                self._own._create_experiment_with_id(name, experiment_id, None, None)

    def create_run(self, experiment_id: str, *args: Any, **kwargs: Any) -> Any:
        self._adopt(experiment_id)
        return self._write("create_run", experiment_id, *args, **kwargs)

    def create_logged_model(self, experiment_id: str, *args: Any, **kwargs: Any) -> Any:
        self._adopt(experiment_id)
        return self._write("create_logged_model", experiment_id, *args, **kwargs)

    def update_run_info(self, run_id: str, *args: Any, **kwargs: Any) -> Any:
        changed = self._write("update_run_info", run_id, *args, **kwargs)
        return changed or self._real().get_run(run_id).info

    def search_experiments(self, *args: Any, **kwargs: Any) -> Any:
        found = self._search("search_experiments", *args, **kwargs)
        found[:] = {experiment.experiment_id: experiment for experiment in found}.values()
        return found


class _Models(_Overlay):
    NAME, KIND, SUBFOLDER = "MLflow models", "model_registry", "models"

    def create_model_version(self, name: str, *args: Any, **kwargs: Any) -> Any:
        self._ask_own("create_registered_model", name)
        version = self._write("create_model_version", name, *args, **kwargs)
        if int(version.version) < _FIRST_VERSION:
            folder = self._own._get_model_version_dir(name, version.version)
            entity = self._own._fetch_file_model_version_if_exists(name, version.version)
            entity._version = _FIRST_VERSION
            os.rename(folder, os.path.join(os.path.dirname(folder), f"version-{_FIRST_VERSION}"))
            self._own._save_model_version_as_meta_file(entity)
        return self._own.get_model_version(name, max(int(version.version), _FIRST_VERSION))


def patch_artifacts(module: Any) -> None:
    """Drop what is logged to a real run or model, as by a script that resumes one."""

    def drop(*_: Any, **__: Any) -> None:
        rules.discarded("MLflow artifacts")

    def get(original: Any, self: Any, artifact_uri: str, *args: Any, **kwargs: Any) -> Any:
        repository = original(self, artifact_uri, *args, **kwargs)
        is_served = artifact_uri.startswith("mlflow-artifacts:")
        target = (
            kwargs.get("tracking_uri") or rules.module("mlflow").get_tracking_uri()
            if is_served
            else artifact_uri
        )
        # A local folder is the file sandbox's matter, and the last two lead to other repositories.
        is_remote = ":" in artifact_uri and not artifact_uri.startswith(
            ("file:", "runs:", "models:")
        )
        if is_remote and not _is_writable(target):
            for name in dir(repository):
                if name.startswith(_ARTIFACT_WRITES) and name != "_log_artifact_async":
                    setattr(repository, name, drop)
        return repository

    rules.around(module.ArtifactRepositoryRegistry, "get_artifact_repository", get)
