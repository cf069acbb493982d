"""Makes every Weights & Biases run a disabled one that can still download artifacts.

An offline run would need W&B's Go process, whose writes an old kernel cannot redirect. That process
also talks to the server where `web` cannot see it, so changes through `wandb.Api` are refused here.
"""

from __future__ import annotations

import inspect
import os
import re
import shutil
import tempfile
from typing import Any

from . import rules

_MUTATION = re.compile(r"\s*mutation\b")
_CHANGE = re.compile(r"create_|upsert_|upload_|mark_|stop_|delete_|run_queue_")


def _server() -> str:
    return os.environ.get("WANDB_BASE_URL") or "https://api.wandb.ai"


def patch_init(module: Any) -> None:
    def init(original: Any, *args: Any, **kwargs: Any) -> Any:
        given = kwargs.get("settings") or {}
        given = given if isinstance(given, dict) else given.model_dump(exclude_unset=True)
        mode = kwargs.get("mode") or given.get("mode") or os.environ.get("WANDB_MODE")
        if mode == "disabled" or rules.is_writable(given.get("base_url") or _server()):
            return original(*args, **kwargs)
        rules.discarded("W&B runs")
        run = original(*args, **{**kwargs, "mode": "disabled"})
        artifacts = _Artifacts(run)
        for name in ("use_artifact", "use_model", "log_artifact", "restore"):
            setattr(run, name, getattr(artifacts, name))
        for name in ("use_artifact", "use_model", "log_artifact"):
            setattr(rules.module("wandb"), name, getattr(artifacts, name))
        return run

    rules.around(module, "init", init)


def patch_login(module: Any) -> None:
    def login(original: Any, *args: Any, **kwargs: Any) -> Any:
        """Keep the key for a download, without asking the server."""
        given = inspect.signature(original).bind(*args, **kwargs).arguments
        if rules.is_writable(given.get("host") or _server()):
            return original(*args, **kwargs)
        names = {"key": "WANDB_API_KEY", "host": "WANDB_BASE_URL"}
        os.environ.update({to: given[name] for name, to in names.items() if given.get(name)})
        return True

    rules.around(module, "login", login)


def patch_service(module: Any) -> None:
    def launch(original: Any, *args: Any, **kwargs: Any) -> Any:
        """The Go process needs a real folder for its socket, under a name that is short enough."""
        tempfile.gettempdir()  # so that this process remembers its own
        before, folder = os.environ.get("TMPDIR"), os.open(rules.scratch(), os.O_RDONLY)
        os.environ["TMPDIR"] = f"/proc/{os.getpid()}/fd/{folder}"
        try:
            return original(*args, **kwargs)
        finally:
            del os.environ["TMPDIR"]
            os.environ.update({"TMPDIR": before} if before else {})

    rules.around(module, "_launch_server", launch)


def patch_api(module: Any) -> None:
    def send(original: Any, api: Any, request: Any, *args: Any, **kwargs: Any) -> Any:
        kinds = [field.name for field, _ in request.ListFields()]
        query = request.graphql_request.query if "graphql_request" in kinds else ""
        if any(map(_CHANGE.match, kinds)) or _MUTATION.match(query):
            _refuse_unless_writable(api._settings.base_url)
        return original(api, request, *args, **kwargs)

    rules.around(module.ServiceApi, "send_api_request", send)


def patch_older_api(module: Any) -> None:
    def execute(original: Any, session: Any, document: Any, *args: Any, **kwargs: Any) -> Any:
        if any(getattr(x, "operation", None) == "mutation" for x in document.definitions):
            _refuse_unless_writable(session.url.removesuffix("/graphql"))
        return original(session, document, *args, **kwargs)

    rules.around(module.GraphQLSession, "execute", execute)


def _refuse_unless_writable(server: str) -> None:
    if not rules.is_writable(server):
        rules.refuse(f"a W&B project at {rules.plain(server)}", rules.plain(server))


class _Artifacts:
    """The methods that do nothing in a disabled run, and whose results a program needs."""

    def __init__(self, run: Any) -> None:
        self._run, self._wandb = run, rules.module("wandb")
        self._logged: dict[str, Any] = {}

    def log_artifact(self, artifact_or_path: Any, name: Any = None, *_: Any, **__: Any) -> Any:
        artifact = artifact_or_path
        if isinstance(artifact, (str, os.PathLike)):
            artifact = self._wandb.Artifact(name or f"run-{self._run.id}", "unspecified")
            add = artifact.add_dir if os.path.isdir(artifact_or_path) else artifact.add_file
            add(os.fspath(artifact_or_path))
        self._logged[artifact.name.partition(":")[0]] = artifact
        artifact.wait = artifact.link = lambda *_, **__: artifact
        artifact.download = lambda root=None, *_, **__: _copy(artifact, root)
        return artifact

    def use_artifact(self, artifact_or_name: Any, type: Any = None, *_: Any, **__: Any) -> Any:
        if not isinstance(artifact_or_name, str):
            return artifact_or_name
        name, version = artifact_or_name.rpartition("/")[2].partition(":")[::2]
        if name in self._logged and version in ("", "latest"):
            return self._logged[name]
        settings = self._run._settings
        given = {name: getattr(settings, name) for name in ("entity", "project", "base_url")}
        given = {key: value for key, value in given.items() if value and value != "dummy"}
        return self._wandb.Api(given, api_key=settings.api_key).artifact(artifact_or_name, type)

    def use_model(self, name: str) -> str:
        folder = self.use_artifact(name).download()
        files = os.listdir(folder)
        return os.path.join(folder, files[0]) if len(files) == 1 else str(folder)

    def restore(
        self, name: str, run_path: Any = None, replace: bool = False, root: Any = None
    ) -> Any:
        return self._wandb.restore(name, run_path, replace, root)


def _copy(artifact: Any, root: str | None) -> str:
    """Download an artifact that this rehearsal logged, from the files that were added to it."""
    root = root or rules.scratch("wandb", artifact.name)
    for name, entry in artifact.manifest.entries.items():
        if entry.local_path:
            os.makedirs(os.path.dirname(os.path.join(root, name)), exist_ok=True)
            shutil.copyfile(entry.local_path, os.path.join(root, name))
    return root
