"""The sources' labelled rows in the files that are being predicted."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from drol.io.tables.joining import join
from drol.io.tables.reader import Reader
from drol.io.tables.site_rows import SiteRows
from drol.method.readings import Series
from drol.method.robust import RobustModel
from drol.names import key
from drol.parallel import cores
from drol.project.config import Config
from drol.rows.schema import Schema


class GivenReadings:
    """They may stand anywhere in the input, so they are read in a pass of their own, once a model asks for them."""

    def __init__(self, readers: Sequence[Reader], config: Config) -> None:
        self._readers, self._config = [reader for reader in readers if reader.time], config
        self._sources: dict[str, list[SiteRows]] = {}
        self._series: dict[tuple[object, ...], dict[str, Series]] = {}

    @cached_property
    def exist(self) -> bool:
        return any(reader.has_outcome and any(map(self._config.is_source, reader.sites())) for reader in self._readers)

    def add_to(self, model: RobustModel, period: str) -> RobustModel:
        """With the readings of that period. Targets whose models share their sources share the work."""
        mixture, config = model.mixture, self._config
        if not (mixture.link and self.exist):
            return model
        network, identity = mixture.link.network, (period, mixture.link.network.sites, *mixture.models.values())
        if identity not in self._series:
            start, end = np.add(config.calendar.seconds(period), (-network.step, network.step))
            tables = {}
            for rows in self._rows(mixture.schema):
                seconds = np.asarray(rows.time).astype(np.int64)
                seconds = np.where((start <= seconds) & (seconds <= end) | (config.period == "all"), seconds, np.nan)
                outcome = rows.clean[config.columns.outcome].to_numpy()
                tables[rows.site] = network.encode(mixture.schema, rows.clean, outcome, seconds)
            self._series[identity] = dict(model.with_readings(tables, cores(config.model.n_jobs)).readings)
        return replace(model, readings=self._series[identity])

    def _rows(self, schema: Schema) -> list[SiteRows]:
        if repr(schema) not in self._sources:
            parts, names = dict[str, list[SiteRows]](), {key(site): site for site in self._config.sources}
            for reader in self._readers:
                with reader.file.blamed():
                    for piece in reader.pieces():
                        for part in reader.site_rows(piece, piece.placed(), names, schema):
                            parts.setdefault(part.site, []).append(part)
            self._sources[repr(schema)] = [join(own, schema, is_source=True) for own in parts.values()]
        return self._sources[repr(schema)]
