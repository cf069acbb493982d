"""Drops what a program pushes to the Hugging Face Hub, and answers as the Hub would."""

from __future__ import annotations

import concurrent.futures
import functools
import inspect
from typing import Any

from . import rules

_COMMITS = ["create_commit", "upload_file", "upload_folder"]
_COMMITS += ["delete_file", "delete_files", "delete_folder"]
_SILENT = ["create_branch", "delete_branch", "create_tag", "delete_tag", "delete_repo"]
_SILENT += ["preupload_lfs_files", "upload_large_folder", "update_repo_settings"]
_NO_COMMIT = "0" * 40


def patch(module: Any) -> None:
    for name in ("create_repo", *_COMMITS, *_SILENT):
        rules.around(module.HfApi, name, functools.partial(_push, module, name))
        if hasattr(module, name):  # the module's functions are methods of its own client
            setattr(module, name, getattr(module.api, name))


def _push(module: Any, name: str, original: Any, api: Any, /, *args: Any, **kwargs: Any) -> Any:
    given = inspect.signature(original).bind_partial(api, *args, **kwargs).arguments
    repo, kind = given["repo_id"], given.get("repo_type") or "model"
    if "/" not in repo:
        repo = f"{api.whoami(token=given.get('token'))['name']}/{repo}"
    path = repo if kind == "model" else f"{kind}s/{repo}"
    url = f"{api.endpoint}/{path}"
    if rules.is_writable(url) or rules.is_writable(f"hf://{path}"):
        if given.get("run_as_future"):
            now = {**kwargs, "run_as_future": False}
            return api.run_as_future(getattr(api, name), *args, **now)
        with rules.permitted():
            return original(api, *args, **kwargs)
    rules.discarded(rules.plain(url))
    if name == "create_repo":
        return module.RepoUrl(url, endpoint=api.endpoint)
    result = _commit(module, api, url, given.get("commit_message")) if name in _COMMITS else None
    if not given.get("run_as_future"):
        return result
    future: concurrent.futures.Future[Any] = concurrent.futures.Future()
    future.set_result(result)
    return future


def _commit(module: Any, api: Any, url: str, message: str | None) -> Any:
    has_endpoint = "_endpoint" in module.CommitInfo.__dataclass_fields__
    return module.CommitInfo(
        commit_url=f"{url}/commit/{_NO_COMMIT}",
        commit_message=message or "",
        commit_description="",
        oid=_NO_COMMIT,
        **({"_endpoint": api.endpoint} if has_endpoint else {}),
    )
