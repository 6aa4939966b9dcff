"""Checksummed records by name, on a local disk or S3."""

import hashlib
import logging
from collections.abc import Iterable
from contextlib import suppress
from functools import cache, lru_cache
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING, Any

from pyarrow import fs

from drol.errors import RecordError, ServiceError
from drol.io import codec
from drol.io.paths import replacing, resolve
from drol.io.tables.files import DataFile, find_files
from drol.names import slug
from drol.project.config import Config
from drol.project.ledger import Build, Serving

if TYPE_CHECKING:
    from drol.method.records import RobustModel

log = logging.getLogger(__name__)

SUFFIX = ".drol"
SCRATCH = "scratch"
_REMEDIES = {
    "evaluations": "Run `drol evaluate` to make it again.",
    "serving": "Restore it from a backup, or delete it and run `drol run` to choose champions afresh.",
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

    def put(self, name: str, record: Any) -> str:
        self.write(name + SUFFIX, codec.encode(record))
        return name

    def get(self, name: str) -> Any:
        try:
            data = self.read(name)
            return _decode_shared(data) if name.startswith("models/") else codec.decode(data)
        except (FileNotFoundError, RecordError) as error:
            what = "it is missing" if isinstance(error, FileNotFoundError) else error
            remedy = _REMEDIES.get(name.partition("/")[0], "Run `drol backfill` to make it again.")
            raise RecordError(f"{self.location}/{name}{SUFFIX} cannot be used: {what}. {remedy}") from None

    def get_or(self, name: str, absent: Any) -> Any:
        """The record, or `absent` if it was never written. Damage is still an error."""
        return self.get(name) if self._system.get_file_info(f"{self._root}/{name}{SUFFIX}").is_file else absent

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
        files = [PurePosixPath(info.path) for info in self._listing(folder)]
        return sorted(f"{folder}/{file.stem}" for file in files if file.suffix == SUFFIX)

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

    def keep_onboarded(self, parquet: bytes) -> None:
        self.write(f"onboarded/{_parquet_name(parquet)}", [parquet])

    def onboarded_files(self) -> list[DataFile]:
        tables = [info for info in self._listing("onboarded") if info.extension == "parquet"]
        return list(map(_verified, find_files([f"{self.location}/onboarded"]))) if tables else []

    def build(self, label: str) -> Build | None:
        return self.get_or(f"builds/{label}", None)

    def builds(self, config: Config) -> list[Build]:
        """In order of period, each period's forward build before its own."""
        builds = [self.get(name) for name in self.names("builds") if self.is_sound(name)]
        builds = [build for build in builds if config.calendar.knows(build.period)]
        return sorted(builds, key=lambda build: (config.calendar.parse(build.period), not build.forward))

    def serving(self) -> Serving:
        return self.get_or("serving", Serving())

    def robust_model(self, name: str) -> "RobustModel":
        from drol.method.records import RobustModel

        mixture = self.get(name)
        return RobustModel(mixture, tuple(self.get(model_name(model)) for model in mixture.weighted_models))

    def _listing(self, folder: str) -> list[fs.FileInfo]:
        entries = self._system.get_file_info(fs.FileSelector(f"{self._root}/{folder}", allow_not_found=True))
        return [entry for entry in entries if entry.is_file]


def model_name(fingerprint: str) -> str:
    return f"models/{fingerprint}"


def _parquet_name(content: bytes) -> str:
    return f"{hashlib.sha256(content).hexdigest()[:16]}.parquet"


@cache
def _verified(file: DataFile) -> DataFile:
    system, path = resolve(file.location)
    with system.open_input_file(path) as source:
        if not path.endswith(_parquet_name(source.read())):
            raise RecordError(f"{file.location} does not match its checksum. Delete it, and onboard its sites again.")
    return file


@lru_cache(maxsize=128)
def _decode_shared(data: bytes) -> Any:
    """Targets share source models, and parsing their trees costs more than predicting with them."""
    return codec.decode(data)
