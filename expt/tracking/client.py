"""Connecting to an MLflow store, with short timeouts and no secret in any message."""

import contextlib
import importlib
import logging
import os
import warnings
from collections.abc import Iterator
from typing import Any

from expt import redaction
from expt.store import locks
from expt.tracking import locations
from expt.tracking.address import Store, sqlite_uri

NO_TELEMETRY = {"MLFLOW_DISABLE_TELEMETRY": "true", "DO_NOT_TRACK": "true"}
# By default a client waits minutes for a dead server. `retries` deals with a busy one.
_SHORT_WAITS = {"MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0", "MLFLOW_HTTP_REQUEST_TIMEOUT": "8"}
_LOCK_SECONDS = 120


class TrackingError(Exception):
    """The store could not be written. The message names it and the cause."""

    def __init__(self, store: Store, cause: str) -> None:
        super().__init__(f"MLflow at {store} was not updated: {cause}")


def preload() -> None:
    """Import MLflow ahead of its use, as that takes seconds."""
    with _mlflow_settings():
        importlib.import_module("mlflow.store.tracking.sqlalchemy_store")


@contextlib.contextmanager
def connect(store: Store) -> Iterator[Any]:
    """Yield an MlflowClient, and turn any failure into a TrackingError.

    Commands that share an outputs folder wait for each other.
    """
    try:
        with _mlflow_settings():
            from mlflow import MlflowClient

            is_read_only = store.is_server and not os.access(store.home, os.W_OK)
            store.home.mkdir(parents=True, exist_ok=True)
            lock = locks.held(store.home / ".mlflow.lock", _LOCK_SECONDS)
            with contextlib.nullcontext() if is_read_only else lock:
                _initialize(store)
                locations.follow_move(store)
                yield MlflowClient(store.uri)
    except Exception as error:
        cause = " ".join(str(error).split()) or type(error).__name__
        passwords = [store.uri[start:end] for start, end in redaction.in_uris(store.uri)]
        safe = redaction.redact(cause, [*redaction.known(os.environ), *passwords])
        raise TrackingError(store, safe[:400]) from None


@contextlib.contextmanager
def _mlflow_settings() -> Iterator[None]:
    """Switch off MLflow's telemetry, background writes, long waits and messages."""
    os.environ.update(NO_TELEMETRY | {"MLFLOW_ENABLE_ASYNC_LOGGING": "false"})
    os.environ["MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT"] = "true"
    for name, value in _SHORT_WAITS.items():
        os.environ.setdefault(name, value)
    logging.disable(logging.CRITICAL)  # its messages can hold the URI's password
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(logging.NOTSET)


def _initialize(store: Store) -> None:
    """Create a database's tables if it has none, and fail fast if its server is down."""
    from mlflow import MlflowClient

    if store.file and not store.file.exists():
        # Made under another name, since a schema that was cut off halfway cannot be opened again.
        draft = store.file.with_name(f".{store.file.name}.draft")
        for leftover in store.home.glob(f"{draft.name}*"):
            leftover.unlink()
        with contextlib.chdir(store.home):
            MlflowClient(sqlite_uri(draft)).search_experiments()
        draft.replace(store.file)
    elif store.is_database_server:
        import sqlalchemy
        from mlflow.store.tracking.sqlalchemy_store import SqlAlchemyStore

        # MLflow would retry for two minutes.
        engine = sqlalchemy.create_engine(store.uri, connect_args={"connect_timeout": 5})
        engine.connect().close()
        engine.dispose()
        # A client would give a new database's `Default` experiment our working directory.
        SqlAlchemyStore(store.uri, locations.NO_FOLDER)
