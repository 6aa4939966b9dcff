import pytest

from benchmarks.drift_cases import FAULTS, alerts_on, series


@pytest.mark.parametrize("rows", [200, 2_160])
def test_stationary_dependent_series_rarely_alert(rows):
    assert sum(bool(alerts_on(*series(seed, rows))) for seed in range(100)) <= 5


def test_a_tiny_shift_in_a_huge_sample_is_no_alert():
    reference, recent = series(0, 200_000, carry=0)
    assert not alerts_on(reference, recent.assign(temperature=recent.temperature + 0.02 * recent.temperature.std()))


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_is_caught_and_named(fault):
    for seed in range(10):
        reference, recent = series(seed, 2_160)
        (alert,) = alerts_on(reference, recent.assign(temperature=FAULTS[fault](recent.temperature)))
        assert (alert.site, alert.subject) == ("site", "temperature")
        assert "'temperature'" in alert.message
