"""Drives the pure core through random histories of data, config and commands."""

from contextlib import suppress
from datetime import timedelta

import pandas as pd
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

from drol.errors import DataError
from drol.io import codec
from drol.project import lifecycle, promotion
from drol.project.history import CHAMPION, Serving
from drol.project.plan import Backfill, Retrain, Run
from tests.harness import CONFIG
from tests.world import World

SITES = st.sampled_from(["s", "t"])
COLUMNS = CONFIG["columns"]
CHANGES = {
    "columns": [COLUMNS, {**COLUMNS, "outcome": "z"}, {**COLUMNS, "features": ["u", "v", "w", "x"]}],
    "period": ["season", "month", "all"],
    "hemisphere": ["north", "south"],
    "contract": [{}, {"u": {"missing_values": ["-999"]}}],
    "model": [{}, {"n_folds": 4}],
    "targets": [None, ["t"]],
}


def chain(serving, now):
    """The champions that rollback after rollback would give."""
    found = []
    with suppress(DataError):
        while len(found) < lifecycle.ROLLBACKS_KEPT:
            serving = Serving(promotion.roll_back(serving, now), serving.config)
            found.append(serving.champion)
    return found


class Project(RuleBasedStateMachine):
    @initialize(period=st.sampled_from(CHANGES["period"]), first=st.sampled_from(["2015-03", "2015-05", "2015-12"]))
    def start(self, period, first):
        self.world, self.real_end = World(first, "2016-05", period=period), pd.Period("2016-05")
        self.world.now += timedelta(days=3650)  # so that a wrong year can lie in the past
        self.world.run(Backfill())
        self.fitted_on = self.world.extent

    @rule(months=st.integers(1, 3), labelled=st.booleans())
    def data_arrive(self, months, labelled):
        self.world.deliver(self.real_end + 1, self.real_end + months, labelled=labelled)
        self.real_end += months

    @rule(data=st.data(), broken=st.booleans())
    def a_file_is_corrected_or_spoiled(self, data, broken):
        self.world.change(data.draw(st.sampled_from(sorted(self.world.months))), broken=broken, labelled=True)

    @rule()
    def a_file_has_the_wrong_year(self):
        self.world.deliver(self.real_end + 34, self.real_end + 36)

    @rule()
    def the_wrong_file_is_deleted(self):
        self.world.remove(self.real_end + 1, "2100-01")

    @precondition(lambda self: sum(month.labelled for month in self.world.months.values()) > 9)
    @rule(data=st.data(), count=st.integers(1, 3))
    def files_are_archived_or_withdrawn(self, data, count):
        months = sorted(self.world.months)
        first = data.draw(st.sampled_from([months[0], months[len(months) // 2], months[-count]]))
        self.world.remove(first, first + count - 1)

    @rule(data=st.data(), name=st.sampled_from(sorted(CHANGES)))
    def the_config_changes(self, data, name):
        self.world.configure(**{name: data.draw(st.sampled_from(CHANGES[name]))})

    @rule(data=st.data(), kind=st.sampled_from(["backfill", "run", "one period", "schedule", "alert"]))
    def a_flow_runs_and_runs_again(self, data, kind):
        world, calendar = self.world, self.world.config.calendar
        request = {"backfill": Backfill(), "run": Run(), "schedule": Retrain(), "alert": Retrain(True)}.get(kind)
        request = request or Run(calendar.name(data.draw(st.sampled_from(world.extent.periods))))
        clock, self.fitted_on = world.now, world.extent
        if isinstance(request, Retrain):
            world.now = (self.real_end + 1).start_time.to_pydatetime() + timedelta(hours=3)
        was = {site: world.serving(site) for site in world.targets}
        try:
            todo = world.run(request)
        except DataError as error:
            assert "No period is finished" in str(error)
        else:
            self.check_after_a_run(todo, was)
            history = world.history
            world.now += timedelta(minutes=1)
            world.run(request)
            assert world.history == history
        world.now = clock + timedelta(minutes=2)

    @precondition(lambda self: self.world.extent != self.fitted_on)
    @rule(data=st.data(), kind=st.sampled_from(["backfill", "schedule"]))
    def a_flow_follows_new_data(self, data, kind):
        """A second way in, so that most histories hold several runs."""
        self.a_flow_runs_and_runs_again(data, kind)

    def check_after_a_run(self, todo, was):
        world = self.world
        for serving in map(world.serving, world.targets):
            champion, before = serving.champion, was[serving.site.name].champion
            rolled_back = [v for v in serving.site.versions if was[serving.site.name].verdict(v) == "rolled back"]
            assert all(serving.verdict(version) == "rolled back" for version in rolled_back)
            if before and before.fit.forward and before == was[serving.site.name].newest:
                # Even a run of one old period leaves the site with a model for the rows that come next.
                coming = min(serving.rank(before)[0], world.extent.upcoming())
                assert serving.rank(serving.newest)[0] >= coming
            if champion is None:  # only a person's rollback, with all else withdrawn since, can leave it so
                assert all(serving.verdict(version) == "rolled back" for version in serving.by_label.values())
                continue
            assert not world.extent.is_withdrawn(champion.fit)
            still_there = before and before.identity in [
                version.identity for version in serving.promoted(serving.in_use)
            ]
            if still_there and before.mixture not in world.broken and serving.rank(before) <= serving.rank(champion):
                known = serving.decision(champion).at < world.now
                assert champion.mixture not in world.broken or known, "a broken refit replaced a sound champion"
            for period in todo.forward:
                label = f"{world.config.calendar.name(period)}-forward"
                fresh = [version for version in serving.standing if version.fit.label == label][-1:]
                if fresh and fresh[0].mixture not in world.broken and serving.verdict(fresh[0]) != "rolled back":
                    last_day = world.config.calendar.start(period + 1) - timedelta(hours=3)
                    assert serving.rank(serving.model_at(last_day))[0] == period, "a sound candidate was passed over"

    @rule(site=SITES)
    def promote(self, site):
        with suppress(DataError):
            self.world.by_hand(promotion.promote, site)
            serving = self.world.serving(site)
            assert serving.champion == serving.newest and not serving.is_held_back

    @rule(site=SITES)
    def roll_back(self, site):
        before = self.world.serving(site).champion
        with suppress(DataError):
            self.world.by_hand(promotion.roll_back, site)
            assert self.world.serving(site).champion not in (None, before)

    @rule(site=SITES, retired=st.booleans())
    def retire(self, site, retired):
        self.world.by_hand(lambda serving, _: lifecycle.retire(serving.site, serving.config, retired=retired), site)
        assert not retired or (site not in self.world.targets and CHAMPION not in self.world.serving(site).aliases)

    @rule(site=SITES)
    def prune(self, site):
        def view(serving):
            return (
                serving.aliases,
                serving.newest,
                list(map(serving.model_at, self.times)),
                chain(serving, self.world.now),
            )

        before = view(self.world.serving(site))
        self.world.by_hand(lambda serving, _: lifecycle.prune(serving.site, serving.config), site)
        assert view(self.world.serving(site)) == before
        history = self.world.history
        assert codec.decode(b"".join(codec.encode(history))) == history

    @property
    def times(self):
        return [month.start_time.to_pydatetime() + timedelta(days=14) for month in sorted(self.world.months)[::2]]

    @invariant()
    def every_view_agrees_on_one_model_that_fits_the_config(self):
        world = self.world
        for serving in map(world.serving, ("s", "t")):
            served = {time: serving.model_at(time) for time in (None, *self.times)}
            if serving.stopped or serving.champion is None:
                assert set(served.values()) == {None} and CHAMPION not in serving.aliases
                assert serving.stopped or "`drol " in serving.why_none
                assert serving.standing or all(f"`{name}`" in serving.why_none for name in serving.conflicts)
                continue
            assert serving.aliases[CHAMPION] == served[None]
            for time, version in served.items():
                terms = version.fit.terms
                assert terms.meaning == world.config.terms.meaning and not version.withdrawn
                assert terms.missing_values == world.config.terms.missing_values
                assert set(terms.features) <= set(world.config.columns.features)
                assert serving.verdict(version) in ("promoted", "recorded") and serving.why(version)
                if time and version != serving.champion:  # then it is that period's, under that period's alias
                    assert serving.rank(version)[0] == world.config.calendar.containing(time)
                    assert serving.aliases[version.fit.label] == version or version.fit.open_after
                if world.config.period == "all":
                    assert version == serving.aliases["all"] == serving.champion


TestProject = Project.TestCase
TestProject.settings = settings(max_examples=150, stateful_step_count=30)
