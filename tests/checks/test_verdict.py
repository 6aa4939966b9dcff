"""The verdict on scores that are made up, so that each of its branches has a known answer."""

import pytest

from drol.checks.evaluation import Evaluation, Score, site_table
from drol.checks.verdict import verdict


def periods(drol, pooled, radius=9.0, bias=0.0, **others):
    """Two labelled targets of seven. Rewards always favour DRoL, and must not count."""
    evaluations = []
    for period, (ours, theirs) in enumerate(zip(drol, pooled, strict=True)):
        errors = {"drol": ours, "pooled": theirs, "constant": 5.0, **(others if period else {})}
        scores = {name: Score(name == "drol", rmse, 100, rmse, bias) for name, rmse in errors.items()}
        by_site, by_radius = dict.fromkeys("st", scores), {site: {"0": radius} for site in "st"}
        evaluations.append(Evaluation(str(period), tuple("abcdefg"), False, by_site, {}, by_radius))
    return evaluations


@pytest.mark.parametrize(
    ("drol", "pooled", "words"),
    [
        ([1, 1, 1], [2, 2.1, 1.9], "is 1.00, against 2.00 for one pooled model and 5.00 for a constant: 50% lower"),
        ([1, 1, 1], [2, 2.1, 1.9], "Keep serving DRoL."),
        ([0.0444] * 3, [0.0449] * 3, "a tie with pooling. Either will do"),
        ([1, 3, 1], [2, 1, 2.6], "but within the noise, so a tie"),
        ([3, 3.1, 3], [2, 2, 2], "higher than pooling. As it stands, a pooled model would serve these sites better."),
        ([6, 6, 6], [7, 7, 7], "A constant did better at 2 sites."),
    ],
)
def test_it_rests_on_the_error_and_says_on_what(drol, pooled, words):
    said = verdict(periods(drol, pooled))
    assert said.startswith("On the labels of 2 of 7 targets, in 3 periods") and words in said
    assert "model.prior" not in said and "use_target_labels" not in said


def test_what_was_served_outranks_hindsight():
    evaluations = periods([1, 1, 1], [2, 2, 2], served=4.0, pooled_before=3.0)
    assert "In 2 periods that began with a champion, the RMSE of what was served is 4.00" in verdict(evaluations)
    assert "a pooled model would serve these sites better" in verdict(evaluations)
    assert "served (2 of 3)" in site_table(evaluations)


def test_it_advises_only_what_would_help():
    assert "`model.prior: {radius: 0}` would lower DRoL's RMSE to 0.900" in verdict(periods([1], [2], radius=0.9))
    assert "81% of its squared error is in the sites' levels" in verdict(periods([1], [2], bias=0.9))
