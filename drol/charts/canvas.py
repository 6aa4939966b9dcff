"""The size, style and output that all figures share. Sizes are in CSS pixels, so text is as large as it says."""

import io
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import matplotlib
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

PHONE = 336  # wide
ROW = 20
LETTER = 6.6  # wide, on average
BLUE, ORANGE, GREY, RED, INK = "#1f5fa8", "#d55e00", "#7a8594", "#b3261e", "#1c2430"
_LONGEST_NAME = 22
_STYLE: Any = {
    "svg.fonttype": "none",
    "svg.hashsalt": "drol",
    "text.parse_math": False,
    "font.size": 11.5,
    "font.family": "sans-serif",
    "font.sans-serif": ["DejaVu Sans", "Verdana", "Arial"],
    "text.color": INK,
    "axes.edgecolor": "#c6ced8",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlesize": 12,
    "axes.titlelocation": "left",
    "axes.axisbelow": True,
    "axes.formatter.useoffset": False,
    "grid.color": "#e8ebef",
    "ytick.major.size": 0,
    "legend.frameon": False,
}


class Canvas:
    """Axes are placed by hand, since automatic layout costs more than all the drawing."""

    def __init__(self, width: float, height: float) -> None:
        self.width, self.height = width, height
        self.figure = Figure((width / 72, height / 72), 72)

    def axes(self, left: float, top: float, width: float, height: float) -> Axes:
        bottom = self.height - top - height
        axes = self.figure.add_axes((left / self.width, bottom / self.height, width / self.width, height / self.height))
        axes.xaxis.set_major_locator(MaxNLocator(max(2, int(width / 65))))
        axes.yaxis.set_major_locator(MaxNLocator(4))
        return axes

    def text(self, left: float, top: float, text: str, **style: Any) -> None:
        self.figure.text(left / self.width, 1 - top / self.height, text, va="top", **style)

    def legend(self, left: float, top: float, marks: Sequence[Artist], names: Sequence[str], columns: int) -> None:
        corner = (left / self.width, 1 - top / self.height)
        spacing = {"handlelength": 1.1, "handletextpad": 0.4, "columnspacing": 1, "labelspacing": 0.3, "borderpad": 0}
        self.figure.legend(
            marks, names, loc="upper left", bbox_to_anchor=corner, ncols=columns, borderaxespad=0, **spacing
        )

    def svg(self) -> str:
        with io.StringIO() as text:
            self.figure.savefig(
                text, format="svg", dpi=144, metadata=dict.fromkeys(["Date", "Creator", "Format", "Type"])
            )
            drawn = text.getvalue()
        return drawn[drawn.index("<svg") :].replace('pt"', '"', 2)


@contextmanager
def canvas(width: float, height: float) -> Iterator[Canvas]:
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # the browser has more fonts, and it draws the text
        yield Canvas(width, height)


def short(name: object, most: int = _LONGEST_NAME) -> str:
    """Cut in the middle, for long names often differ only at one end."""
    text = "".join(letter for letter in str(name) if letter.isprintable())
    return text if len(text) <= most else f"{text[: (most - 1) // 2]}…{text[-(most // 2) :]}"


def margin_for(labels: Iterable[str]) -> float:
    return 12 + LETTER * max(map(len, labels), default=0)


def name_rows(axes: Axes, names: Sequence[str], *, shown: bool = True) -> None:
    """One row each, from the top."""
    axes.set_yticks(range(len(names)) if shown else [], names if shown else [])
    axes.set_ylim(len(names) - 0.5, -0.5)
