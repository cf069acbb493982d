"""Stops the launch at an HTTP upload or deletion that nothing has redirected.

A POST is as often a query or a login, so it passes unless it is a known way to store something.
"""

from __future__ import annotations

import re
from typing import Any
from urllib.parse import parse_qs, unquote, urlsplit

from . import rules

_STORING_POST = re.compile(
    r"[?&](uploads|delete|uploadId|uploadType|upload_id)(=|&|$)"  # S3 and Google's storage
    r"|/storage/v1/b/[^/]+/o/.+/(compose|copyTo|rewriteTo|moveTo)\b"
    r"|/api/(repos/(create|move)|(models|datasets|spaces|buckets)/.+/(commit|branch|tag|batch)\b)"
    r"|/api/rest/v2/write/|/clientlib/logger/add/run"  # Comet
    r"|/api/2\.0/mlflow/.*/(create|update|delete|log-|set-)|/git-receive-pack$"
)
# These are how a cloud machine gets its credentials, and how torchrun's ranks meet through etcd.
_HARMLESS = re.compile(r"/latest/api/token$|/v2/keys/")
_GOOGLE_OBJECT = re.compile(r"/storage/v1/b/([^/]+)/o/?(?:.*To/b/([^/]+)/o/)?(.*)")


def check(method: str, url: str) -> None:
    method = method.upper()
    is_write = method in ("PUT", "PATCH", "DELETE") and not _HARMLESS.search(url)
    is_write = is_write or (method == "POST" and bool(_STORING_POST.search(url)))
    if (is_write or "/xet-write-token/" in url) and not _is_allowed(url):
        rules.refuse(rules.plain(url))


def _is_allowed(url: str) -> bool:
    if rules.is_permitted() or rules.is_writable(url):
        return True
    for entry in rules.writable():
        scheme, _, rest = entry.partition("://")
        bucket, _, prefix = rest.partition("/")
        key = _key(url, bucket) if scheme in ("s3", "gs", "az") else None
        # A request with no key has it in its body.
        if key is not None and (not key or not prefix or f"{key}/".startswith(f"{prefix}/")):
            return True
    return False


def _key(url: str, bucket: str) -> str | None:
    """The object of `bucket` that a request names. None if the request is not for that bucket."""
    parts = urlsplit(url)
    path = unquote(parts.path)
    if found := _GOOGLE_OBJECT.search(path):
        name = found[3] or parse_qs(parts.query).get("name", [""])[0]
        return name if (found[2] or found[1]) == bucket else None
    if parts.netloc.startswith(f"{bucket}."):
        return path[1:]
    first, _, rest = path[1:].partition("/")
    return rest if first == bucket else None


def patch_http_client(client: Any) -> None:
    """urllib, requests, botocore and the clouds' own SDKs all send through this."""

    def putrequest(original: Any, self: Any, method: str, url: str, *args: Any, **kw: Any) -> Any:
        host, port = self._tunnel_host or self.host, self._tunnel_port or self.port
        scheme = "https" if self.default_port == 443 else "http"
        server = f"{scheme}://{host}" + ("" if port == self.default_port else f":{port}")
        check(method, url if url.startswith(("http://", "https://")) else server + url)
        return original(self, method, url, *args, **kw)

    rules.around(client.HTTPConnection, "putrequest", putrequest)


def patch_httpx(httpx: Any) -> None:
    def handle(original: Any, self: Any, request: Any) -> Any:
        check(request.method, str(request.url))
        return original(self, request)

    rules.around(httpx.HTTPTransport, "handle_request", handle)
    rules.around(httpx.AsyncHTTPTransport, "handle_async_request", handle)


def patch_aiohttp(client: Any) -> None:
    def send(original: Any, self: Any, *args: Any, **kwargs: Any) -> Any:
        check(self.method, str(self.url))
        return original(self, *args, **kwargs)

    rules.around(client.ClientRequest, "send", send)
