import hashlib
import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from sklearn.ensemble import HistGradientBoostingRegressor, RandomForestRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

from drol.errors import ConfigError, RecordError
from drol.io import codec
from drol.method.overlap import Overlap
from tests.samples import AGREEING, fit, sources, target

leaves = (
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats()
    | st.text()
    | st.builds(Overlap, st.text(), st.text(), st.floats(), st.floats())
    | arrays(st.sampled_from(["float64", "int64", "bool"]), array_shapes(min_side=0, max_side=12))
)
records = st.recursive(
    leaves,
    lambda inner: st.tuples(inner, inner) | st.dictionaries(st.text() | st.just("type"), inner, max_size=3),
    max_leaves=6,
)


def as_bytes(record, text=False):
    return b"".join(codec.encode(record, text=text))


def signed(opening, body):
    return opening + b" " + hashlib.sha256(opening + body).hexdigest().encode() + b"\n" + body


@given(records, st.booleans())
def test_a_record_reads_back_as_written(record, text):
    with np.printoptions(threshold=10**6, floatmode="unique"):
        assert repr(codec.decode(as_bytes(record, text))) == repr(record)


@given(records, st.booleans(), st.data())
def test_any_changed_or_missing_byte_is_found(record, text, data):
    whole = as_bytes(record, text)
    position, flip = data.draw(st.integers(0, len(whole) - 1)), data.draw(st.integers(1, 255))
    for damaged in (whole[:position] + bytes([whole[position] ^ flip]) + whole[position + 1 :], whole[:position]):
        with pytest.raises(RecordError, match="checksum"):
            codec.decode(damaged)


def test_a_record_can_name_no_other_class():
    with pytest.raises(RecordError, match="malformed"):
        codec.decode(signed(b"drol-record 1 text", json.dumps({"type": "Popen", "args": "true"}).encode()))


def test_a_newer_format_is_not_taken_for_damage():
    with pytest.raises(ConfigError, match="Upgrade drol"):
        codec.decode(signed(b"drol-record %d text" % (codec.FORMAT + 1), b"{}"))


@pytest.mark.parametrize("learner", [None, RandomForestRegressor(3), HistGradientBoostingRegressor(max_iter=3)])
def test_a_stored_model_predicts_the_same(learner):
    model = fit(sources(AGREEING), learner=learner)._model
    assert model.shared
    stored = type(model)(*codec.decode(as_bytes([model.mixture, model.sources, model.shared])))
    rows = model.mixture.schema.encode(target())
    assert (stored.predict(rows) == model.predict(rows)).all()


def test_a_learner_that_would_run_code_is_not_stored():
    with pytest.raises(ConfigError, match="cannot be stored safely"):
        as_bytes(make_pipeline(FunctionTransformer(json.dumps)))
