"""What drol raises. A message names the place, what was found and what to do."""

from collections.abc import Iterable
from difflib import get_close_matches


class DrolError(ValueError):
    """Bad input that the user can correct."""


class ConfigError(DrolError):
    """A setting is wrong."""


class DataError(DrolError):
    """A table cannot be used."""


class ContractError(DataError):
    """The data break their contract."""


class RecordError(DrolError):
    """A stored or exchanged record is missing, damaged or does not fit the others."""


class ServiceError(RuntimeError):
    """A server or a disk that drol depends on failed."""


class SolverError(RuntimeError):
    """The optimiser did not reach a solution that passes the optimality check."""


class DrolWarning(UserWarning):
    """The result stands, but needs a look."""


def suggest(word: str, known: Iterable[str]) -> str:
    """A sentence that offers the nearest of `known`, or lists them."""
    options = {option.casefold(): option for option in known}
    nearest = get_close_matches(word.casefold(), options, n=1)
    return f"Did you mean {options[nearest[0]]!r}?" if nearest else f"Known: {listing(options.values()) or 'none'}."


def listing(names: Iterable[object], most: int = 12) -> str:
    """Names joined for a message, cut short when there are many."""
    texts = [str(name) for name in names]
    return ", ".join(texts[:most]) + (f" and {len(texts) - most} more" if len(texts) > most else "")
