"""The short cuts for many rows and many sources give what the plain way does."""

import numpy as np
import pandas as pd
import pytest

from drol.method import stages
from drol.method.crossing import Crossing
from drol.method.settings import Settings
from drol.rows.schema import Schema
from tests.samples import FEATURES, fit, shocked, sources


def test_a_large_input_gets_what_its_rows_get_in_small_ones():
    past, now = shocked("abc", 400), shocked("abct", 20_000, start="2016-01-01")
    model = fit(past, past).with_readings(now[FEATURES], now.y, site=now.site, time=now.time)
    at = now[now.site == "t"].assign(
        u=lambda rows: rows.u.mask(rows.v > 1), w=lambda rows: rows.w.mask(rows.v < -2, 50)
    )
    for call in (model.predict, model.predict_interval):
        parts = [call(part[FEATURES], time=part.time) for part in (at[:9_000], at[9_000:])]
        assert call(at[FEATURES], time=at.time) == pytest.approx(np.concatenate(parts), abs=1e-12)


def test_past_twenty_sources_blends_stand_in_for_the_others_models_and_never_for_a_sources_own():
    rng, schema, settings = np.random.default_rng(0), Schema(tuple(FEATURES)), Settings()
    rows = sources({f"s{at:02}": rng.normal(size=3) for at in range(26)}, rows=100)
    tables = {site: schema.encode(own, own.y.to_numpy()).labelled() for site, own in rows.groupby("site")}
    models = [stages.fit_source(site, own, schema, settings) for site, own in tables.items()]
    crossing = Crossing(models, tables.__getitem__, settings)
    errors = []
    for own, (site, table) in enumerate(tables.items()):
        exact = np.column_stack([model.folds.predict_held_out(table) for model in models])
        errors.append(pd.DataFrame((crossing.at(site, table) - exact) / exact.std(axis=0)))
        assert not errors[-1][own].any()
    spread = pd.concat(errors).std()
    assert (spread > 1e-6).sum() == 6 and spread.max() < 0.3
