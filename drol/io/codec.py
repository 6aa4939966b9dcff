"""The record format: a version, a checksum, and JSON that can only name the classes listed here.

    drol-record <format> <layout> <sha256>\\n<body>

A `text` body is JSON. A `packed` body is the length of a compressed JSON document, that document, then the
bytes of its large arrays, each plain or as zstd of its columns. Reading one runs no code and unpickles nothing.
"""

import base64
import hashlib
import json
import math
import struct
import warnings
import zlib
from collections.abc import Collection
from contextlib import suppress
from dataclasses import fields, is_dataclass
from datetime import datetime
from functools import cache
from importlib import import_module
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa

from drol.errors import ConfigError, RecordError, listing
from drol.method.notes import Note

T = TypeVar("T")

FORMAT = 5
_PACKAGE = __name__.partition(".")[0]  # a registered model carries the library under another name
_MAGIC = "drol-record"
_CHECKSUM_LINE = 66  # a space, 64 hex digits and a line end
_INLINE_VALUES = 64
_MOST_COMPRESSED = 2**24  # bytes; a larger array is read in place
_DTYPES = ("float64", "int64", "bool")
_HOMES = {
    "method.boosting": ["Boosted"],
    "method.design": ["Design"],
    "checks.evaluation": ["Evaluation", "Score"],
    "checks.findings": ["Trace"],
    "project.alerts": ["Alert", "AlertLog"],
    "project.history": ["Decision", "History", "SiteHistory", "Version"],
    "project.ledger": ["Build", "Fit", "Parcel", "SourceRows", "Span", "TargetModel", "TargetRows", "Validation"],
    "project.terms": ["Terms"],
    "io.pyfunc": ["Clock"],
    "method.shared": ["Placement", "Relative", "SharedModel"],
    "maths.retransform": ["MeanCurve"],
    "method.readings": ["Link", "Network"],
    "maths.readings": ["Agreement", "Trust"],
    "method.notes": ["Note"],
    "method.learners": ["Estimators", "FoldModels"],
    "maths.folds": ["FoldPlan"],
    "maths.labels": ["LabelSummary"],
    "maths.trend": ["Trend"],
    "method.overlap": ["Overlap"],
    "method.records": ["Correction", "Mixture", "SourceModel", "TargetSummary"],
    "rows.schema": ["ColumnAnchor", "Schema"],
    "rows.table": ["Table"],
}
_MODULE_OF = {name: module for module, names in _HOMES.items() for name in names}
_MODULES_BY_FORMAT = {
    1: _MODULE_OF | dict.fromkeys(["Build", "Decision", "Served", "Serving", "TargetModel"], "io.format1"),
    **dict.fromkeys(range(2, FORMAT + 1), _MODULE_OF),  # the later ones only added classes, and fields with defaults
}
# Plain data holders inside scikit-learn's tree models, which skops does not trust unasked.
_TRUSTED = [
    "sklearn.tree._tree.Tree",
    "sklearn.ensemble._hist_gradient_boosting.predictor.TreePredictor",
    "sklearn.ensemble._hist_gradient_boosting.binning._BinMapper",
]


def encode(record: Any, *, text: bool = False) -> list[bytes | memoryview]:
    """The record's bytes, in pieces so that large arrays are not copied."""
    arrays: list[memoryview] | None = None if text else []
    document = json.dumps(_to_json(record, arrays), indent=1 if text else None, ensure_ascii=not text).encode()
    body: list[bytes | memoryview] = [document]
    opening = f"{_MAGIC} {FORMAT} {'text' if text else 'packed'}"
    if arrays is not None:
        packed = zlib.compress(document)
        packed += bytes(-(len(opening) + _CHECKSUM_LINE + len(packed)) % 8)  # so that arrays are read in place
        body = [struct.pack("<Q", len(packed)), packed, *arrays]
    return [f"{opening} {_checksum(opening, body)}\n".encode(), *body]


def verify(data: bytes) -> tuple[int, str, memoryview]:
    """The format, layout and body of an undamaged record."""
    line = data[:200].partition(b"\n")[0].decode(errors="replace")
    opening, _, checksum = line.rpartition(" ")
    body = memoryview(data)[len(line) + 1 :]
    if not opening.startswith(_MAGIC) or checksum != _checksum(opening, [body]):
        raise RecordError("it does not match its checksum, so it was damaged or altered")
    version, _, layout = opening.removeprefix(f"{_MAGIC} ").partition(" ")
    if version not in map(str, _MODULES_BY_FORMAT):
        # Not a RecordError: a record from a newer release must never be taken for damage and overwritten.
        raise ConfigError(f"A record has format {version}, and this drol reads up to format {FORMAT}. Upgrade drol.")
    return int(version), layout, body


def decode(data: bytes, *, forbidden: Collection[str] = ()) -> object:
    version, layout, body = verify(data)
    if layout in forbidden:
        raise RecordError(f"the {layout} layout is not allowed here")
    try:
        if layout == "text":
            return _from_json(json.loads(bytes(body)), memoryview(b""), forbidden, version)
        end = 8 + struct.unpack("<Q", body[:8])[0]
        return _from_json(json.loads(zlib.decompress(body[8:end])), body[end:], forbidden, version)
    except RecordError:
        raise
    except (
        ValueError,
        TypeError,
        KeyError,
        AttributeError,
        RecursionError,
        OSError,
        struct.error,
        zlib.error,
    ) as error:
        raise RecordError(f"its content is malformed ({type(error).__name__})") from None


def expect(record: object, kind: type[T]) -> T:
    if not isinstance(record, kind):
        raise RecordError(f"it holds a {type(record).__name__} where a {kind.__name__} belongs")
    return record


def _checksum(opening: str, body: list[bytes | memoryview]) -> str:
    digest = hashlib.sha256(opening.encode())
    for piece in body:
        digest.update(piece)
    return digest.hexdigest()


def _to_json(value: Any, arrays: list[memoryview] | None) -> Any:
    if isinstance(value, np.ndarray):
        described = {"type": "array", "dtype": str(value.dtype), "shape": value.shape}
        if arrays is None or value.size <= _INLINE_VALUES:
            return {**described, "values": value.ravel().tolist()}
        start = sum(array.nbytes for array in arrays)
        if value.nbytes > _MOST_COMPRESSED:
            arrays.append(np.ascontiguousarray(value).reshape(-1).data.cast("B"))
            return {**described, "start": start}
        columns = np.diff(value.T.ravel(), prepend=0) if value.dtype == np.int64 else value.T  # times rise evenly
        packed = pa.Codec("zstd", 5).compress(columns.tobytes(), asbytes=True)
        arrays.append(memoryview(packed + bytes(-len(packed) % 8)))
        return {**described, "start": start, "zstd": len(packed)}
    if isinstance(value, (list, tuple)):
        return [_to_json(item, arrays) for item in value]
    if isinstance(value, dict):
        return {"type": "map", "items": {name: _to_json(item, arrays) for name, item in value.items()}}
    if isinstance(value, datetime):
        return {"type": "time", "iso": value.isoformat()}
    if is_dataclass(value):
        content = {field.name: _to_json(getattr(value, field.name), arrays) for field in fields(value)}
        return {"type": type(value).__name__, **content}
    if hasattr(value, "get_params"):
        return {"type": "skops", "base64": base64.b64encode(_dump_estimator(value)).decode()}
    return value.item() if isinstance(value, np.generic) else value


def _from_json(value: Any, arrays: memoryview, forbidden: Collection[str], version: int) -> Any:
    if isinstance(value, list):
        return tuple(_from_json(item, arrays, forbidden, version) for item in value)
    if not isinstance(value, dict):
        return value
    kind = value.pop("type")
    if kind in forbidden or (kind == "array" and value["dtype"] not in _DTYPES):
        raise RecordError(f"it holds a {kind}, which is not allowed here")
    if kind == "array":
        if "values" in value:
            return np.array(value["values"], value["dtype"]).reshape(value["shape"])
        return _read_array(arrays[value["start"] :], np.dtype(value["dtype"]), value["shape"], value.get("zstd"))
    if kind == "map":
        return {name: _from_json(item, arrays, forbidden, version) for name, item in value["items"].items()}
    if kind == "time":
        return datetime.fromisoformat(value["iso"])
    if kind == "skops":
        import skops.io

        return skops.io.loads(base64.b64decode(value["base64"]), trusted=_TRUSTED)
    content = {name: _from_json(item, arrays, forbidden, version) for name, item in value.items()}
    if version == 1 and "notes" in content:  # they were bare text
        content["notes"] = tuple(Note("other", text) for text in content["notes"])
    return _record_class(kind, version)(**content)


def _read_array(data: memoryview, kind: np.dtype, shape: list[int], compressed: int | None) -> np.ndarray:
    if compressed is None:
        return np.require(np.frombuffer(data, kind, math.prod(shape)), requirements="A").reshape(shape)
    flat = np.frombuffer(pa.decompress(data[:compressed], math.prod(shape) * kind.itemsize, "zstd"), kind)
    return np.ascontiguousarray((flat.cumsum() if kind == np.int64 else flat).reshape(shape[::-1]).T)


@cache
def _record_class(name: str, version: int) -> Any:
    return getattr(import_module(f"{_PACKAGE}.{_MODULES_BY_FORMAT[version][name]}"), name)


def require_storable(learner: Any) -> None:
    """Find out on a few made-up rows, and not after every fit, that skops refuses what the learner fits."""
    from sklearn.base import clone

    inputs = np.random.default_rng(0).random((60, 3))
    with warnings.catch_warnings(action="ignore"), suppress(ValueError):  # real rows may suit it better
        learner = clone(learner).fit(inputs, inputs[:, 0].round())
    _dump_estimator(learner)


def _dump_estimator(estimator: Any) -> bytes:
    import skops.io

    data = skops.io.dumps(estimator)
    if unsafe := set(skops.io.get_untrusted_types(data=data)) - set(_TRUSTED):
        raise ConfigError(
            f"{type(estimator).__name__} cannot be stored safely ({listing(unsafe)}). Choose another learner."
        )
    return bytes(data)
