"""Columns of numbers and categories, however they were spelled."""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np
import pandas as pd
import pyarrow as pa
from pandas.api import types

from drol.errors import DataError
from drol.maths import Array
from drol.names import key
from drol.rows.placeholders import is_among

BLANKS = ("", "na", "n/a", "nan", "null", "#n/a", "<na>")
_MANY_NUMBERS = 10
_TRUTH = {"true": "1", "false": "0"}
_ANSWERS = {"yes": 1.0, "y": 1.0, "no": 0.0, "n": 0.0}
_GAPS = "[ '’\u00a0\u202f]"
# Spellings that only one decimal mark explains: "1,234" and "1.234" are in neither.
_SHOWS_MARK = (
    r"[-+]?(\d*{0}(\d{{1,2}}|\d{{4,}})|(0|\d{{4,}}){0}\d+|[\d{1}]+{1}\d{{3}}{0}\d+|\d+({1}\d{{3}}){{2,}})(e[-+]?\d+)?"
)
_NUMBER = r"[-+]?((\d+|[1-9]\d{{0,2}}({1}\d{{3}})+)({0}\d*)?|{0}\d+)(e[-+]?\d+)?|[-+]?inf(inity)?"
_MARKS = {".": (r"\.", ","), ",": (",", r"\.")}


def looks_numeric(column: pd.Series) -> bool:
    """Whether most values are numbers; the rest are then reported as faults, not taken for categories."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        return False
    if types.is_numeric_dtype(column):
        return True
    text = _number_text(column, ()).dropna()
    if _plain(text) is not None:
        return True
    is_number = text.str.fullmatch(r"[^\w\s]?[-+]?[\d.,]+(e[-+]?\d+)?[%€]?")
    numbers, words = text[is_number].nunique(), text[~is_number].nunique()
    # Most rows of a laboratory's column may say ND.
    return is_number.mean() > 0.5 or numbers >= max(_MANY_NUMBERS, 4 * words)


def read_numbers(
    columns: Mapping[str, pd.Series],
    missing: Mapping[str, Sequence[str]],
    decimal: str | None = None,
    codes: Mapping[str, Mapping[str, float]] | None = None,
) -> dict[str, Array]:
    """Each column as floats, with blanks and its declared `missing` values as NaN, and its `codes` as what they mean.

    Columns of one table are read together, because any of them may show which decimal mark the table uses.
    """
    codes = codes or {}
    texts = _number_texts(columns, {name: [*missing.get(name, ()), *codes.get(name, ())] for name in columns})
    mark = decimal or _decimal_mark(texts) or "."
    numbers = {}
    for name, column in columns.items():
        read = _parse(name, texts[name], mark) if name in texts else column.to_numpy(float, na_value=np.nan)
        values = np.where(_is_spelled(read, missing[name]), np.nan, read) if missing.get(name) else read
        for code, number in codes.get(name, {}).items():
            spelled = _spelling(column).eq(key(code)).to_numpy() if name in texts else False
            values = np.where(spelled | _is_spelled(read, [code]), number, values)
        numbers[name] = values
    return numbers


def answers_among(words: Iterable[str]) -> dict[str, float]:
    """The codes for those that say yes or no."""
    return {word: _ANSWERS[key(word)] for word in words if key(word) in _ANSWERS}


def answers_of(column: pd.Series, missing: Sequence[str]) -> dict[str, float]:
    """Codes for a column that says nothing but yes and no. Among numbers, a "no" is a fault and not a 0."""
    words = [] if types.is_numeric_dtype(column) else _number_text(column.drop_duplicates(), missing).dropna().unique()
    return codes if len(codes := answers_among(words)) == len(words) else {}


def _is_spelled(values: Array, spellings: Sequence[str]) -> Array:
    return is_among(values, pd.to_numeric(pd.Series(spellings), errors="coerce").dropna())


def other_cells(column: pd.Series) -> pd.Series:
    """The cells of a column of numbers that are neither a number, under either decimal mark, nor blank."""
    text = _number_text(column, ()).dropna()
    either = "|".join(f"(?:{_NUMBER.format(*marks)})" for marks in _MARKS.values())
    return column[text.index[~text.str.fullmatch(either)]].astype("str").str.strip()


def is_filled(column: pd.Series, missing: Sequence[str]) -> Array:
    """Whether each cell of a number column is no gap. Text that is no number counts as filled, and is not refused."""
    if types.is_numeric_dtype(column):
        return ~np.isnan(read_numbers({"": column}, {"": missing})[""])
    return _number_text(column, missing).notna().to_numpy()


def find_decimal_mark(columns: Mapping[str, pd.Series], missing: Mapping[str, Sequence[str]]) -> str | None:
    """The decimal mark that these columns show; None if no comma makes it matter."""
    return _decimal_mark(_number_texts(columns, missing))


def read_categories(column: pd.Series, missing: Sequence[str] = ()) -> pd.Categorical:
    """The column with one spelling per category, in sorted order, and blanks as gaps."""
    codes, spellings = pd.factorize(column)
    keys = [key(spelling) for spelling in spellings]
    levels = pd.Index(sorted(set(keys) - {*BLANKS, *map(key, missing)}), dtype="str")
    return pd.Categorical.from_codes(np.append(levels.get_indexer(keys), -1)[codes], levels)


def _number_texts(columns: Mapping[str, pd.Series], missing: Mapping[str, Sequence[str]]) -> dict[str, pd.Series]:
    return {
        name: _number_text(column, missing.get(name, ()))
        for name, column in columns.items()
        if not types.is_numeric_dtype(column)
    }


def _spelling(column: pd.Series) -> pd.Series:
    return column.astype("str").str.strip().str.lower()


def _number_text(column: pd.Series, missing: Sequence[str]) -> pd.Series:
    text = _spelling(column)
    text = text.mask(text.isin([*BLANKS, "-", *map(key, missing)]))
    if _plain(text) is not None:
        return text
    return text.replace(_TRUTH).str.replace("−", "-").str.replace(rf"(\d){_GAPS}(\d{{3}})", r"\1\2", regex=True)


def _plain(text: pd.Series) -> Array | None:
    """The numbers, if all are spelled as a program would. Most are, and this is far quicker than any pattern."""
    try:
        return pa.array(text, pa.large_string()).cast(pa.float64()).to_numpy(zero_copy_only=False)
    except pa.ArrowInvalid:
        return None


def _decimal_mark(texts: Mapping[str, pd.Series]) -> str | None:
    with_commas = {name: text for name, text in texts.items() if text.str.contains(",", regex=False).any()}
    if not with_commas:
        return None
    votes = {
        mark: sum(text.str.fullmatch(_SHOWS_MARK.format(*marks)).sum() for text in texts.values())
        for mark, marks in _MARKS.items()
    }
    if not any(votes.values()):
        name, text = next(iter(with_commas.items()))
        example = text[text.str.contains(",", regex=False)].iloc[0]
        raise DataError(
            f"column {name!r} holds {example!r}, where the comma may mark decimals or thousands. "
            "Set `formats: {decimal: ','}` or `formats: {decimal: '.'}` in the config."
        )
    return max(votes, key=votes.__getitem__)


def _parse(name: str, text: pd.Series, mark: str) -> Array:
    if mark == "." and (numbers := _plain(text)) is not None:
        return numbers
    wrong = text.notna() & ~text.str.fullmatch(_NUMBER.format(*_MARKS[mark]))
    if wrong.any():
        raise DataError(
            f"column {name!r} should hold numbers with {mark!r} as the decimal mark, but {wrong.sum()} values do "
            f"not, first {text[wrong].iloc[0]!r} in data row {row_number(text, wrong.to_numpy())}. "
            "In its contract, give each such code a number (`codes: {'<0.5': 0.25}`) or make it a gap "
            "(`missing_values: [UNK]`); or list the column under `columns.categorical`."
        )
    plain = text.str.replace(",", "") if mark == "." else text.str.replace(".", "").str.replace(",", ".")
    return plain.astype("float64[pyarrow]").to_numpy(float, na_value=np.nan)


def row_number(column: pd.Series, marked: Array) -> int:
    """The first marked row, counted from 1. Pieces of a file carry the file's row numbers as their index."""
    position = int(marked.argmax())
    return 1 + (int(column.index[position]) if types.is_integer_dtype(column.index) else position)
