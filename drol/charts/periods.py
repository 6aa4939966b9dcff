"""Weights, errors and rewards, one row per period or site."""

import math

import numpy as np
import pandas as pd
from matplotlib.collections import PolyCollection
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from drol.charts.canvas import BLUE, GREY, INK, LETTER, ORANGE, PHONE, ROW, Canvas, canvas, margin_for, name_rows, short

_COLOURS = ("#4e79a7", "#f28e2b", "#59a14f", "#e15759", "#b07aa1", "#76b7b2", "#edc948", "#9c755f")
_OTHERS = "#d5d9df"
_MARKS = ((BLUE, "o"), (ORANGE, "D"), (GREY, "s"))
_LEGEND_ROW = 16
_PANEL = 230


def weights_bars(weights: pd.DataFrame) -> str:
    """For a phone. `weights` has a row per period and a column per source."""
    left, (shown, columns) = margin_for(weights.index), _stacked(weights, PHONE)
    top = 8 + _LEGEND_ROW * math.ceil(shown.shape[1] / columns)
    with canvas(PHONE, top + ROW * len(weights) + 6) as page:
        page.legend(2, 2, *_key(shown, weights), columns)
        _draw_bars(page, shown, weights, left, top, PHONE - left - 4)
        return page.svg()


def dots(table: pd.DataFrame) -> str:
    """For a phone: one mark per column, on an axis that starts from 0."""
    table = table.set_axis([short(name, 16) for name in table.index])
    left = margin_for(table.index)
    with canvas(PHONE, ROW * len(table) + 52) as page:
        page.legend(2, 2, *_draw_dots(page, table, left, 26, PHONE - left - 14, named=True), 3)
        return page.svg()


def overview(title: str, panels: dict[str, pd.DataFrame], weights: pd.DataFrame | None = None) -> str:
    """For a desk: any weights, and then one panel of dots each. All share their rows."""
    periods = list(next(iter(panels.values())).index)
    left, top, is_grid = margin_for(periods), 112.0, weights is not None and weights.shape[1] > len(_COLOURS)
    bars = 0 if weights is None or is_grid else 380
    grid = _weighted(weights) if weights is not None and is_grid else pd.DataFrame()
    grid_height = ROW * 0.8 * grid.shape[1] + 30 + margin_for(periods) if is_grid else 0
    panel = _PANEL if bars else 380
    width = max(left + bars + (panel + 30) * len(panels) + 10, margin_for(map(short, grid)) + 34 * len(grid) + 60)
    with canvas(width, top + grid_height + ROW * len(periods) + 36) as page:
        page.text(8, 8, short(title, 110), size=15, weight="bold")
        if weights is not None and is_grid:
            _draw_grid(page, grid, weights.shape[1], 36)
        elif weights is not None:
            shown, columns = _stacked(weights, bars)
            page.text(left, 38, "Weight of each source", weight="bold")
            page.legend(left, 56, *_key(shown, weights), columns)
            _draw_bars(page, shown, weights, left, top, bars)
        for position, (name, table) in enumerate(panels.items()):
            start, is_first = left + bars + (panel + 30) * position + (30 if bars else 0), not bars and not position
            page.text(start, 38 + grid_height, short(name, 34), weight="bold")
            page.legend(
                start, 56 + grid_height, *_draw_dots(page, table, start, top + grid_height, panel, named=is_first), 1
            )
        return page.svg()


def _weighted(weights: pd.DataFrame) -> pd.DataFrame:
    """The sources that ever had weight, the heaviest first."""
    order = weights.sum().sort_values(ascending=False, kind="stable").index
    return weights[[source for source in order if weights[source].max() >= 0.005]]


def _stacked(weights: pd.DataFrame, width: float) -> tuple[pd.DataFrame, int]:
    """The sources that get a colour, with a last column for any others, and how many fit a line of the key."""
    shown = weights
    if weights.shape[1] > len(_COLOURS):
        heaviest = _weighted(weights).iloc[:, : len(_COLOURS)]
        others = weights.drop(columns=heaviest.columns)
        shown = pd.concat([heaviest, others.sum(axis=1).rename(f"{others.shape[1]} others")], axis=1)
    return shown.fillna(0), max(1, int(width / (30 + LETTER * max(len(short(name, 18)) for name in shown))))


def _colours(shown: pd.DataFrame, weights: pd.DataFrame) -> list[str]:
    has_others = weights.shape[1] > len(_COLOURS)
    return [*_COLOURS[: shown.shape[1] - 1], _OTHERS] if has_others else list(_COLOURS[: shown.shape[1]])


def _key(shown: pd.DataFrame, weights: pd.DataFrame) -> tuple[list[Patch], list[str]]:
    return [Patch(color=colour) for colour in _colours(shown, weights)], [short(name, 18) for name in shown]


def _draw_bars(page: Canvas, shown: pd.DataFrame, weights: pd.DataFrame, left: float, top: float, width: float) -> None:
    axes, values, colours = page.axes(left, top, width, ROW * len(shown)), shown.to_numpy(), _colours(shown, weights)
    starts, cells = values.cumsum(axis=1) - values, np.argwhere(values > 0)
    corners = np.array([(0, -0.42), (1, -0.42), (1, 0.42), (0, 0.42)])
    boxes = [corners * (values[row, at], 1) + (starts[row, at], row) for row, at in cells]
    axes.add_collection(PolyCollection(boxes, facecolors=[colours[at] for _, at in cells], edgecolors="white"))
    for row, at in np.argwhere(values * width >= 30):
        middle, ink = (
            starts[row, at] + values[row, at] / 2,
            "white" if at in (0, 3, 7) and colours[at] != _OTHERS else INK,
        )
        axes.text(middle, row, f"{values[row, at]:.2f}", ha="center", va="center_baseline", size=11, color=ink)
    axes.set(xlim=(0, 1), xticks=[], frame_on=False)
    name_rows(axes, list(shown.index))


def _draw_grid(page: Canvas, weights: pd.DataFrame, sources: int, top: float) -> None:
    """With more sources than colours, each gets a row of its own."""
    names, values, below = [short(name) for name in weights], weights.fillna(0).to_numpy().T, margin_for(weights.index)
    absent = f" The other {sources - len(names)} never had any." if sources > len(names) else ""
    page.text(8, top, f"Weight of each source.{absent}", weight="bold")
    axes = page.axes(margin_for(names), top + 8 + below, 34 * len(weights), ROW * 0.8 * len(names))
    axes.imshow(values, "Blues", vmin=0, aspect="auto", interpolation="none")
    for row, at in np.argwhere(values >= 0.005):
        ink = "white" if values[row, at] > 0.6 * values.max() else INK
        axes.text(at, row, f"{values[row, at]:.2f}", ha="center", va="center_baseline", size=10, color=ink)
    axes.xaxis.tick_top()
    axes.set_xticks(range(len(weights)), list(weights.index), rotation=60, ha="left", rotation_mode="anchor")
    axes.set_frame_on(False)
    name_rows(axes, names)


def _draw_dots(
    page: Canvas, table: pd.DataFrame, left: float, top: float, width: float, *, named: bool
) -> tuple[list[Line2D], list[str]]:
    axes, table = page.axes(left, top, width, ROW * max(1, len(table))), table.astype(float)
    axes.hlines(range(len(table)), 0, 1, "#e8ebef", transform=axes.get_yaxis_transform(), linewidth=1, zorder=0)
    axes.axvline(0, color=GREY, linewidth=0.8)
    marks = {}
    for position, (name, (colour, shape)) in enumerate(zip(table, _MARKS, strict=False)):
        if table[name].notna().any():
            style = {"color": colour, "markersize": 7 - position, "zorder": 5 - position, "clip_on": False}
            marks[name] = axes.plot(table[name].to_numpy(), range(len(table)), shape, **style)[0]  # type: ignore[arg-type]
    axes.grid(axis="x")
    axes.spines["left"].set_visible(False)
    name_rows(axes, list(table.index) or [""], shown=named)
    return list(marks.values()), list(marks)
