"""All the files of a config, read one period at a time."""

from collections import Counter
from collections.abc import Collection, Sequence
from datetime import datetime, timedelta
from functools import cached_property, lru_cache
from itertools import chain

import numpy as np
import pandas as pd
import pyarrow as pa

from drol import limits
from drol.errors import DataError, suggest
from drol.io.store import Store
from drol.io.tables.files import DataFile, find_files
from drol.io.tables.reader import Reader, refuse_too_many_sites
from drol.io.tables.site_rows import SiteRows, join
from drol.names import key
from drol.parallel import thread_pool
from drol.project.config import Config
from drol.rows.schema import Schema

_NEARLY_OVER = 0.05  # share of a period that may lack rows at its end


class Dataset:
    def __init__(self, config: Config, files: Sequence[DataFile] | None = None) -> None:
        """The config's data and the onboarded sites' files, or just `files`."""
        self.config, self.calendar = config, config.calendar
        onboarded: list[DataFile] = []
        if files is None:
            locations = [config.locate(location) for location in config.data]
            files = find_files(locations, config.formats.encoding, skip=str(config.workspace_path))
            onboarded = Store.of(config).onboarded_files()
        settings = config.model_dump_json()
        self.readers = [_reader(file, settings) for file in [*files, *onboarded]]
        self.onboarded = {key(site) for reader in self.readers[len(files) :] for _, site in reader.extent.rows}
        self.rows: Counter[tuple[int, str]] = Counter()
        self.sites = {key(site): site for site in (*config.sources, *(config.targets or ()))}
        for (period, site), count in sorted(item for reader in self.readers for item in reader.extent.rows.items()):
            self.rows[period, key(site)] += count
            self.sites.setdefault(key(site), site)
        refuse_too_many_sites(len(self.sites), config)
        self.periods = sorted({period for period, _ in self.rows})
        if len(self.periods) > limits.MAX_PERIODS:
            raise DataError(
                f"The data span {len(self.periods):,} periods; the limit is {limits.MAX_PERIODS:,}. "
                "Check the time column, or choose a longer period."
            )

    @property
    def present(self) -> list[str]:
        return [self.sites[site] for site in sorted({site for _, site in self.rows})]

    @cached_property
    def targets(self) -> list[str]:
        if self.config.targets is None:
            return [site for site in self.present if not self.config.is_source(site)]
        wanted = {*map(key, self.config.targets), *self.onboarded} - set(map(key, self.config.sources))
        return [self.sites[site] for site in sorted(wanted)]

    def has_rows(self, site: str, periods: Collection[int]) -> bool:
        return any(self.rows[period, key(site)] for period in periods)

    def require_sites(self) -> None:
        """Catch a misspelled site or a wrong column before any work is done."""
        present = set(map(key, self.present))
        for site in (*self.config.sources, *(self.config.targets or ())):
            if key(site) not in present:
                raise DataError(
                    f"Site {site!r} has no rows in column {self.config.columns.site!r}. {suggest(site, self.present)}"
                )
        if not self.targets:
            raise DataError(
                "Every site in the data is a source, so there is no target. Add a site, or list fewer sources."
            )

    @cached_property
    def schema(self) -> Schema:
        found = {name for reader in self.readers for name in reader.categorical}
        return schema_of(self.config, [name for name in found if self._mostly_text(name)])

    def last_time(self, period: int | None = None) -> datetime:
        period = self.periods[-1] if period is None else period
        times = [reader.extent.last_time[period] for reader in self.readers if period in reader.extent.last_time]
        return pd.Timestamp(max(times)).to_pydatetime()

    def is_finished(self, period: int) -> bool:
        """Whether the period is over, and the data reach its end or beyond."""
        if self.config.period == "all":
            return True
        start, end = self.calendar.start(period), self.calendar.start(period + 1)
        if end > self.config.local_time():
            return False
        return self.last_time() >= end - max(self._spacing, _NEARLY_OVER * (end - start))

    def share_elapsed(self, period: int) -> float:
        start = self.calendar.start(period)
        return (self.last_time(period) - start) / (self.calendar.start(period + 1) - start)

    def finished_periods(self) -> list[int]:
        finished = [period for period in self.periods if self.is_finished(period)]
        if not finished:
            name = self.calendar.name(self.periods[0])
            raise DataError(
                f"No period in the data is finished. To fit one anyway, name it: `drol run --period {name}`."
            )
        return finished

    def period_named(self, name: str) -> int:
        period = self.calendar.parse(name)
        if period not in self.periods:
            first, last = (self.calendar.name(edge) for edge in (self.periods[0], self.periods[-1]))
            raise DataError(f"The data have no rows in {name}; they run from {first} to {last}.")
        return period

    def unplaced_notes(self) -> list[str]:
        counts = [(reader.file.name, reader.extent.unplaced) for reader in self.readers]
        return [f"{name}: {count} rows with no site or time were dropped." for name, count in counts if count]

    def read(
        self,
        periods: Collection[int],
        sites: Collection[str],
        schema: Schema | None = None,
        *,
        require_labels: bool = True,
    ) -> list[SiteRows]:
        """The rows of `sites` in `periods`. Only the files, row groups and columns that hold them are read."""
        wanted, schema = set(map(key, sites)), schema or self.schema

        def read_file(reader: Reader) -> list[SiteRows]:
            here = {key(site) for period, site in reader.extent.rows if period in periods} & wanted
            with reader.file.blamed():
                if require_labels:
                    self._require_labels(reader, here)
                return self._read_file(reader, periods, here, schema) if here else []

        def join_site(site: str) -> SiteRows:
            joined = join(parts.pop(site), schema)
            pa.default_memory_pool().release_unused()  # or Arrow keeps the freed pieces beside their joined copy
            return joined

        parts: dict[str, list[SiteRows]] = {}
        with thread_pool(self.config.model.n_jobs) as pool:
            for part in chain.from_iterable(pool.map(read_file, self.readers)):
                parts.setdefault(key(part.site), []).append(part)
            return list(pool.map(join_site, sorted(parts)))

    def _require_labels(self, reader: Reader, sites: set[str]) -> None:
        sources = [site for site in self.config.sources if key(site) in sites]
        for needed in (self.config.columns.outcome, self.config.columns.group):
            if sources and needed and needed not in reader.headers:
                raise DataError(f"column {needed!r} is missing, and the file has rows of the source {sources[0]!r}.")

    def _read_file(self, reader: Reader, periods: Collection[int], sites: set[str], schema: Schema) -> list[SiteRows]:
        group_header, parts = reader.headers.get(self.config.columns.group or ""), []
        groups = {group for period in periods for group in reader.extent.groups.get(period, ())}
        for piece in reader.pieces(groups):
            site_keys = sorted(sites)
            position = {site: index for index, site in enumerate(site_keys)}
            owner = np.array([*(position.get(key(site), -1) for site in piece.sites), -1])[piece.site_codes]
            rows = np.flatnonzero(piece.placed & (owner >= 0))
            rows = rows[np.isin(self.calendar.of(piece.time[rows]), list(periods))]
            if not len(rows):
                continue
            frame = piece.frame(rows)
            clean = reader.clean(frame, schema, with_outcome=True)
            for index, own in pd.Series(rows).groupby(owner[rows]).indices.items():
                site = self.sites[site_keys[index]]
                group = frame[group_header].take(own) if group_header and self.config.is_source(site) else None
                own_rows = clean if len(own) == len(clean) else clean.take(own)
                parts.append(SiteRows(site, own_rows, piece.time[rows[own]], group, (reader.file,)))
        return parts

    def _mostly_text(self, feature: str) -> bool:
        """One file full of "broken" must not turn a feature that is numbers elsewhere into categories."""
        text = sum(feature in reader.categorical for reader in self.readers)
        empty = sum(feature in r.text_columns and r.text_columns[feature].isna().all() for r in self.readers)
        return 2 * text > len(self.readers) - empty

    @cached_property
    def _spacing(self) -> timedelta:
        days = np.unique(np.concatenate([reader.extent.days for reader in self.readers])).astype(np.int64)
        return timedelta(days=float(np.quantile(np.diff(days), 0.75)) if len(days) > 1 else 1)


def schema_of(config: Config, text_features: Collection[str] = ()) -> Schema:
    """The schema that the config declares, with `text_features` as further categories."""
    features, declared = config.columns.features, set(map(key, (*config.columns.categorical, *text_features)))
    return Schema(
        features=features,
        categorical=tuple(name for name in features if key(name) in declared or config.rule(name).values is not None),
        missing_values={name: values for name in config.measured if (values := config.rule(name).missing_values)},
        transform=config.outcome_transform,
        anchor=config.settings.anchor_model,
    )


@lru_cache(maxsize=50_000)
def _reader(file: DataFile, config_json: str) -> Reader:
    """Each file is scanned once per process, however many periods are read from it."""
    return Reader(file, _config(config_json))


_config = lru_cache(maxsize=4)(Config.model_validate_json)
