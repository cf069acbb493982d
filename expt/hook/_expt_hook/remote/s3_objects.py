"""Sends what boto3 writes to S3 to the shadow, and reads it back from there."""

from __future__ import annotations

import datetime
import io
import os
import shutil
import tempfile
from typing import Any
from urllib.parse import unquote

from . import rules, shadow

_ETAG = '"discarded"'
_S3_READS = ("Get", "Head", "List", "Select", "CreateSession")


def patch(module: Any) -> None:
    def call(original: Any, client: Any, operation: str, params: dict[str, Any]) -> Any:
        if client.meta.service_model.service_name != "s3" or "Bucket" not in params:
            return original(client, operation, params)
        url = f"s3://{params['Bucket']}/{params.get('Key', '')}"
        if operation == "DeleteObjects":
            keys = params["Delete"]["Objects"]
            for key in keys:
                client.delete_object(Bucket=params["Bucket"], **key)
            return _response({"Deleted": keys})
        if operation in ("GetObject", "HeadObject") and shadow.answers_for_object(url):
            return _response(_read(client, operation, url, params.get("Range")))
        if operation.startswith(_S3_READS) or not shadow.covers(url):
            return original(client, operation, params)
        return _response(_write(client, operation, url, params))

    rules.around(module.BaseClient, "_make_api_call", call)


def _response(fields: dict[str, Any]) -> dict[str, Any]:
    status = 206 if "ContentRange" in fields else 200
    about = {"HTTPStatusCode": status, "HTTPHeaders": {}, "RetryAttempts": 0}
    return {"ResponseMetadata": about, "ETag": _ETAG, **fields}


def _write(client: Any, operation: str, url: str, params: dict[str, Any]) -> dict[str, Any]:
    """Carry out an operation on the shadow. One that sets no content, such as a tag, is dropped."""
    path, upload = shadow.for_writing(url), rules.scratch(params.get("UploadId", ""))
    if operation == "CreateMultipartUpload":
        return {"UploadId": os.path.basename(tempfile.mkdtemp(dir=rules.scratch()))}
    if operation == "DeleteObject":
        shadow.remove(url)
    elif operation in ("PutObject", "CopyObject") and not url.endswith("/"):
        shadow.store(_content(client, params), path)
    elif operation in ("UploadPart", "UploadPartCopy"):
        shadow.store(_content(client, params), os.path.join(upload, str(params["PartNumber"])))
    elif operation == "CompleteMultipartUpload":
        with open(path, "wb") as whole:
            for number in sorted(os.listdir(upload), key=int):
                with open(os.path.join(upload, number), "rb") as part:
                    shutil.copyfileobj(part, whole)
                os.remove(part.name)
    return {"CopyObjectResult": {"ETag": _ETAG}, "CopyPartResult": {"ETag": _ETAG}}


def _content(client: Any, params: dict[str, Any]) -> Any:
    """A request's body, or the object that it copies, as a stream."""
    source, body = params.get("CopySource"), params.get("Body", b"")
    if isinstance(source, str):
        source = dict(zip(("Bucket", "Key"), unquote(source).lstrip("/").split("/", 1)))
    if source:
        part = {"Range": params["CopySourceRange"]} if "CopySourceRange" in params else {}
        return client.get_object(**source, **part)["Body"]
    if hasattr(body, "read"):
        return body
    return io.BytesIO(body.encode() if isinstance(body, str) else body)


def _read(client: Any, operation: str, url: str, span: str | None) -> dict[str, Any]:
    if not shadow.has(url):
        code = "NoSuchKey" if operation == "GetObject" else "404"
        error = {"Error": {"Code": code}, "ResponseMetadata": {"HTTPStatusCode": 404}}
        raise client.exceptions.from_code(code)(error, operation)
    stream = rules.module("botocore.response").StreamingBody
    status = os.stat(shadow.local(url))
    changed = datetime.datetime.fromtimestamp(status.st_mtime, datetime.timezone.utc)
    fields = {"ContentLength": status.st_size, "LastModified": changed, "Metadata": {}}
    if operation == "HeadObject":
        return fields
    if not span:
        file = open(shadow.local(url), "rb")  # noqa: SIM115 (its reader closes it)
        return {**fields, "Body": stream(file, status.st_size)}
    first, _, last = span.removeprefix("bytes=").partition("-")
    start = int(first) if first else max(status.st_size - int(last), 0)
    with open(shadow.local(url), "rb") as file:
        file.seek(start)
        data = file.read(int(last) + 1 - start if first and last else -1)
    return {
        **fields,
        "ContentLength": len(data),
        "ContentRange": f"bytes {start}-{start + len(data) - 1}/{status.st_size}",
        "Body": stream(io.BytesIO(data), len(data)),
    }
