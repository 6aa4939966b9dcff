"""Simulated admissions at three hospitals and a new clinic, with a 0/1 outcome."""

import numpy as np
import pandas as pd
from scipy.special import expit

FEATURES = ["age", "length_of_stay", "creatinine", "ward"]
OUTCOME = "readmitted"
# Mean age, then the effects on the log odds of age, a long stay and surgery.
SOURCES = {"north": (58, 1.0, 0.6, 0.4), "river": (66, 0.8, -0.3, 0.0), "hill": (62, 0.5, 0.7, -0.6)}
TARGET = "clinic"


def simulate_hospitals(seed: int = 0, admissions: int = 4_000) -> dict[str, pd.DataFrame]:
    """Each site's own table. The clinic's patients are older, and it has no outcome column."""
    rng, tables = np.random.default_rng(seed), {}
    for site, (mean_age, by_age, by_stay, by_surgery) in {**SOURCES, TARGET: (69, 0, 0, 0)}.items():
        patient = rng.integers(admissions // 2, size=admissions)
        age = np.clip(rng.normal(mean_age, 14, admissions)[patient], 18, 100).round()
        stay, kidney = rng.normal(size=(2, admissions))
        ward = rng.choice(["medical", "surgical", "cardiac"], admissions, p=[0.5, 0.3, 0.2])
        odds = -1.4 + by_age * (age - 62) / 14 + by_stay * stay + 0.7 * kidney + by_surgery * (ward == "surgical")
        columns = {
            "hospital": site,
            "patient": [f"{site}-{number}" for number in patient],
            "admitted": pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(730, size=admissions), "D"),
            "age": age,
            "length_of_stay": np.ceil(np.exp(1.3 + 0.6 * stay)),
            "creatinine": np.exp(0.25 * kidney).round(2),
            "ward": ward,
        }
        labels = {} if site == TARGET else {OUTCOME: (rng.random(admissions) < expit(odds)).astype(int)}
        tables[site] = pd.DataFrame({**columns, **labels})
    return tables
