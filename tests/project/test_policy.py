"""What serves and what is fitted, case by case. The world starts with spring 2015 to spring 2016, backfilled."""

from datetime import datetime

import numpy as np
import pytest

from drol.checks.contest import Contest, Errors
from drol.errors import DataError
from drol.project import lifecycle, promotion
from drol.project.config import Config, Model
from drol.project.extent import first_stray_day
from drol.project.periods import Calendar
from drol.project.plan import Backfill, Retrain, Run, training_periods, unfitted
from tests.harness import CONFIG
from tests.world import World

COLUMNS = CONFIG["columns"]


@pytest.fixture
def world():
    return backfilled()


def backfilled(**options):
    world = World(**options)
    world.run(Backfill())
    return world


def names(world, periods):
    return [world.config.calendar.name(period) for period in periods]


def mixtures(world):
    return {alias: version.mixture for alias, version in world.serving().aliases.items()}


def alerts(world):
    return [finding.check for finding in promotion.findings(world.serving()) if finding.status == "alert"]


def test_a_row_gets_its_periods_own_model_then_the_one_prepared_for_it_then_the_champion(world):
    world.now = datetime(2016, 9, 1, 3)
    world.run(Retrain())  # no row of summer has come
    served = [world.label_at(time) for time in ("2016-04-01", "2016-07-01", "2016-10-01", "2017-01-01", None)]
    assert served == ["2016-spring", "2016-summer-forward", *["2016-autumn-forward"] * 3]
    champion = world.serving().champion
    assert world.serving().warnings(champion, datetime(2017, 10, 1)) == []
    assert world.serving().warnings(champion, datetime(2017, 1, 1)) == []  # it has learned from a winter
    assert "over a year later" in world.serving().warnings(champion, datetime(2018, 1, 1))[0]
    spring = world.serving().by_label["2016-spring"]
    assert "another time of year" in world.serving().warnings(spring, datetime(2017, 1, 1))[0]


def test_doubtful_overlap_serves_warns_and_alerts():
    world = World()
    world.doubts["t"] = "overlap is poor"
    world.run(Backfill())
    assert world.label_at() == "2016-summer-forward" and alerts(world) == ["overlap"]
    assert world.serving().warnings(world.serving().champion, None) == ["overlap is poor"]


@pytest.mark.parametrize(
    ("result", "promoted"),
    [
        (Contest((0.5, 0.5), Errors(1.2, 1.0, 30)), True),
        (Contest((0.5, 0.5), Errors(1.3, 1.0, 30)), False),
        (Contest((0.5, 0.5), Errors(3.0, 1.0, 1.5)), True),
        (Contest((0.0, 0.5), Errors(0.7, 1.0, -30)), False),
        (Contest((0.0, 0.1), Errors(1.0, 1.0, 0)), True),
        (Contest((0.5, 0.5)), True),
        (None, True),
    ],
)
def test_only_a_refit_that_is_shown_to_be_broken_is_held_back(result, promoted):
    world = backfilled(period="all")
    first = world.serving().champion
    world.change("2015-04")
    world._compare = lambda *_: result
    world.run(Run())
    assert (world.serving().model_at(datetime(2015, 4, 1)) != first) == promoted
    assert alerts(world) == ([] if promoted else ["promotion"])


def test_a_held_candidate_is_judged_again_and_can_be_promoted_by_hand(world):
    world.change("2015-10", broken=True)
    world.deliver("2016-06", "2016-08")
    world.run(Backfill())
    assert world.label_at("2016-10-01") == "2016-summer-forward" and alerts(world) == ["promotion"]
    world.by_hand(promotion.promote)
    world.run(Backfill())
    assert world.label_at() == "2016-autumn-forward" and alerts(world) == []
    world._compare = lambda *_: None
    world.run(Backfill())
    assert world.label_at(site="s") == "2016-autumn-forward"


def test_with_one_period_a_rollback_moves_every_row_and_outlasts_reruns():
    world = backfilled(period="all")
    first = world.serving().champion
    world.change("2015-04")
    world.run(Run())
    world.by_hand(promotion.roll_back)
    world.run(Retrain())
    assert world.serving().model_at(datetime(2015, 4, 1)) == world.serving().aliases["all"] == first
    with pytest.raises(DataError, match="no earlier version"):
        world.by_hand(promotion.roll_back)


CONFLICTS = {
    "columns.site": {"columns": {**COLUMNS, "site": "station"}},
    "columns.time": {"columns": {**COLUMNS, "time": "date"}},
    "columns.outcome": {"columns": {**COLUMNS, "outcome": "z"}},
    "columns.features": {"columns": {**COLUMNS, "features": ["u", "v"]}},
    "period": {"period": "quarter"},
    "hemisphere": {"hemisphere": "south"},
    "timezone": {"timezone": "Asia/Seoul"},
    "contract.u.missing_values": {"contract": {"u": {"missing_values": ["-999"]}}},
    "contract.y.missing_values": {"contract": {"y": {"missing_values": ["-999"]}}},
    "formats.decimal": {"formats": {"decimal": ","}},
}
REFITS = {
    "columns.features": {"columns": {**COLUMNS, "features": ["u", "v", "w", "x"]}},
    "columns.categorical": {"columns": {**COLUMNS, "categorical": ["u"]}},
    "columns.group": {"columns": {**COLUMNS, "group": "patient"}},
    "sources": {"sources": ["a", "b"]},
    "outcome_transform": {"outcome_transform": "log1p"},
    **{
        f"model.{name}": {"model": {name: value}}
        for name, value in {
            "learner": {"name": "Ridge"},
            "density_ratio": "none",
            "correction": "full",
            "loss": "regret",
            "prior": {"radius": 0},
            "anchor": "zero",
            "n_folds": 5,
            "block_hours": 6,
            "min_leaf_rows": 9,
            "same_days": False,
            "random_state": 1,
            "max_fit_labels": 9,
            "use_target_labels": True,
            "pooling": "none",
            "calendar": False,
        }.items()
    },
}
HARMLESS = [
    {"data": "elsewhere"},
    {"targets": ["t"]},
    {"columns": {**COLUMNS, "outcome": "Y", "features": ["w", "V", "u"]}},
    {"contract": {"u": {"max": 9}}},
    {"formats": {"decimal": ".", "date_order": "day_first"}},  # as `predict` asks for an ambiguous file
    {"model": {"n_jobs": 1, "correction": "auto"}},
    {"alerts": {"retrain": True}, "schedule": {"retrain": "0 4 * * *"}, "monitor_days": 7, "dask": "tcp://127.0.0.1:1"},
]


def test_these_tests_try_every_config_key():
    changes = [*CONFLICTS.values(), *REFITS.values(), *HARMLESS]
    another_store = {"path", "name", "workspace", "store"}
    assert {name for change in changes for name in change} == set(Config.model_fields) - another_store
    assert {name for change in changes for name in change.get("model", ())} == set(Model.model_fields)


@pytest.mark.parametrize("name", CONFLICTS)
def test_a_model_is_not_served_under_a_config_that_would_make_it_wrong(name):
    world = backfilled(formats={"decimal": "."})
    content, before = dict(world.content), world.serving().aliases
    world.configure(**CONFLICTS[name])
    assert world.label_at("2015-07-01") is None
    assert f"`{name}` changed" in world.serving().why_none and "`drol backfill`" in world.serving().why_none
    world.run(Run())
    assert not any(version.fit.terms.conflicts(world.config.terms) for version in world.serving().aliases.values())
    for _ in range(5):
        try:
            world.by_hand(promotion.roll_back)
        except DataError as error:
            assert f"`{name}` changed" in str(error)
        assert world.serving().champion.fit.terms == world.config.terms
    world.content = content
    world.configure()
    if name != "columns.features":  # a model without a feature agrees with a config that has it
        assert world.serving().aliases == before


@pytest.mark.parametrize("name", REFITS)
def test_a_change_of_method_is_named_while_the_model_keeps_serving(world, name):
    world.configure(**REFITS[name])
    assert world.serving().champion.fit.terms.changes(world.config.terms) == [name]


@pytest.mark.parametrize("change", HARMLESS)
def test_other_changes_touch_no_model(change):
    world = backfilled(formats={"decimal": "."})
    world.configure(**change)
    assert world.serving().champion.fit.terms.changes(world.config.terms) == []


@pytest.mark.parametrize("wrong", [("2019-03", "2019-05"), ("2017-03", "2017-05"), ("2016-09", "2016-11")])
@pytest.mark.parametrize("request_", [Backfill(), Run(), Run("2015-spring")])
def test_the_champion_follows_the_data_when_a_misdated_file_goes(world, wrong, request_):
    before = mixtures(world)
    world.deliver(*wrong)
    world.run(Backfill())
    assert world.label_at() != "2016-summer-forward"
    world.remove(*wrong)
    world.run(request_)
    assert {alias: mixture for alias, mixture in mixtures(world).items() if alias != "2015-summer-forward"} == before


@pytest.mark.parametrize("last", ["2015-03", "2015-06", "2015-12", "2016-02"])
def test_archiving_old_files_changes_nothing(world, last):
    before = world.history
    world.remove("2015-03", last)
    for request in (Backfill(), Retrain(), Run()):
        world.run(request)
    assert world.history == before


def test_an_archived_period_is_refitted_from_the_store_when_the_config_changes(world):
    world.remove("2015-03", "2015-06")
    world.configure(contract={"u": {"missing_values": ["-999"]}})
    todo = world.run(Backfill())
    assert (
        names(world, todo.from_store) == ["2015-spring", "2015-summer"]
        and world.label_at("2015-04-01") == "2015-spring"
    )
    assert world.run(Backfill()).from_store == ()


def test_a_period_taken_from_the_middle_is_withdrawn_with_what_learned_from_it(world):
    world.remove("2015-06", "2015-08")
    world.run(Backfill())
    assert "2015-summer" not in world.serving().aliases
    assert world.serving().champion.fit.trained_on == ("2015-spring", "2015-autumn", "2015-winter", "2016-spring")


def test_a_period_is_finished_by_the_sources_and_the_daily_run_takes_late_rows(world):
    world.deliver("2016-06", "2016-06")
    world.deliver("2016-07", "2016-08", labelled=False)
    todo = world.run(Backfill())
    assert names(world, todo.own)[-1] == "2016-spring" and names(world, todo.forward) == ["2016-summer", "2016-autumn"]
    world.run(Retrain())
    assert [world.label_at(day) for day in ("2016-06-09", "2016-08-09")] == ["2016-summer", "2016-summer-forward"]
    world.deliver("2016-07", "2016-08")
    world.change("2015-04")
    before = mixtures(world)
    world.run(Retrain())
    refitted = [alias for alias, mixture in mixtures(world).items() if mixture != before[alias]]
    assert refitted == ["2015-spring", "2016-summer", "2016-autumn-forward", "champion"]
    assert world.label_at("2016-08-09") == "2016-summer"


def test_the_schedule_names_a_period_that_ended_with_no_labels_and_still_prepares_the_next(world):
    world.now = datetime(2016, 9, 2)
    assert unfitted(Retrain(), world.config, world.extent, world.history, world.now) == ["2016-autumn-forward"]
    todo = world.run(Retrain())
    assert names(world, [todo.overdue, *todo.forward]) == ["2016-summer", "2016-autumn"]
    assert unfitted(Retrain(), world.config, world.extent, world.history, world.now) == []


def test_a_fit_to_the_current_period_serves_its_rest_once_it_has_a_third(world):
    world.deliver("2016-06", "2016-06", first_day=10)
    world.run(Run("2016-summer"))
    assert world.label_at() == "2016-summer-forward"
    world.deliver("2016-07", "2016-07")
    world.run(Retrain(include_current=True))
    assert world.label_at("2016-08-09") == world.label_at() == "2016-summer"


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        (range(100, 112), [*range(100, 108)]),
        ([105, 107], [105, 107]),
        (range(40, 80), [*range(60, 80)]),
    ],
    ids=["never its own period or a later one", "a gap", "five years, even if they ended long ago"],
)
def test_a_forward_model_learns_from_recent_years(rows, expected):
    assert training_periods(Calendar(), 108, rows) == expected


@pytest.mark.parametrize(
    ("tail", "rows", "stray"),
    [
        ([1500], 1, 1500),
        ([900, 1500, 1501], 20, 900),
        ([120], 1, None),
        (list(range(400, 460)), 20, None),
        (list(range(3000, 3060)), 20, 3000),
    ],
    ids=["one row", "scattered days", "a short pause", "the next summer", "the future"],
)
def test_only_a_tiny_or_future_tail_after_a_long_gap_is_stray(tail, rows, stray):
    days = np.array([*range(100), *tail])
    assert first_stray_day(days, np.where(days < 100, 20, rows), today=2000) == stray


def test_a_removed_or_retired_site_stops_and_can_come_back(world):
    before = world.serving().aliases
    world.by_hand(lambda serving, _: lifecycle.retire(serving.site, serving.config, retired=True))
    assert world.targets == ["s"] and world.label_at("2015-07-01") is None
    world.by_hand(lambda serving, _: lifecycle.retire(serving.site, serving.config, retired=False))
    world.configure(targets=["s"])
    assert world.targets == ["s"] and world.serving().stopped == "not in `targets`"
    world.configure(targets=["s", "t"])
    assert world.serving().aliases == before


def test_an_onboarded_site_stays_beside_a_list_until_the_list_has_named_it():
    world = backfilled(targets=["s"])
    world.by_hand(lambda serving, _: lifecycle.admit(serving.site, serving.config))
    world.run(Backfill())
    assert world.targets == ["s", "t"]
    world.configure(targets=["s", "t"])
    world.run(Backfill())
    world.configure(targets=["s"])
    assert world.targets == ["s"]


def test_pruning_keeps_the_champion_and_ten_rollbacks():
    world = backfilled(period="all")
    for _ in range(14):
        world.change("2015-04")
        world.run(Run())
    before = world.history.of("t").versions
    assert lifecycle.prune(world.history.of("t"), world.config).versions == before[-11:]
