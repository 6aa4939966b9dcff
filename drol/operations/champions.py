"""Who serves today's rows. The store holds the truth, and MLflow's `champion` alias mirrors it."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import UTC, datetime

from drol.checks.promotion import contest
from drol.errors import DataError, RecordError, suggest
from drol.io.registry.tracking import tracker
from drol.io.store import Store
from drol.names import key
from drol.project.config import Config
from drol.project.ledger import Build, Decision, Served, Serving, TargetModel


class Champions:
    def __init__(self, config: Config) -> None:
        self.config, self.store = config, Store.of(config)
        self.serving = self.store.serving()

    def consider(self, build: Build, sites: Sequence[str], blocked: Sequence[str] = ()) -> list[Decision]:
        """Decide on the build's model for each site. `blocked` sites have poor overlap on other evidence.

        A candidate is judged once, so a rerun undoes no rollback.
        """
        decisions = []
        for target in (target for target in build.targets if target.site in sites):
            candidate = build.served(target)
            self._renumber(candidate)
            past = [
                d
                for d in self.serving.decisions
                if (key(d.candidate.site), d.candidate.label) == (key(target.site), build.label)
            ]
            if past and past[-1].candidate.mixture == candidate.mixture:
                decisions.append(replace(past[-1], candidate=candidate))
            else:
                decisions.append(self._record(candidate, *self._judge(build, target, target.site in blocked)))
        return self._commit(decisions)

    def promote(self, site: str) -> Served:
        """Make the site's newest model its champion, whatever the checks said."""
        self._commit([self._record(self._versions(site)[-1], True, "promoted by hand")])
        return self.serving.champions[key(site)][-1]

    def roll_back(self, site: str) -> Served:
        """Go back to the previous champion or, if there was none, to the version before this one."""
        versions = self._versions(site)
        history = self.serving.champions.get(key(site), ())
        earlier = (
            history[:-1]
            or tuple(served for served in versions if history and served.version < history[-1].version)[-1:]
        )
        if not earlier:
            raise DataError(f"{site!r} has no earlier version to go back to.")
        decision = self._record(history[-1], False, f"rolled back to version {earlier[-1].version}")
        self.serving = replace(self.serving, champions={**self.serving.champions, key(site): earlier})
        self._commit([decision])
        return earlier[-1]

    def _judge(self, build: Build, target: TargetModel, blocked: bool) -> tuple[bool, str]:
        champion = self.serving.champion(target.site)
        if champion and self.config.calendar.is_later(champion.period, build.period):
            return False, f"the champion serves a later period, {champion.period}"
        candidate = self.store.robust_model(target.mixture)
        if blocked or candidate.mixture.verdict == "poor":
            note = next(
                (overlap.note for overlap in candidate.mixture.overlaps if overlap.verdict == "poor"),
                "see its own periods",
            )
            return False, f"overlap with the sources is poor ({note})"
        if champion is None:
            return True, "its data passed, overlap is adequate, and there was no champion"
        try:
            incumbent = self.store.robust_model(champion.mixture)
        except RecordError:
            return True, "the incumbent's stored model is damaged"
        if incumbent.mixture.schema != build.schema:
            return True, "the features or the transform changed, so the incumbent cannot be compared"
        if target.rows is None:
            return True, "its data passed and overlap is adequate; no rows are here to compare the incumbent on"
        sources = [
            (self.store.get(model), self.store.get(rows.sample))
            for model, rows in zip(build.models, build.sources, strict=True)
        ]
        result = contest(candidate, incumbent, sources, self.store.get(target.rows.covariates), self.config.settings)
        return not result.candidate_is_clearly_worse, str(result)

    def _versions(self, site: str) -> list[Served]:
        builds = self.store.builds(self.config)
        versions = [build.served(target) for build in builds if (target := build.target(site))]
        if not versions:
            known = sorted({target.site for build in builds for target in build.targets})
            raise DataError(f"Site {site!r} has no model. {suggest(site, known)}")
        return versions

    def _record(self, candidate: Served, promoted: bool, reason: str) -> Decision:
        decision = Decision(candidate, promoted, reason, datetime.now(UTC).isoformat(timespec="seconds"))
        champions = dict(self.serving.champions)
        if promoted and self.serving.champion(candidate.site) != candidate:
            champions[key(candidate.site)] = (*champions.get(key(candidate.site), ()), candidate)
        self.serving = Serving(champions, (*self.serving.decisions, decision))
        return decision

    def _renumber(self, served: Served) -> None:
        """A new MLflow store gives the same model another version number."""
        history = self.serving.champions.get(key(served.site), ())
        if history:
            same = tuple(
                served if (old.label, old.mixture) == (served.label, served.mixture) else old for old in history
            )
            self.serving = replace(self.serving, champions={**self.serving.champions, key(served.site): same})

    def _commit(self, decisions: list[Decision]) -> list[Decision]:
        # MLflow goes first: if it is down, nothing has changed and the same command can be given again.
        with tracker(self.config) as mlflow:
            mlflow.mirror_champions(self.serving, decisions)
        self.store.put("serving", self.serving)
        return decisions
