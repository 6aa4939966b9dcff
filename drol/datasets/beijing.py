"""Beijing Multi-Site Air Quality (Song Chen, UCI 501, doi:10.24432/C5RK5G, CC BY 4.0)."""

import io
import zipfile
from collections.abc import Iterator
from pathlib import Path
from urllib.request import urlopen

import pandas as pd

from drol.errors import DataError

URL = "https://archive.ics.uci.edu/static/public/501/beijing+multi+site+air+quality+data.zip"
CREDIT = "Data: Beijing Multi-Site Air Quality, Song Chen, UCI 501, doi:10.24432/C5RK5G, CC BY 4.0."
SOURCES = ["Aotizhongxin", "Dongsi", "Guanyuan", "Tiantan", "Wanliu"]
FEATURES = ["TEMP", "PRES", "DEWP", "RAIN", "WSPM", "wd"]
OUTCOME = "PM2.5"
TIMEZONE = "Asia/Shanghai"
COMPASS = "N NNE NE ENE E ESE SE SSE S SSW SW WSW W WNW NW NNW".split()  # noqa: SIM905

_PATTERN = "PRSA_Data_*.csv"
_PARTS = ["year", "month", "day", "hour"]


def load(origin: str = URL) -> pd.DataFrame:
    """Every station's hours, gaps included, from the publisher's archive (address or path) or a folder of its files."""
    try:
        frames = [pd.read_csv(file, usecols=["station", *_PARTS, OUTCOME, *FEATURES]) for file in _files(origin)]
    except (OSError, ValueError, zipfile.BadZipFile) as error:
        raise DataError(f"Could not read {origin}: {error}. Download the archive and pass it with --from.") from None
    if not frames:
        raise DataError(f"{origin} holds no {_PATTERN} file. Pass the archive, or the folder it unpacks to.")
    frame = pd.concat(frames, ignore_index=True)
    frame["timestamp"] = pd.to_datetime(frame[_PARTS])
    return frame[["station", "timestamp", OUTCOME, *FEATURES]]


def _files(origin: str) -> Iterator[Path | io.BytesIO]:
    if origin.startswith(("http://", "https://")):
        with urlopen(origin, timeout=60) as response:
            yield from _unpack(response.read())
    elif Path(origin).is_dir():
        yield from sorted(Path(origin).rglob(_PATTERN))
    else:
        yield from _unpack(Path(origin).read_bytes())


def _unpack(archive: bytes) -> Iterator[io.BytesIO]:
    with zipfile.ZipFile(io.BytesIO(archive)) as contents:
        for name in sorted(contents.namelist()):
            if name.endswith(".zip"):
                yield from _unpack(contents.read(name))
            elif Path(name).match(_PATTERN):
                yield io.BytesIO(contents.read(name))
