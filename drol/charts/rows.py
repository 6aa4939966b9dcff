"""A site's rows: over time, and predicted against observed."""

from typing import Any

import numpy as np
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter

from drol.charts.canvas import BLUE, GREY, ORANGE, PHONE, RED, canvas, short
from drol.checks.findings import Trace
from drol.maths import Array


def over_time(trace: Trace) -> str:
    """The checked rows are shaded."""

    def placed(times: object) -> Array:
        return np.array(times).astype("datetime64[s]" if trace.dated else int)

    with canvas(PHONE, 215) as page:
        page.text(2, 2, short(trace.label, 44), weight="bold")
        axes, times = page.axes(52, 42, PHONE - 62, 132), placed(trace.times)
        axes.fill_between(times, trace.low, trace.high, color=BLUE, alpha=0.15, linewidth=0)
        marks = {"This site": axes.plot(times, trace.mean, ".-", color=BLUE, markersize=2.5, zorder=3)[0]}
        if not np.isnan(trace.sources).all():
            marks["Sources"] = axes.plot(times, trace.sources, color=ORANGE, linewidth=1.1)[0]
        if trace.usual is not None:
            marks["Usual"] = axes.axhline(trace.usual, color=GREY, linestyle="--", linewidth=1)
        if trace.since is not None:
            marks["Checked"] = axes.axvspan(placed(trace.since), times[-1], color=RED, alpha=0.08, linewidth=0)  # type: ignore[assignment, arg-type]
        if trace.dated:
            axes.xaxis.set_major_locator(locator := AutoDateLocator(minticks=2, maxticks=6))
            axes.xaxis.set_major_formatter(ConciseDateFormatter(locator))
        else:
            axes.set(xticks=[], xlabel="Rows")
        axes.grid(axis="y")
        page.legend(2, 21, list(marks.values()), list(marks), 4)
        return page.svg()


def against_observed(predicted: Array, observed: Array) -> str:
    style = {"marker": "o", "linestyle": "", "alpha": 0.3, "markersize": 3.5, "markeredgewidth": 0, "rasterized": True}
    return _on_the_diagonal(predicted, observed, ("Predicted", "Observed"), style)


def calibration(risks: Array, rates: Array) -> str:
    """Ones and zeros say nothing alone, so rows of like risk come pooled."""
    return _on_the_diagonal(risks, rates, ("Predicted chance", "Observed rate"), {"marker": "o"})


def _on_the_diagonal(across: Array, up: Array, names: tuple[str, str], style: dict[str, Any]) -> str:
    with canvas(PHONE, 290) as page:
        axes, ends = page.axes(64, 8, PHONE - 76, 240), [min(across.min(), up.min()), max(across.max(), up.max())]
        axes.plot(across, up, color=BLUE, **style)
        axes.plot(ends, ends, color=GREY, linestyle="--", linewidth=1)
        axes.set(xlabel=names[0], ylabel=names[1])
        axes.grid()
        return page.svg()
