"""A simulated network of air-quality stations whose responses to the weather partly conflict."""

from datetime import datetime

import numpy as np
import pandas as pd
from scipy.signal import lfilter

from drol.maths import Array

FEATURES = ["temperature", "humidity", "wind_speed", "wind_from"]
OUTCOME = "pollution"
# Each source's response to warmth, damp and an east wind. All of them clear when the wind blows.
SOURCES = {
    "Airport": (0.6, 0.2, 0.0),
    "Centre": (0.7, 0.6, 0.3),
    "Foundry": (0.5, 0.7, 0.7),
    "Harbour": (-0.5, 0.1, -0.6),
}
# The mixture of the sources that each target really is.
TARGETS = {"Meadow": (0.5, 0.2, 0.0, 0.3), "Quay": (0.1, 0.0, 0.0, 0.9), "Ridge": (0.0, 0.4, 0.6, 0.0)}


def simulate_stations(start: datetime, end: datetime, seed: int = 0, step: str = "2h") -> pd.DataFrame:
    """Readings from `start` up to `end`. Targets have labels too, so that their models can be scored."""
    rng = np.random.default_rng(seed)
    time = pd.date_range(start, end, freq=step, inclusive="left")
    summer = -np.cos(2 * np.pi * (time.dayofyear.to_numpy() - 15) / 365.25)

    def weather(carry: float) -> Array:
        return lfilter([np.sqrt(1 - carry**2)], [1, -carry], rng.normal(size=(4, len(time))))

    regional, responses = weather(0.9), np.array(list(SOURCES.values()))
    sites = {**SOURCES, **{name: np.array(mixture) @ responses for name, mixture in TARGETS.items()}}
    frames = []
    for name, (to_warmth, to_damp, to_east) in sites.items():
        warmth, damp, gust, bearing = 0.85 * regional + 0.5 * weather(0.6) + rng.normal(0, 0.25, (4, 1))
        wind_speed = np.exp(0.9 + 0.45 * gust)
        wind_from = np.array(["N", "E", "S", "W"])[np.digitize(bearing, [-0.7, 0, 0.7])]
        signal = (to_warmth + 0.2 * summer) * warmth + to_damp * np.tanh(damp) + to_east * (wind_from == "E")
        level = 3.6 + 0.5 * signal - 0.9 * np.tanh((wind_speed - 2.5) / 2) + 0.25 * weather(0.5)[0]
        columns = {
            "station": name,
            "time": time,
            "temperature": np.round(12 + 9 * summer + 4 * warmth, 1),
            "humidity": np.round(np.clip(62 + 14 * damp, 5, 100)),
            "wind_speed": np.where(rng.random(len(time)) < 0.01, np.nan, np.round(wind_speed, 1)),
            "wind_from": wind_from,
            OUTCOME: np.round(np.expm1(np.maximum(level, 0)), 1),
        }
        frames.append(pd.DataFrame(columns))
    return pd.concat(frames, ignore_index=True)
