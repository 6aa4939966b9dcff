"""All the files of a config, read one period at a time."""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from datetime import datetime, timedelta
from functools import cached_property, lru_cache
from itertools import chain
from typing import Literal

import numpy as np
import pandas as pd
import pyarrow as pa

from drol import limits
from drol.errors import DataError, listing, suggest
from drol.fingerprint import METHOD_VERSION, fingerprint
from drol.io.tables.files import DataFile
from drol.io.tables.finding import find_files
from drol.io.tables.joining import join
from drol.io.tables.reader import Reader, late_labels
from drol.io.tables.site_rows import SiteRows
from drol.io.tables.survey import describe_strays, refuse_too_many_sites, survey
from drol.maths.folds import DAY
from drol.method.notes import Note
from drol.names import key
from drol.parallel import thread_pool
from drol.project.config import Config
from drol.project.extent import Extent, days_apart, first_stray_day
from drol.project.ledger import Span
from drol.rows.schema import ColumnAnchor, Schema

_NO_PART_IN_A_FIT = ("path", "data", "workspace", "store", "dask", "alerts", "schedule")


class Dataset:
    def __init__(self, config: Config, files: Sequence[DataFile], file_notes: Sequence[str] = ()) -> None:
        self.config, self.calendar, self._file_notes = config, config.calendar, file_notes
        config_json = config.model_dump_json()
        self.readers = [_reader(file, config_json) for file in files]
        self._stray_from = self._find_strays()
        self.surveys = {r: survey(r, self._stray_from) if self._has_strays(r) else survey(r) for r in self.readers}
        self.rows: Counter[tuple[int, str]] = Counter()
        self.sites = {key(site): site for site in (*config.sources, *(config.targets or ()))}
        self._late_labels = set(late_labels(self.readers))
        counted = [found for reader, found in self.surveys.items() if reader not in self._late_labels]
        for (period, site), count in sorted(item for found in counted for item in found.rows.items()):
            self.rows[period, key(site)] += count
            self.sites.setdefault(key(site), site)
        refuse_too_many_sites(len(self.sites), config)
        self.periods = sorted({period for period, _ in self.rows})
        if len(self.periods) > limits.MAX_PERIODS:
            raise DataError(
                f"The data span {len(self.periods):,} periods; the limit is {limits.MAX_PERIODS:,}. "
                "Check the time column, or choose a longer period."
            )

    @classmethod
    def of(cls, config: Config, onboarded: Sequence[DataFile] = ()) -> "Dataset":
        """The config's data, and any copies of onboarded files."""
        return cls.at(config, config.data, onboarded)

    @classmethod
    def at(cls, config: Config, locations: Sequence[str], onboarded: Sequence[DataFile] = ()) -> "Dataset":
        found = find_files([config.locate(location) for location in locations], config)
        return cls(config, [*found.files, *onboarded], found.notes)

    @property
    def files(self) -> list[DataFile]:
        return [reader.file for reader in self.readers]

    @property
    def present(self) -> list[str]:
        return [self.sites[site] for site in sorted({site for _, site in self.rows})]

    @cached_property
    def extent(self) -> Extent:
        surveys, labelled = self.surveys.values(), dict[int, Span]()
        for period, span in chain.from_iterable(found.labelled.items() for found in surveys):
            labelled[period] = labelled[period] | span if period in labelled else span
        end = max(span.last for found in surveys for span in found.sites.values())
        step = days_apart(np.unique(np.concatenate([found.labelled_days for found in surveys])))
        return Extent(self.calendar, tuple(self.periods), end, labelled, timedelta(days=step))

    @property
    def start(self) -> datetime:
        return min(span.first for found in self.surveys.values() for span in found.sites.values())

    @cached_property
    def step(self) -> int:
        """The seconds between the days that have rows, or between the rows of a site that has several a day."""
        days = np.unique(np.concatenate([found.days.index for found in self.surveys.values()]))
        if (gap := days_apart(days)) > 1 or not self.spans:
            return gap * DAY
        steps = [(span.last - span.first).total_seconds() / max(1, span.rows - 1) for span in self.spans.values()]
        return min(DAY, int(np.median(steps)))

    @cached_property
    def spans(self) -> dict[str, Span]:
        """Each site's rows, by the key of its name."""
        spans: dict[str, Span] = {}
        for reader, found in self.surveys.items():
            for site, span in found.sites.items() if reader not in self._late_labels else ():
                spans[site] = spans[site] | span if site in spans else span
        return spans

    def inputs(self, period: int, sites: Iterable[str], schema: Schema) -> str:
        """A fingerprint of all that reading and checking those sites' rows of the period depends on."""
        holding = [reader for reader, found in self.surveys.items() if period in found.groups]
        files = [(r.file.name, r.file.content, [self._predates(r, name) for name in sorted(r.lacks)]) for r in holding]
        config = self.config.model_dump(mode="json", exclude=set(_NO_PART_IN_A_FIT))
        reading = bool(self._late_labels), self._stray_from, self.schema, schema
        return fingerprint(METHOD_VERSION, config, files, sorted(sites), reading)

    def has_rows(self, site: str, periods: Collection[int]) -> bool:
        return any(self.rows[period, key(site)] for period in periods)

    def require_rows_of(self, sites: Iterable[str]) -> None:
        present = set(map(key, self.present))
        for site in sites:
            if key(site) not in present:
                column = listing(map(repr, self.config.columns.site_columns))
                said = [f"Site {site!r} has no rows in column {column}.", suggest(site, self.present)]
                raise DataError(" ".join([*said, *self._file_notes]))

    @cached_property
    def schema(self) -> Schema:
        found = {name for reader in self.readers for name in reader.categorical}
        return schema_of(self.config, [name for name in found if self._mostly_text(name)])

    def features_in(self, periods: Collection[int]) -> set[str]:
        """The features that some source had in those periods. Adding a feature thus refits no period before it."""
        features = set(self.config.columns.features)
        readers = [reader for reader, found in self.surveys.items() if not found.labelled.keys().isdisjoint(periods)]
        if any(reader.only_labels for reader in readers):
            readers = self._holding(periods)
        found = {name for reader in readers for name in features - reader.lacks}
        if found and isinstance(self.schema.anchor, ColumnAnchor):
            found.add(self.schema.anchor.column)
        return found

    def late_features(self, periods: Collection[int]) -> tuple[str, ...]:
        """The features that some file of those periods lacks."""
        return tuple(sorted({name for reader in self._holding(periods) for name in reader.lacks}))

    @property
    def notes(self) -> list[Note]:
        """On the files and rows that are not read."""
        counts = [(reader.file.name, found.unplaced) for reader, found in self.surveys.items()]
        unplaced = [f"{name}: {count} rows with no site or time were dropped." for name, count in counts if count]
        return [*(Note("rows", text) for text in (*self._file_notes, *unplaced)), *self.stray_notes]

    @cached_property
    def stray_notes(self) -> list[Note]:
        """Names the rows that are left out because their dates lie far beyond the rest."""
        if self._stray_from is None:
            return []
        late = filter(self._has_strays, self.readers)
        return [Note("rows", describe_strays(reader, self._stray_from, self.extent.end)) for reader in late]

    def read(
        self,
        periods: Collection[int],
        sites: Collection[str],
        schema: Schema | None = None,
        *,
        needs: Literal["labels", "features", "nothing"] = "labels",
    ) -> list[SiteRows]:
        """The rows of `sites` in `periods`. Only the files, row groups and columns that hold them are read.

        A file is refused if it lacks what the caller `needs`: a source's labels and all features, or those alone.
        """
        wanted, schema = set(map(key, sites)), schema or self.schema

        def read_file(reader: Reader) -> list[SiteRows]:
            here = (
                {key(site) for period, site in self.surveys[reader].rows if period in periods}
                & wanted
                & set(self.sites)
            )
            if not here:
                return []
            with reader.file.blamed():
                if reader not in self._late_labels and needs != "nothing":
                    reader.require(name for name in schema.features if not self._predates(reader, name))
                    if needs == "labels":
                        self._require_labels(reader, here)
                return self._read_file(reader, periods, here, schema)

        def join_site(site: str) -> SiteRows:
            joined = join(parts.pop(site), schema, is_source=self.config.is_source(site))
            pa.default_memory_pool().release_unused()  # or Arrow keeps the freed pieces beside their joined copy
            return joined

        parts: dict[str, list[SiteRows]] = {}
        with thread_pool(self.config.model.n_jobs) as pool:
            for part in chain.from_iterable(pool.map(read_file, self.readers)):
                parts.setdefault(key(part.site), []).append(part)
            return list(pool.map(join_site, sorted(parts)))

    def _holding(self, periods: Collection[int]) -> list[Reader]:
        """The files that have features in those periods."""
        surveys = self.surveys.items()
        return [r for r, found in surveys if not r.only_labels and not found.groups.keys().isdisjoint(periods)]

    def _predates(self, reader: Reader, feature: str) -> bool:
        """Whether the file lacks a feature because it is older, and has not just lost the column."""
        if feature not in reader.lacks:
            return False
        having = [found.sites for other, found in self.surveys.items() if feature not in other.lacks and found.sites]
        if not having:
            return False
        if reader.file.onboarded or not self.config.columns.time:
            return True
        anywhere = min(span.first for sites in having for span in sites.values())
        return all(
            span.first < min((sites[site].first for sites in having if site in sites), default=anywhere)
            for site, span in self.surveys[reader].sites.items()
        )

    def _require_labels(self, reader: Reader, sites: set[str]) -> None:
        sources = [site for site in self.config.sources if key(site) in sites]
        outcome = None if self._late_labels else self.config.columns.outcome
        for needed in (outcome, self.config.columns.group):
            if sources and needed and needed not in reader.headers:
                raise DataError(
                    f"column {needed!r} is missing, and the file has rows of the source {sources[0]!r}. "
                    + suggest(needed, reader.file.schema.names)
                )

    def _read_file(self, reader: Reader, periods: Collection[int], sites: set[str], schema: Schema) -> list[SiteRows]:
        groups = {group for period in periods for group in self.surveys[reader].groups.get(period, ())}
        names, parts = {site: self.sites[site] for site in sorted(sites)}, list[SiteRows]()
        for piece in reader.pieces(groups):
            wanted = piece.placed(self._stray_from) & np.isin(self.calendar.of(piece.time), list(periods))
            parts += reader.site_rows(piece, wanted, names, schema)
        return parts

    def _mostly_text(self, feature: str) -> bool:
        """One file full of "broken" must not turn a feature that is numbers elsewhere into categories."""
        having = [reader for reader in self.readers if feature not in reader.lacks]
        text = sum(feature in reader.categorical for reader in having)
        empty = sum(feature in r.text_columns and r.text_columns[feature].isna().all() for r in having)
        return 2 * text > len(having) - empty

    def _find_strays(self) -> datetime | None:
        by_day = pd.concat([survey(reader).days for reader in self.readers]).groupby(level=0).sum()
        today = np.datetime64(self.config.local_time(), "D").astype(np.int64)
        day = first_stray_day(by_day.index.to_numpy(), by_day.to_numpy(), int(today))
        return None if day is None else np.datetime64(day, "D").astype("datetime64[s]").item()

    def _has_strays(self, reader: Reader) -> bool:
        start = self._stray_from
        return start is not None and any(span.last >= start for span in survey(reader).sites.values())


def schema_of(config: Config, text_features: Collection[str] = ()) -> Schema:
    """The schema that the config declares, with `text_features` as further categories."""
    features, declared = config.columns.features, set(map(key, (*config.columns.categorical, *text_features)))
    return Schema(
        features=features,
        categorical=tuple(name for name in features if key(name) in declared or config.rule(name).values is not None),
        missing_values={name: values for name in config.measured if (values := config.rule(name).missing_values)},
        codes={name: codes for name in config.measured if (codes := config.rule(name).codes)},
        real_values={name: real for name in features if (real := config.rule(name).real_values)},
        transform=config.outcome_transform,
        anchor=config.settings.anchor_model,
    )


@lru_cache(maxsize=50_000)
def _reader(file: DataFile, config_json: str) -> Reader:
    """Each file is scanned once per process, however many periods are read from it."""
    return Reader(file, _config(config_json))


_config = lru_cache(maxsize=4)(Config.model_validate_json)
