"""Makes every Weights & Biases run an offline one that can still download artifacts.

Its client talks to the server from a Go process, where `web` cannot see it, so a change through
`wandb.Api` is refused here.
"""

from __future__ import annotations

import os
import re
import shutil
from typing import Any

from . import rules

_MUTATION = re.compile(r"\s*mutation\b")
_CHANGE = re.compile(r"create_|upsert_|upload_|mark_|stop_|delete_|run_queue_")


def patch_init(module: Any) -> None:
    def init(original: Any, *args: Any, **kwargs: Any) -> Any:
        defaults = rules.module("wandb").setup().settings
        given = kwargs.get("settings") or {}
        given = given if isinstance(given, dict) else given.model_dump(exclude_unset=True)
        mode = kwargs.get("mode") or given.get("mode") or os.environ.get("WANDB_MODE")
        mode = mode or defaults.mode
        url = given.get("base_url") or os.environ.get("WANDB_BASE_URL") or defaults.base_url
        if mode in ("disabled", "offline", "dryrun") or rules.is_writable(url):
            return original(*args, **kwargs)
        rules.discarded("W&B runs")
        return original(*args, **{**kwargs, "mode": "offline"})

    rules.around(module, "init", init)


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


def patch_run(module: Any) -> None:
    """An offline run refuses to use, link or wait for an artifact."""
    logged: dict[str, Any] = {}

    def use_artifact(run: Any, artifact_or_name: Any, type: Any = None, *_: Any, **__: Any) -> Any:
        if not isinstance(artifact_or_name, str):
            return artifact_or_name
        name, version = artifact_or_name.rpartition("/")[2].partition(":")[::2]
        if name in logged and version in ("", "latest"):
            return logged[name]
        given = {"entity": run.entity, "project": run.project, "base_url": run._settings.base_url}
        given = {key: value for key, value in given.items() if value}
        api = rules.module("wandb").Api(given, api_key=run._settings.api_key)
        return api.artifact(artifact_or_name, type)

    def use_model(run: Any, name: str) -> str:
        folder = run.use_artifact(name).download()
        files = os.listdir(folder)
        return os.path.join(folder, files[0]) if len(files) == 1 else str(folder)

    def log(original: Any, run: Any, *args: Any, **kwargs: Any) -> Any:
        artifact = original(run, *args, **kwargs)
        if run.offline:
            logged[artifact.name.partition(":")[0]] = artifact
            artifact.wait = artifact.link = lambda *_, **__: artifact
            artifact.download = lambda root=None, *_, **__: _copy(artifact, root)
        return artifact

    def when_offline(stand_in: Any) -> Any:
        return lambda real, run, *args, **kw: (stand_in if run.offline else real)(run, *args, **kw)

    run_class = module.Run
    rules.around(run_class, "_log_artifact", log)
    rules.around(run_class, "use_artifact", when_offline(use_artifact))
    rules.around(run_class, "use_model", when_offline(use_model))
    rules.around(run_class, "link_artifact", when_offline(lambda _, artifact, *a, **k: artifact))
    rules.around(run_class, "link_model", when_offline(lambda *_, **__: None))


def _copy(artifact: Any, root: str | None) -> str:
    """Download an artifact that this rehearsal logged, from the files that were added to it."""
    root = root or rules.scratch("wandb", artifact.name)
    for name, entry in artifact.manifest.entries.items():
        if entry.local_path:
            os.makedirs(os.path.dirname(os.path.join(root, name)), exist_ok=True)
            shutil.copyfile(entry.local_path, os.path.join(root, name))
    return root
