"""Answers ClearML's requests for changes in its server's place, and passes on its queries.

ClearML's own offline mode would also refuse to download data sets and models.
"""

from __future__ import annotations

import json
import os
import re
import uuid
from typing import Any

from . import rules

_QUERY = re.compile(r"get_|login$|info$|version$|config$|endpoints$|validate|.*_(iter|images)")
_STATUS_AFTER = {"started": "in_progress", "reset": "created", "enqueue": "queued"}
_STATUS_AFTER |= {name: name for name in ("stopped", "completed", "failed")}
_ENTITIES = {"tasks": "task", "models": "model", "projects": "project"}


def patch(clearml: Any) -> None:
    session = rules.module("clearml.backend_api.session.session").Session

    def is_discarded() -> bool:
        return not rules.is_writable(session.get_api_server_host())

    def send(original: Any, self: Any, service: str, action: str, *args: Any, **kw: Any) -> Any:
        if self._offline_mode or rules.is_writable(self.host):
            return original(self, service, action, *args, **kw)
        body = kw.get("json") or {}
        if not _QUERY.match(action):
            rules.discarded("ClearML tasks")
            return _response(service, action, _change(service, action, body))
        found = _query(service, action, body)
        return (
            _response(service, action, found)
            if found
            else original(self, service, action, *args, **kw)
        )

    def init(original: Any, *args: Any, **kwargs: Any) -> Any:
        """Always make a new task, as an earlier one could not be reset or started again."""
        if is_discarded() and not os.environ.get("CLEARML_TASK_ID"):
            kwargs.update(reuse_last_task_id=False, continue_last_task=False)
        return original(*args, **kwargs)

    def store(original: Any, helper: Any, *args: Any, **kwargs: Any) -> Any:
        if helper.scheme == "file" or not is_discarded():
            return original(helper, *args, **kwargs)
        rules.discarded("ClearML files")
        return kwargs.get("dest_path") or args[1] if "stream" in original.__name__ else True

    rules.around(session, "_send_request", send)
    rules.around(clearml.Task, "init", init)
    storage = rules.module("clearml.storage.helper")
    helper = getattr(storage, "_StorageHelper", storage.StorageHelper)
    for name in ("_upload_from_file", "upload_from_stream", "delete"):
        rules.around(helper, name, store)


def _change(service: str, action: str, body: dict[str, Any]) -> dict[str, Any]:
    """Remember a change to something that the rehearsal made, and return the server's answer."""
    name = _ENTITIES.get(service, "")
    if action in ("create", "clone"):
        made = uuid.uuid4().hex
        _save({"status": "created", "execution": {}, "output": {}, **body, "id": made})
        return {"id": made, "created": True}
    if entity := _load(body.get(name)):
        fields = {key: value for key, value in body.items() if key != name}
        if action in ("edit", "update"):
            entity |= fields
        elif action in _STATUS_AFTER:
            entity["status"] = _STATUS_AFTER[action]
        elif action == "edit_hyper_params":
            for one in fields["hyperparams"]:
                entity.setdefault("hyperparams", {}).setdefault(one["section"], {})[one["name"]] = (
                    one
                )
        _save(entity)
    return {"updated": 1, "added": 1, "errors": 0, "fields": {}}


def _query(service: str, action: str, body: dict[str, Any]) -> dict[str, Any] | None:
    """The answer to a query for something that the rehearsal made."""
    name = _ENTITIES.get(service, "")
    if action == "get_by_id" and (entity := _load(body.get(name))):
        return {name: entity}
    ids = body.get("id") or body.get("tasks") or []
    found = list(filter(None, map(_load, ids if isinstance(ids, list) else [ids])))
    if found and action.startswith("get_all"):
        return {service: found}
    return {"params": [], "configurations": []} if found else None


def _load(key: Any) -> dict[str, Any] | None:
    """Return what `_save` kept. It is a file, as ClearML reports from a process of its own."""
    try:
        with open(rules.scratch(f"clearml-{key}"), encoding="ascii") as file:
            return dict(json.load(file))
    except OSError:
        return None


def _save(entity: dict[str, Any]) -> None:
    draft = rules.scratch(uuid.uuid4().hex)
    with open(draft, "w", encoding="ascii") as file:
        json.dump(entity, file, default=str)
    os.replace(draft, rules.scratch(f"clearml-{entity['id']}"))


def _response(service: str, action: str, data: dict[str, Any]) -> Any:
    endpoint = {"name": f"{service}.{action}", "requested_version": "2", "actual_version": "2"}
    meta = {"id": "", "trx": "", "endpoint": endpoint, "result_code": 200, "result_subcode": 0}
    meta |= {"result_msg": "OK", "error_stack": ""}
    response = rules.module("requests").Response()
    response.status_code = 200
    response._content = json.dumps({"meta": meta, "data": data}).encode()
    return response
