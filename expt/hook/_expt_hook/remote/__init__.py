"""Keeps a rehearsal from publishing: what it sends to a tracker, a bucket or a hub is discarded.

Each library's writes are redirected by the file named after it, and its reads are left alone.
`web` stops the launch at any other upload.
"""

from __future__ import annotations

import collections
import functools
import importlib
import json
import os
import sys
from typing import Any

from ..imports import PatchingFinder

VARIABLE = "EXPT_REMOTE"
"""Holds `scratch` and `writable`, as JSON, in a rehearsal only."""

# A module of the program's, and the function here that patches it. Those load on demand.
_PATCHES = {
    "http.client": "web.patch_http_client",
    "httpx": "web.patch_httpx",
    "httpx2": "web.patch_httpx",
    "aiohttp.client": "web.patch_aiohttp",
    "mlflow.tracking._tracking_service.registry": "mlflow_stores.patch_tracking",
    "mlflow.tracking._model_registry.registry": "mlflow_stores.patch_models",
    "mlflow.store.artifact.artifact_repository_registry": "mlflow_stores.patch_artifacts",
    "wandb.sdk.wandb_init": "wandb_runs.patch_init",
    "wandb.sdk.wandb_login": "wandb_runs.patch_login",
    "wandb.sdk.lib.service.service_process": "wandb_runs.patch_service",
    "wandb.apis.public.service_api": "wandb_runs.patch_api",
    "wandb.sdk.lib.gql_request": "wandb_runs.patch_older_api",
    "comet_ml": "comet_runs.patch",
    "clearml": "clearml_tasks.patch",
    "huggingface_hub.hf_api": "hub.patch",
    "botocore.client": "s3_objects.patch",
    "google.cloud.storage.blob": "google_objects.patch",
    "fsspec.spec": "fsspec_files.patch",
    "tensorflow": "tensorflow_files.patch",
    "orbax.checkpoint": "orbax_checkpoints.patch",
    "tensorstore": "orbax_checkpoints.patch_tensorstore",
}


class _Finder(PatchingFinder):
    guards_remote_writes = True


def install(hidden: dict[str, Any] | None = None) -> None:
    """In a rehearsal, patch the libraries that are loaded, and the others when they are imported.

    `hidden` holds modules that are loaded but kept out of `sys.modules`.
    """
    # A process may have this package under two names, so the finder itself says that it was done.
    is_installed = any(hasattr(finder, "guards_remote_writes") for finder in sys.meta_path)
    if is_installed or VARIABLE not in os.environ:
        return
    from . import rules

    loaded = collections.ChainMap(sys.modules, hidden or {})
    rules.configure(**json.loads(os.environ[VARIABLE]), modules=loaded)
    _Finder({name: functools.partial(_patch, to) for name, to in _PATCHES.items()}).install(loaded)


def _patch(function: str, module: Any) -> None:
    file, name = function.split(".")
    getattr(importlib.import_module(f".{file}", __name__), name)(module)
