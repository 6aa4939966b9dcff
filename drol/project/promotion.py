"""Every rule by which a version comes to serve, or stops: the gate, and moving a champion by hand."""

from collections.abc import Callable
from dataclasses import replace
from datetime import datetime

from drol.checks.contest import Contest
from drol.checks.findings import Finding
from drol.errors import DataError
from drol.project.config import Config
from drol.project.history import Serving, SiteHistory, Verdict, Version
from drol.project.ledger import Fit
from drol.project.periods import Calendar
from drol.project.terms import quoted

_ENOUGH_TO_SERVE = 1 / 3  # of an unfinished period, before a fit to its rows so far may serve the rest
_WORSE = 1.25  # times the incumbent's RMSE
_CLEARLY = 2.0  # standard errors
_SKILL_LOST = (0.2, 0.02)  # held-out R² falls from above the first to below the second

Compare = Callable[[Version, Version], Contest | None]  # (candidate, incumbent); None if the incumbent cannot run


def offer(site: SiteHistory, config: Config, candidate: Version, compare: Compare) -> SiteHistory:
    """Add a fitted version, and decide on it. Offer a run's versions in order of rank.

    Offering the same again changes nothing, and never undoes a rollback.
    """
    now = candidate.fitted_at
    if known := site.find(candidate.identity):
        candidate = replace(candidate, fitted_at=known.fitted_at, number=known.number)
    serving = Serving(_as_newest(site, candidate), config)
    before = serving.verdict(candidate)
    is_in_use = candidate in serving.in_use and serving.by_label[candidate.fit.label] == candidate
    if is_in_use or before == "rolled back":
        return serving.site
    verdict, reason = _judge(serving, candidate, compare)
    if verdict == before == "held back" and reason == serving.decision(candidate).reason:
        return serving.site
    return serving.site.decided(candidate, verdict, reason, now)


def promote(serving: Serving, now: datetime) -> SiteHistory:
    """Make the site's newest model its champion, whatever the gate said."""
    _require_active(serving)
    if serving.newest is None:
        raise DataError(f"{serving.site.name!r} has no model to promote: {serving.why_none}.")
    if serving.newest == serving.champion:
        return serving.site
    return serving.site.decided(serving.newest, "promoted", "chosen by hand", now)


def roll_back(serving: Serving, now: datetime) -> SiteHistory:
    """Go back to the previous champion or, if there was none, to the latest period's own model."""
    _require_active(serving)
    name, champion = serving.site.name, serving.champion
    if champion is None:
        raise DataError(f"{name!r} has no champion to roll back: {serving.why_none}.")
    earlier = serving.best([version for version in serving.in_use if version != champion])
    if earlier is None or serving.verdict(champion) != "promoted":
        hidden = f" Others were fitted before {quoted(serving.conflicts)} changed; `drol backfill` refits them."
        raise DataError(f"{name!r} has no earlier version to go back to.{hidden if serving.conflicts else ''}")
    return serving.site.decided(champion, "rolled back", "rolled back by hand", now)


def findings(serving: Serving) -> list[Finding]:
    """What the alert channels should know about an active site's champion."""
    site, champion, newest = serving.site.name, serving.champion, serving.newest
    held, doubtful = Finding(site, "promotion", "ok", ""), Finding(site, "overlap", "ok", "")
    if newest and serving.verdict(newest) == "held back":
        message = (
            f"{newest.fit.label} was not promoted: {serving.decision(newest).reason}. "
            "Check the sources' data and the config. To use it anyway, run `drol promote`."
        )
        held = replace(held, status="alert", message=message, subject=newest.fit.label)
    if champion and champion.doubt:
        message = (
            f"{champion.fit.label} serves, but {champion.doubt}. Check this site's features, or add a source like it."
        )
        doubtful = replace(doubtful, status="alert", message=message)
    return [held, doubtful]


def _judge(serving: Serving, candidate: Version, compare: Compare) -> tuple[Verdict, str]:
    """Only a candidate that is shown to be broken is held back. Doubtful overlap is no such proof."""
    if not _competes(candidate.fit, serving.config.calendar):
        return "recorded", "it is fitted to the period's own rows"
    rank = serving.rank(candidate)
    incumbent = serving.best([v for v in serving.in_use if v != candidate and serving.rank(v) <= rank])
    if incumbent is None:
        return "promoted", "it is the first"
    result, rival = compare(candidate, incumbent), incumbent.fit.label
    if result is None:
        return "promoted", f"the model in use, {rival}, cannot be run on its rows"
    if rival == candidate.fit.label:
        rival = "the earlier fit"
        (new, old), (had, has) = result.explained, _SKILL_LOST
        if old > had and new < has:
            fall = f"R² fell from {old:.2f} to {new:.2f}"
            return "held back", f"the sources' labels no longer follow the features: {fall}"
    if result.errors is None:
        return "promoted", f"no rows are here to compare it with {rival} on"
    errors = result.errors
    broken = errors.candidate > _WORSE * errors.incumbent and errors.standard_errors_worse > _CLEARLY
    figures = f"{errors.candidate:.3g}, against {errors.incumbent:.3g} for {rival}"
    scale = "" if serving.config.outcome_transform == "none" else f" of {serving.config.outcome_transform}"
    reason = f"its RMSE{scale} on like rows is {figures}"
    return "held back" if broken else "promoted", reason


def _competes(fit: Fit, calendar: Calendar) -> bool:
    """Whether the fit is meant for rows that are still to come."""
    if fit.forward or calendar.kind == "all":
        return True
    seen = fit.labelled
    return not fit.finished and seen is not None and seen.last - seen.first >= _ENOUGH_TO_SERVE * calendar.length


def _as_newest(site: SiteHistory, version: Version) -> SiteHistory:
    same_label = [other.identity for other in site.versions if other.fit.label == version.fit.label]
    if same_label[-1:] == [version.identity]:
        return site.updated([version])
    return replace(site, versions=(*(other for other in site.versions if other.identity != version.identity), version))


def _require_active(serving: Serving) -> None:
    if serving.stopped:
        raise DataError(f"{serving.site.name!r} is {serving.stopped}, so no model serves it. See `drol status`.")
