"""Weights, errors and rewards, one row per period or site."""

import math

import numpy as np
import pandas as pd
from matplotlib.collections import PolyCollection
from matplotlib.patches import Patch

from drol.charts.canvas import BLUE, GREY, INK, LETTER, ORANGE, PHONE, ROW, canvas, margin_for, name_rows, short

_COLOURS = ("#8fb4dd", "#f7b267", "#8fce85", "#f08f90", "#cfa6d6", "#7fd3cd", "#f1dc6f", "#c4a28f")
_OTHERS = "#e3e6ea"
_MARKS = ((BLUE, "o"), (ORANGE, "D"), (GREY, "s"))
_KEY_ROW, _KEY_NAME = 16, 18
_CELL = (34, 16)
_SOME_WEIGHT = 0.005

MOST_COLOURED = len(_COLOURS)


def weights_bars(weights: pd.DataFrame, width: int = PHONE) -> str:
    """`weights` has a row per period and a column per source. The lightest of many sources share one colour."""
    shown, colours = weights.fillna(0), list(_COLOURS[: weights.shape[1]])
    if weights.shape[1] > MOST_COLOURED:
        heaviest = _weighted(shown).iloc[:, :MOST_COLOURED]
        others = shown.drop(columns=heaviest.columns)
        shown = pd.concat([heaviest, others.sum(axis=1).rename(f"{others.shape[1]} others")], axis=1)
        colours = [*_COLOURS[: heaviest.shape[1]], _OTHERS]
    names, left, values = [short(name, _KEY_NAME) for name in shown], margin_for(shown.index), shown.to_numpy()
    columns, top = _key_layout(names, width)
    with canvas(width, top + ROW * len(shown) + 6) as page:
        page.legend(2, 2, [Patch(color=colour) for colour in colours], names, columns)
        axes = page.axes(left, top, width - left - 4, ROW * len(shown))
        starts, cells = values.cumsum(axis=1) - values, np.argwhere(values > 0)
        corners = np.array([(0, -0.42), (1, -0.42), (1, 0.42), (0, 0.42)])
        boxes = [corners * (values[row, at], 1) + (starts[row, at], row) for row, at in cells]
        axes.add_collection(PolyCollection(boxes, facecolors=[colours[at] for _, at in cells], edgecolors="white"))
        for row, at in np.argwhere(values * (width - left) >= 28):
            middle = starts[row, at] + values[row, at] / 2
            axes.text(middle, row, f"{values[row, at]:.2f}", ha="center", va="center_baseline", size=11)
        axes.set(xlim=(0, 1), xticks=[], frame_on=False)
        name_rows(axes, list(shown.index))
        return page.svg()


def weights_grid(weights: pd.DataFrame) -> str:
    """For more sources than colours: each that ever had weight gets a row of its own."""
    shown, (across, down) = _weighted(weights.fillna(0)), _CELL
    names, values, top = list(map(short, shown)), shown.to_numpy().T, margin_for(shown.index)
    left = margin_for(names)
    with canvas(left + across * len(shown) + top / 2, top + down * len(names) + 6) as page:
        axes = page.axes(left, top, across * len(shown), down * len(names))
        axes.imshow(values, "Blues", vmin=0, aspect="auto", interpolation="none")
        for row, at in np.argwhere(values >= _SOME_WEIGHT):
            ink = "white" if values[row, at] > 0.6 * values.max() else INK
            axes.text(at, row, f"{values[row, at]:.2f}", ha="center", va="center_baseline", size=11, color=ink)
        axes.xaxis.tick_top()
        axes.set_xticks(range(len(shown)), list(shown.index), rotation=60, ha="left", rotation_mode="anchor")
        axes.set_frame_on(False)
        name_rows(axes, names)
        return page.svg()


def dots(table: pd.DataFrame, width: int = PHONE, *, from_zero: bool = True) -> str:
    """One mark per column, of at most three."""
    rows, table = [short(name, 20) for name in table.index], table.astype(float)
    styles = {name: style for name, style in zip(table, _MARKS, strict=False) if table[name].notna().any()}
    left, (columns, top) = margin_for(rows), _key_layout(list(styles), width)
    with canvas(width, top + ROW * len(rows) + 26) as page:
        axes, marks = page.axes(left, top, width - left - 14, ROW * len(rows)), []
        if from_zero:
            axes.axvline(0, color=GREY, linewidth=0.8)
        for position, (name, (colour, shape)) in enumerate(styles.items()):
            values = table[name].to_numpy()
            marks += axes.plot(values, range(len(rows)), shape, color=colour, markersize=7 - position, clip_on=False)
        axes.grid()
        axes.spines["left"].set_visible(False)
        name_rows(axes, rows)
        page.legend(2, 2, marks, list(styles), columns)
        return page.svg()


def _weighted(weights: pd.DataFrame) -> pd.DataFrame:
    """The sources that ever had weight, the heaviest first."""
    order = weights.sum().sort_values(ascending=False, kind="stable").index
    return weights[[source for source in order if weights[source].max() >= _SOME_WEIGHT]]


def _key_layout(names: list[str], width: int) -> tuple[int, int]:
    """How many names go on a line, and the height that they take."""
    widths = [30 + LETTER * len(name) for name in names]
    columns = max(1, len(names) if sum(widths) <= width else int(width / max(widths)))
    return columns, 10 + _KEY_ROW * math.ceil(len(names) / columns)
