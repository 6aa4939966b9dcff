"""Writes ready-to-run projects: seasonal Parquet and a `drol.yaml`."""

from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import pandas as pd
import yaml

from drol.datasets import beijing, hospitals, stations
from drol.errors import ConfigError
from drol.io.paths import replacing, write_text
from drol.project.periods import Calendar

_DEMO_SEASONS = 5


def write_demo(folder: Path) -> Path:
    """Five seasons of simulated stations, up to today."""
    calendar, now = Calendar(), datetime.now(UTC).replace(tzinfo=None, hour=0, minute=0, second=0, microsecond=0)
    config = {
        "name": "demo",
        "data": "data/",
        "columns": {"site": "station", "time": "time", "outcome": stations.OUTCOME, "features": stations.FEATURES},
        "sources": list(stations.SOURCES),
        "outcome_transform": "log1p",
        "contract": {
            "temperature": {"min": -40, "max": 55},
            "humidity": {"min": 0, "max": 100},
            "wind_speed": {"min": 0, "max_missing": 0.2},
        },
    }
    heading = "Simulated stations, written by `drol demo`."
    if not _is_ours(folder, heading):
        _write(
            folder,
            stations.simulate_stations(calendar.start(calendar.containing(now) - _DEMO_SEASONS), now),
            config,
            heading,
        )
    return folder / "drol.yaml"


def write_beijing(folder: Path, origin: str | None) -> Path:
    config = {
        "name": "beijing-pm25",
        "data": "data/",
        "columns": {"site": "station", "time": "timestamp", "outcome": beijing.OUTCOME, "features": beijing.FEATURES},
        "sources": beijing.SOURCES,
        "period": "season",
        "timezone": beijing.TIMEZONE,
        "outcome_transform": "log1p",
        "contract": {
            "PM2.5": {"min": 0, "max": 1500, "max_missing": 0.5},
            "TEMP": {"min": -45, "max": 50},
            "PRES": {"min": 900, "max": 1100},
            "DEWP": {"min": -60, "max": 40},
            "RAIN": {"min": 0, "max": 300},
            "WSPM": {"min": 0, "max": 60},
            "wd": {"values": beijing.COMPASS},
        },
    }
    if not _is_ours(folder, beijing.CREDIT):
        _write(folder, beijing.load(origin or beijing.URL), config, beijing.CREDIT)
    return folder / "drol.yaml"


def write_hospitals(folder: Path) -> list[Path]:
    """One folder per party, each with its own rows and the same config."""
    config = {
        "name": "readmission",
        "data": "data/",
        "columns": {
            "site": "hospital",
            "time": "admitted",
            "outcome": hospitals.OUTCOME,
            "features": hospitals.FEATURES,
            "categorical": ["ward"],
            "group": "patient",
        },
        "sources": list(hospitals.SOURCES),
        "period": "all",
        "contract": {"age": {"min": 0, "max": 120}, hospitals.OUTCOME: {"min": 0, "max": 1}},
        "model": {"min_leaf_rows": 20},
    }
    heading, paths = "Simulated patients, written by `drol example hospitals`.", []
    for site, rows in hospitals.simulate_hospitals().items():
        paths.append(folder / site / "drol.yaml")
        if not _is_ours(folder / site, heading):
            _write(folder / site, rows, config, heading)
    return paths


def _is_ours(folder: Path, heading: str) -> bool:
    """Whether the folder already holds this example, which is then left as it is. Anything else is refused."""
    config = folder / "drol.yaml"
    if config.is_file() and config.read_text(encoding="utf-8").startswith(f"# {heading}"):
        return True
    if folder.is_file() or config.exists() or any(folder.glob("data/*")):
        raise ConfigError(f"{folder} already holds a drol.yaml or data of its own. Name another folder.")
    return False


def _write(folder: Path, rows: pd.DataFrame, config: dict[str, Any], heading: str) -> None:
    calendar = Calendar(config.get("period", "season"))
    for period, season in rows.groupby(calendar.of(rows[config["columns"]["time"]].to_numpy())):
        with replacing(folder / "data" / f"{calendar.name(period)}.parquet") as scratch:
            season.to_parquet(scratch, index=False)
    write_text(
        folder / "drol.yaml", f"# {heading}\n" + yaml.safe_dump(config, sort_keys=False, default_flow_style=None)
    )
