"""Which MLflow store a sweep goes to."""

import os
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote, urlsplit

from expt import redaction
from expt.config import deferred
from expt.store.folder import SweepStore

_SQLITE = "sqlite:///"


@dataclass(frozen=True)
class Store:
    """An MLflow store: a SQLite file, a database server or a tracking server."""

    uri: str
    source: str
    """The flag, key or variable that named the store; empty for the default."""
    home: Path
    """The folder for the store's lock, and for its artifacts unless a server keeps them."""
    file: Path | None = None
    """The database, if it is a SQLite file."""

    @property
    def is_server(self) -> bool:
        """Whether it is a tracking server, which keeps artifacts and has a UI of its own."""
        return self.is_databricks or self.uri.startswith(("http://", "https://"))

    @property
    def is_databricks(self) -> bool:
        return self.uri.startswith("databricks")

    @property
    def is_database_server(self) -> bool:
        """Whether we write straight to a database that other people may share."""
        return self.uri.startswith(("postgresql", "mysql"))

    @property
    def ui(self) -> str:
        """A tracking server's web address, with no login in it."""
        parts = urlsplit(self.uri)
        return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path.rstrip('/')}/"

    @property
    def artifacts(self) -> Path:
        return self.home / "mlartifacts"

    def __str__(self) -> str:
        shown = str(self.file) if self.file else redaction.redact(self.uri, [])
        return f"{shown} (from {self.source})" if self.source else shown


def sqlite_uri(file: Path) -> str:
    return _SQLITE + str(file).replace("%", "%25").replace("?", "%3F")


def resolve(folder: SweepStore | None, outputs: Path, given: str | None = None) -> Store:
    """Return the store named by `given`, the sweep or the environment, else the default one."""
    frozen = folder.sweep.settings.tracking.uri if folder else None
    if given:
        uri, source = given, "--uri"
    elif frozen:
        uri, source = deferred.filled(frozen, {}, os.environ), "tracking.uri"
    elif uri := os.environ.get("MLFLOW_TRACKING_URI", ""):
        source = "MLFLOW_TRACKING_URI"
    else:
        uri, source = sqlite_uri(outputs.absolute() / "mlflow.db"), ""
    if not uri.startswith(_SQLITE):
        return Store(uri, source, outputs.absolute())
    start = Path(folder.sweep.directory) if folder and source == "tracking.uri" else Path.cwd()
    file = start / unquote(uri.removeprefix(_SQLITE).partition("?")[0])
    return Store(sqlite_uri(file), source, file.parent, file)
