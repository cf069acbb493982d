"""Where a run's artifacts are kept.

MLflow fixes a location for each experiment, and every run inherits it. In a database that several
people write to, that would send everyone's files to the folder of whoever came first. So there the
experiment gets no folder, and each run points to the outputs folder that its sweep is in.
"""

import contextlib
import os
import sqlite3
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from expt.tracking.address import Store

NO_FOLDER = "mlflow-artifacts:/"
"""The location that leaves artifacts to an MLflow server, as that server's own default does."""

_KIND = {"mlflow.experimentKind": "custom_model_development"}  # or the UI opens on traces
_OUR_LOCATIONS = (
    "SELECT DISTINCT artifact_location FROM experiments JOIN experiment_tags USING (experiment_id) "
    "WHERE key = ? AND value = ?"
)
_LOCATION_COLUMNS = (
    ("experiments", "artifact_location"),
    ("runs", "artifact_uri"),
    ("logged_models", "artifact_location"),
)


def create_experiment(mlflow: Any, store: Store, name: str) -> None:
    """Create an experiment. Left to itself, MLflow would put artifacts in the working directory."""
    if store.is_server:
        location = None
    elif store.is_database_server:
        location = NO_FOLDER
    else:
        location = store.artifacts.as_uri()
    mlflow.create_experiment(name, location, _KIND)


def follow_move(store: Store) -> None:
    """Point a SQLite store at the artifacts beside it, if its folder has been moved or copied.

    MLflow stores absolute locations, and has no call that changes one.
    """
    if not store.file:
        return
    home, tail = store.home.as_uri(), f"/{store.artifacts.name}"
    with contextlib.closing(sqlite3.connect(store.file, timeout=30)) as database, database:
        ours = database.execute(_OUR_LOCATIONS, *_KIND.items()).fetchall()
        homes = {
            x.removesuffix(tail) for (x,) in ours if x.startswith("file:") and x.endswith(tail)
        }
        for old in homes - {home}:
            if _has_stayed(old + tail, store):
                continue
            for table, column in _LOCATION_COLUMNS:
                database.execute(
                    f"UPDATE {table} SET {column} = :new || substr({column}, length(:old) + 1) "
                    f"WHERE substr({column}, 1, length(:old)) = :old",
                    {"old": old + tail, "new": home + tail},
                )


def _has_stayed(location: str, store: Store) -> bool:
    """Whether the artifacts are still to be found there: only the database, or nothing, moved."""
    old = folder_of(location)
    if not (old and os.path.isdir(old)):
        return False
    return not store.artifacts.is_dir() or store.artifacts.samefile(old)


def folder_of(location: str) -> Path | None:
    """Return the folder that an artifact location names, or None if it is not a file URI."""
    return Path(unquote(urlsplit(location).path)) if location.startswith("file:") else None


def needs_own_folder(store: Store, experiment: Any) -> bool:
    """Whether an experiment's location is of no use to us. One that a site chose is respected."""
    location = experiment.artifact_location
    # One user's outputs folder, which a shared database keeps for as long as the experiment.
    is_one_users = (
        location.startswith("file:")
        and location.endswith(f"/{store.artifacts.name}")
        and _KIND.items() <= experiment.tags.items()
    )
    return store.is_database_server and (location.startswith("mlflow-artifacts:") or is_one_users)


def use_own_folder(store: Store, run_id: str) -> None:
    """Point a run at this outputs folder. MLflow has no call for that, so its table is updated."""
    import sqlalchemy
    from mlflow.store.tracking.dbmodels.models import SqlRun

    location = (store.artifacts / run_id / "artifacts").as_uri()
    change = sqlalchemy.update(SqlRun).filter_by(run_uuid=run_id).values(artifact_uri=location)
    engine = sqlalchemy.create_engine(store.uri, poolclass=sqlalchemy.NullPool)
    with engine.begin() as connection:
        connection.execute(change)
