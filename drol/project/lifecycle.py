"""What happens to a site's history besides promotion: its data change, it is retired, it is pruned."""

from dataclasses import replace

from drol.errors import DataError
from drol.fingerprint import fingerprint
from drol.project.config import Config
from drol.project.extent import Extent
from drol.project.history import History, Serving, SiteHistory, Version

ROLLBACKS_KEPT = 10


def follow_data(history: History, config: Config, extent: Extent) -> History:
    """Mark the versions whose rows were withdrawn, and unmark those whose rows are back."""

    def followed(site: SiteHistory) -> SiteHistory:
        ours = [version for version in site.versions if not version.fit.terms.other_rows(config.terms)]
        site = site.updated(replace(version, withdrawn=extent.is_withdrawn(version.fit)) for version in ours)
        # Once `targets` names an onboarded site, that list alone decides whether it is one.
        return replace(site, added=False) if config.targets and config.may_be_target(site.name) else site

    return history.updated(map(followed, history.sites.values()))


def admit(site: SiteHistory, config: Config) -> SiteHistory:
    """An onboarded site is a target, whether or not `targets` names it."""
    return replace(site, added=not config.may_be_target(site.name))


def retire(site: SiteHistory, config: Config, *, retired: bool) -> SiteHistory:
    if retired and config.is_source(site.name):
        raise DataError(
            f"{site.name!r} is a source. Remove it from `sources` in the config, retire it, and run `drol backfill`."
        )
    return replace(site, retired=retired)


def prune(site: SiteHistory, config: Config) -> SiteHistory:
    """Forget the versions that cannot serve again: the replaced, the withdrawn, and champions past a rollback's reach.

    Versions that conflict with today's config are kept by the same rule, for the config may be changed back.
    """
    serving, kept = Serving(site, config), set()
    by_terms: dict[str, list[Version]] = {}
    for version in site.versions:
        terms = version.fit.terms
        if not version.withdrawn:
            by_terms.setdefault(fingerprint(terms.meaning, terms.features, terms.missing_values), []).append(version)
    turn = {decision.on: position for position, decision in enumerate(site.decisions)}
    for versions in by_terms.values():
        decided = sorted(versions, key=lambda version: turn[version.identity])
        recorded = [version for version in decided if serving.verdict(version) == "recorded"]
        promoted = serving.promoted(decided)
        for group in (versions, recorded, promoted):
            kept |= set({version.fit.label: version.identity for version in group}.values())
        kept |= {version.identity for version in promoted[-ROLLBACKS_KEPT - 1 :]}
    # Today's rollbacks go by period, which need not be the order of the decisions.
    kept |= {version.identity for version in serving.promoted(serving.in_use)[-ROLLBACKS_KEPT - 1 :]}
    return replace(
        site,
        versions=tuple(version for version in site.versions if version.identity in kept),
        decisions=tuple(decision for decision in site.decisions if decision.on in kept),
    )
