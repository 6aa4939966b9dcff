"""Local and S3 locations, and writes that are whole or absent."""

import hashlib
import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path

from pyarrow import fs

from drol.errors import ConfigError


def resolve(location: str) -> tuple[fs.FileSystem, str]:
    """The file system and path of an absolute local path or an s3:// address."""
    scheme, found, path = location.partition("://")
    if not found:
        return fs.LocalFileSystem(), location
    if scheme != "s3":
        raise ConfigError(f"{scheme}:// addresses are not supported. Use a local path or s3://.")
    endpoint = os.environ.get("AWS_ENDPOINT_URL_S3") or os.environ.get("AWS_ENDPOINT_URL")
    return _s3(endpoint, os.environ.get("AWS_REGION") or os.environ.get("AWS_DEFAULT_REGION")), path.rstrip("/")


@cache
def _s3(endpoint: str | None, region: str | None) -> fs.S3FileSystem:
    return fs.S3FileSystem(endpoint_override=endpoint, region=region)


def content_hash(location: str) -> str:
    system, path = resolve(location)
    with system.open_input_file(path) as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@contextmanager
def replacing(path: Path, *, durable: bool = True) -> Iterator[Path]:
    """A scratch path that becomes `path` when the block ends well, and vanishes when it does not."""
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        yield scratch
        if durable:
            with scratch.open("rb") as written:
                os.fsync(written.fileno())
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with replacing(path) as scratch:
        scratch.write_text(text, encoding="utf-8")


def sqlite_address(path: Path, driver: str = "sqlite") -> str:
    """SQLAlchemy reads % and ? in a bare path as parts of a URL."""
    return f"{driver}:///{str(path).replace('%', '%25').replace('?', '%3F')}"
