"""What MLflow's pages say in words, as Markdown."""

from drol.checks.verdict import figure
from drol.errors import listing
from drol.method.notes import ASSUMPTION
from drol.method.records import Mixture
from drol.names import as_markdown
from drol.project.history import Serving, Version
from drol.project.terms import quoted

OPENINGS = ("Serves now", "Serves rows", "Does not serve")


def standing(serving: Serving, version: Version) -> tuple[str, str]:
    """A word and a sentence on why it serves, or does not."""
    decision, fit = serving.decision(version), version.fit
    if version.withdrawn:
        return "withdrawn", "Does not serve: the rows behind it have left the data."
    if conflicts := fit.terms.conflicts(serving.config.terms):
        return "outdated", f"Does not serve: {quoted(conflicts)} changed since it was fitted.".replace("`", "")
    if serving.stopped:
        return "stopped", f"Does not serve: the site is {serving.stopped}.".replace("`", "")
    if decision.verdict in ("held back", "rolled back"):
        because = f": {decision.reason}" if decision.verdict == "held back" else ""
        return decision.verdict, f"Does not serve. It was {decision.verdict}{because}."
    if version == serving.champion:
        return "champion", f"Serves now, as the champion ({decision.reason})."
    if version != serving.by_label[fit.label]:
        return "replaced", f"Does not serve: another fit of {fit.label} has replaced it."
    if fit.forward and (own := serving.by_label.get(fit.period)) and own.fit.finished and own in serving.in_use:
        return "superseded", f"Does not serve: {fit.period} now has a model of its own."
    return "its period", f"Serves rows dated in {fit.period}. The champion serves later ones."


def of_version(serving: Serving, version: Version, mixture: Mixture) -> str:
    """It opens with the standing, which is all that changes once the score is in."""
    sources, outcome = list(mixture.models), serving.config.columns.outcome
    labels = f"{mixture.labels_used:,} of its labels" if mixture.labels_used else "none of its labels"
    trained = (
        f"Trained on {version.fit.rows_used}: {mixture.by_source['rows'].sum():,} rows of {listing(sources, 8)}. "
        f"Weighed for {version.site} on {serving.config.local_time(version.fitted_at):%Y-%m-%d}, with {labels}."
    )
    overlap = f"{version.doubt[:1].upper()}{version.doubt[1:]}." if version.doubt else f"Overlap is {mixture.verdict}."
    expected = (
        f"Expected RMSE: {figure(mixture.expected_rmse)}, in the units of {outcome}. " if mixture.expected_rmse else ""
    )
    estimate = f"{expected}Estimated worst-case reward: {figure(mixture.worst_case_reward)}. {ASSUMPTION}"
    return "\n\n".join([opening(serving, version), *map(as_markdown, [trained, f"{estimate} {overlap}"])])


def opening(serving: Serving, version: Version | None) -> str:
    if version is None:
        return "Does not serve: the workspace has let it go."
    score = version.score
    measured = f" RMSE on {score.rows:,} labels of its period: {figure(score.rmse)}." if score else ""
    return as_markdown(standing(serving, version)[1] + measured)


def of_model(serving: Serving, timeline: str, overview: str) -> str:
    champion = serving.champion
    serves = f"The champion is {champion.fit.label}." if champion else "No version is champion."
    about = as_markdown(f"Predicts {serving.config.columns.outcome} at {serving.site.name}. {serves}")
    return f"[Weights and rewards by period]({timeline}) · [Worst-case rewards of all targets]({overview})\n\n{about}"
