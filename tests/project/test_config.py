import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from drol.errors import ConfigError
from drol.method.settings import Ball, Settings
from drol.project.config import Config, load_config, parse_config
from flows.servers.deployments import describe, prefect_yaml
from tests.harness import CONFIG, ROOT, Project

PATH = ROOT / "drol.yaml"


def parse(**changes):
    return parse_config({**CONFIG, **changes}, PATH)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"sorces": []}, "unknown key 'sorces'. Did you mean 'sources'"),
        ({"model": {"corection": "none"}}, "Did you mean 'correction'"),
        ({"contract": {"uu": {}}}, "'uu' is no feature or outcome"),
        ({"contract": {"u": {"min": 2, "max": 1}}}, "contract.u: min 2 is above max 1"),
        ({"columns": {**CONFIG["columns"], "features": ["u", "Y"]}}, "outcome 'y' is also listed as a feature"),
        ({"columns": {**CONFIG["columns"], "site": "time"}}, "must be different columns"),
        ({"columns": {**CONFIG["columns"], "features": [f"f{n}" for n in range(1001)]}}, "at most 1000"),
        ({"columns": {**CONFIG["columns"], "time": None}}, "columns.time is needed.*`period: all`"),
        ({"targets": ["A"]}, "'A' appears twice"),
        ({"timezone": "Asia/Shangai"}, "Did you mean 'Asia/Shanghai'"),
        ({"model": {"prior": {"radius": -1}}}, "radius must be 0 or more"),
        ({"model": {"prior": {"center": {"x": 1}}}}, "'x', which is no source"),
        ({"model": {"learner": {"name": "os.system"}}}, "must be a scikit-learn regressor"),
        ({"model": {"learner": {"name": "Ridge", "alpha": "-1"}}}, "'alpha' parameter"),
    ],
)
def test_a_wrong_config_is_refused_with_its_cause(changes, message):
    with pytest.raises(ConfigError, match=message):
        parse(**changes)


values = st.recursive(
    st.none() | st.text(max_size=6) | st.sampled_from(["1", "-1", "nan", "auto", "u", "labels"]),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(["name", "u", "min", "center", "column"]), inner)
    ),
    max_leaves=6,
)
model_keys = st.sampled_from(sorted(Config.model_fields["model"].annotation.model_fields))


@given(
    st.dictionaries(st.sampled_from(sorted(set(Config.model_fields) - {"path"})), values, max_size=2),
    model_keys,
    values,
)
def test_any_content_is_either_a_config_or_a_config_error(changes, model_key, value):
    for attempt in (changes, {"model": {model_key: value}}):
        try:
            config = parse(**attempt)
        except ConfigError as error:
            assert str(error).startswith("drol.yaml: ")
        else:
            assert Config.model_validate_json(config.model_dump_json()).model_dump() == config.model_dump()


def test_model_settings_default_to_the_estimators():
    assert parse().settings == Settings()
    assert parse(model={"prior": {"center": "labels"}}).settings.prior == Ball("labels")
    assert parse(model={"learner": {"name": "Ridge", "alpha": "2.5"}}).settings.learner.alpha == 2.5


@pytest.mark.parametrize(
    ("extra", "message"),
    [
        ("name: again", "'name' appears twice"),
        ("# " + "x" * 1_000_000, "larger than the limit"),
        ("a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(30)), "expands to more"),
        ("alerts: {webhook: 'https://secret", r"line \d+: not valid YAML"),
    ],
    ids=["repeat", "size", "aliases", "syntax"],
)
def test_a_faulty_file_is_refused_without_quoting_it(tmp_path, extra, message):
    (tmp_path / "drol.yaml").write_text(yaml.safe_dump(CONFIG) + extra)
    with pytest.raises(ConfigError, match=message) as refusal:
        load_config(tmp_path)
    assert "https" not in str(refusal.value)


def test_names_stay_as_typed_and_tags_run_nothing(tmp_path):
    rest = yaml.safe_dump({name: value for name, value in CONFIG.items() if name != "sources"})
    (tmp_path / "drol.yaml").write_text(rest + "sources: [NO, 010, 1.50, !!python/name:os.getcwd x]")
    assert load_config(tmp_path).sources == ("NO", "010", "1.50", "x")


@pytest.mark.parametrize("period", ["season", "year", "all"])
def test_retraining_is_daily_on_the_configs_clock(period):
    retrain = describe(parse(period=period, timezone="Asia/Seoul"))[0]
    assert retrain["schedules"] == [{"cron": "0 3 * * *", "timezone": "Asia/Seoul"}]


def test_prefect_yaml_holds_the_same_deployments_as_drol_up():
    assert (ROOT / "prefect.yaml").read_text() == prefect_yaml(None)


def test_a_name_passes_through_prefect_yaml_unchanged(tmp_path):
    config = Project(tmp_path / "grid001", name="grid001").config
    first = yaml.safe_load(prefect_yaml(config))["deployments"][0]
    assert (first["name"], first["parameters"]["config"]) == ("grid001-retrain", str(config.path))
