"""Opening an MLflow store quietly, quickly and safely."""

import contextlib
import importlib
import logging
import os
import warnings
from collections.abc import Iterator
from typing import Any

from expt import redaction
from expt.store import locks
from expt.tracking.address import Store, sqlite_uri

NO_TELEMETRY = {"MLFLOW_DISABLE_TELEMETRY": "true", "DO_NOT_TRACK": "true"}
# As it ships, a client waits minutes for a dead server. The folder keeps everything anyway.
_IMPATIENT = {"MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0", "MLFLOW_HTTP_REQUEST_TIMEOUT": "8"}
_TURN_SECONDS = 120


class TrackingError(Exception):
    """The store could not be written. The message names it and the cause."""


def preload() -> None:
    with _quiet():
        importlib.import_module("mlflow.store.tracking.sqlalchemy_store")


@contextlib.contextmanager
def opened(store: Store) -> Iterator[Any]:
    """An MlflowClient. Commands that share an outputs folder take turns."""
    try:
        with _quiet():
            from mlflow import MlflowClient

            is_read_only = store.is_server and not os.access(store.home, os.W_OK)
            store.home.mkdir(parents=True, exist_ok=True)
            lock = locks.held(store.home / ".mlflow.lock", _TURN_SECONDS)
            with contextlib.nullcontext() if is_read_only else lock:
                _prepare(store)
                yield MlflowClient(store.uri)
    except Exception as error:
        cause = " ".join(str(error).split()) or type(error).__name__
        passwords = [store.uri[start:end] for start, end in redaction.in_uris(store.uri)]
        safe = redaction.redact(cause, [*redaction.known(os.environ), *passwords])
        raise TrackingError(f"MLflow at {store} was not updated: {safe[:400]}") from None


@contextlib.contextmanager
def _quiet() -> Iterator[None]:
    os.environ.update(NO_TELEMETRY | {"MLFLOW_ENABLE_ASYNC_LOGGING": "false"})
    os.environ["MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT"] = "true"
    for name, value in _IMPATIENT.items():
        os.environ.setdefault(name, value)
    logging.disable(logging.CRITICAL)  # its messages can hold the URI's password
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(logging.NOTSET)


def _prepare(store: Store) -> None:
    from mlflow import MlflowClient

    if store.file and not store.file.exists():
        # Made under another name, since a schema that was cut off halfway cannot be opened again.
        draft = store.file.with_name(f".{store.file.name}.draft")
        for leftover in store.home.glob(f"{draft.name}*"):
            leftover.unlink()
        with contextlib.chdir(store.home):
            MlflowClient(sqlite_uri(draft)).search_experiments()
        draft.replace(store.file)
    elif store.uri.startswith(("postgresql", "mysql")):
        import sqlalchemy

        # MLflow would retry for two minutes.
        engine = sqlalchemy.create_engine(store.uri, connect_args={"connect_timeout": 5})
        engine.connect().close()
        engine.dispose()
