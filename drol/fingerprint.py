"""Content hashes that decide what can be reused."""

import hashlib
from collections.abc import Iterator, Mapping
from dataclasses import fields, is_dataclass

import numpy as np

# Raise this whenever the same rows and settings would give different numbers: stored fits are then redone.
METHOD_VERSION = 4


def fingerprint(*parts: object) -> str:
    """A hash of arrays, dataclasses, containers, scalars and scikit-learn estimators."""
    digest = hashlib.sha256()
    for chunk in _chunks(parts):
        digest.update(chunk)
    return digest.hexdigest()[:32]


def _chunks(value: object) -> Iterator[bytes | memoryview]:
    if isinstance(value, np.ndarray):
        yield f"{value.dtype}{value.shape}".encode()
        yield np.ascontiguousarray(value).reshape(-1).data
    elif isinstance(value, (list, tuple)):
        yield b"["
        for item in value:
            yield from _chunks(item)
        yield b"]"
    elif isinstance(value, Mapping):
        yield from _chunks(sorted(value.items(), key=lambda item: str(item[0])))
    elif is_dataclass(value):
        yield from _chunks([getattr(value, field.name) for field in fields(value)])
    elif hasattr(value, "get_params") and not isinstance(value, type):
        yield from _chunks([type(value).__name__, value.get_params(deep=False)])
    else:
        yield f"{value!r};".encode()
