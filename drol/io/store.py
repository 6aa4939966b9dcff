"""Checksummed records by name, on a local disk or S3."""

import hashlib
import logging
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime
from functools import cache, lru_cache
from pathlib import Path, PurePosixPath
from typing import TypeVar

from pyarrow import fs

from drol.errors import RecordError, ServiceError
from drol.io import codec
from drol.io.paths import replacing, resolve
from drol.io.tables.files import DataFile, Onboarded
from drol.io.tables.finding import find_files
from drol.method.records import Mixture, SourceModel
from drol.method.robust import RobustModel
from drol.method.shared import SharedModel
from drol.names import slug
from drol.project.config import Config
from drol.rows.table import Table

T = TypeVar("T")

log = logging.getLogger(__name__)

SUFFIX = ".drol"
SCRATCH = "scratch"
_REMEDIES = {
    "evaluations": "Run `drol evaluate` to make it again.",
    "serving": "Restore it from a backup, or delete it and run `drol backfill` to choose champions afresh.",
    "alerts": "Restore it from a backup, or delete it to start a new alert log.",
}


class Store:
    def __init__(self, location: str) -> None:
        self.location = location
        self._system, self._root = resolve(location)

    @classmethod
    def of(cls, config: Config) -> "Store":
        """Configs with different names can share a folder, and so a workspace, without meeting."""
        root = config.locate(config.store) if config.store else str(config.workspace_path / "store")
        return cls(f"{root.rstrip('/')}/{slug(config.name)}")

    def put(self, name: str, record: object) -> str:
        self.write(name + SUFFIX, codec.encode(record))
        return name

    def get(self, name: str, kind: type[T]) -> T:
        try:
            data = self.read(name)
            return codec.expect(
                _decode_shared(data) if kind in (SourceModel, SharedModel) else codec.decode(data), kind
            )
        except (FileNotFoundError, RecordError) as error:
            what = "it is missing" if isinstance(error, FileNotFoundError) else error
            remedy = _REMEDIES.get(name.partition("/")[0], "Run `drol backfill` to make it again.")
            raise RecordError(f"{self.location}/{name}{SUFFIX} cannot be used: {what}. {remedy}") from None

    def find(self, name: str, kind: type[T]) -> T | None:
        """None if the record was never written. Damage is still an error."""
        return self.get(name, kind) if self._info(name).is_file else None

    def table(self, name: str) -> Table:
        return self.get(name, Table)

    def source_models(self, names: Iterable[str]) -> list[SourceModel]:
        return [self.get(name, SourceModel) for name in names]

    def shared_model(self, name: str | None) -> SharedModel | None:
        return self.get(name, SharedModel) if name else None

    def robust_model(self, name: str) -> RobustModel:
        return RobustModel.load(self.get(name, Mixture), lambda model, kind: self.get(model_name(model), kind))

    def written_at(self, name: str) -> datetime:
        return self._info(name).mtime.astimezone(UTC).replace(microsecond=0)

    def is_sound(self, name: str) -> bool:
        """Whether the record exists undamaged. Damage is logged."""
        try:
            codec.verify(self.read(name))
        except FileNotFoundError:
            return False
        except RecordError as error:
            log.warning("%s%s is not used: %s. `drol backfill` makes it again.", name, SUFFIX, error)
            return False
        return True

    def names(self, folder: str) -> list[str]:
        return sorted(self.sizes(folder))

    def sizes(self, folder: str) -> dict[str, int]:
        """The folder's records, with their size in bytes."""
        files = {PurePosixPath(info.path): info.size for info in self._listing(folder)}
        return {f"{folder}/{file.stem}": size for file, size in files.items() if file.suffix == SUFFIX}

    def delete(self, name: str) -> None:
        self._system.delete_file(f"{self._root}/{name}{SUFFIX}")

    def read(self, name: str) -> bytes:
        with self._system.open_input_file(f"{self._root}/{name}{SUFFIX}") as file:
            return bytes(file.read())

    def write(self, file_name: str, pieces: Iterable[bytes | memoryview]) -> None:
        path = f"{self._root}/{file_name}"
        try:
            if isinstance(self._system, fs.LocalFileSystem):
                durable = not file_name.startswith(SCRATCH)
                with replacing(Path(path), durable=durable) as scratch, scratch.open("wb") as file:
                    file.writelines(pieces)
            else:  # an S3 object appears only once it is whole
                with self._system.open_output_stream(path, compression=None) as stream:
                    stream.write(b"".join(pieces))
        except OSError as error:
            raise ServiceError(
                f"Could not write to {self.location}: {error}. Free space or restore access, then rerun."
            ) from None

    def clear_scratch(self) -> None:
        """Remove what only a running flow needs, and what a killed one left half written."""
        for info in self._listing(SCRATCH):
            with suppress(FileNotFoundError):
                self._system.delete_file(info.path)
        if isinstance(self._system, fs.LocalFileSystem):
            for partial in Path(self._root).rglob(".*.partial"):
                partial.unlink(missing_ok=True)

    def stage_onboarded(self, parquet: bytes) -> DataFile:
        """A copy that goes with the run's scratch files, unless `keep_onboarded` follows."""
        name = f"{SCRATCH}/{_parquet_name(parquet)}"
        self.write(name, [parquet])
        return _as_onboarded(find_files([f"{self.location}/{name}"]).files[0])

    def keep_onboarded(self, staged: DataFile) -> None:
        parquet = _content(staged)
        self.write(f"onboarded/{_parquet_name(parquet)}", [parquet])

    def onboarded_files(self) -> list[DataFile]:
        tables = [info for info in self._listing("onboarded") if info.extension == "parquet"]
        return list(map(_as_onboarded, find_files([f"{self.location}/onboarded"]).files)) if tables else []

    def _info(self, name: str) -> fs.FileInfo:
        return self._system.get_file_info(f"{self._root}/{name}{SUFFIX}")

    def _listing(self, folder: str) -> list[fs.FileInfo]:
        entries = self._system.get_file_info(fs.FileSelector(f"{self._root}/{folder}", allow_not_found=True))
        return [entry for entry in entries if entry.is_file]


def model_name(fingerprint: str) -> str:
    return f"models/{fingerprint}"


def build_name(label: str) -> str:
    return f"builds/{label}"


def evaluation_name(period: str) -> str:
    return f"evaluations/{period}"


def _parquet_name(content: bytes) -> str:
    return f"{hashlib.sha256(content).hexdigest()[:16]}.parquet"


def _content(file: DataFile) -> bytes:
    system, path = resolve(file.location)
    with system.open_input_file(path) as source:
        return bytes(source.read())


@cache
def _as_onboarded(file: DataFile) -> DataFile:
    parquet = _content(file)
    if not file.location.endswith(_parquet_name(parquet)):
        raise RecordError(f"{file.location} does not match its checksum. Delete it, and onboard its sites again.")
    return replace(file, onboarded=Onboarded.of(parquet))


@lru_cache(maxsize=128)
def _decode_shared(data: bytes) -> object:
    """Targets share source models, and parsing their trees costs more than predicting with them."""
    return codec.decode(data)
