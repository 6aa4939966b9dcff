"""The config that a model was fitted under, and how today's config differs from it."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from typing import TYPE_CHECKING

from drol.names import key

if TYPE_CHECKING:
    from drol.project.config import Config

_CALENDAR = ("period", "hemisphere")
_MEANS = " → "


@dataclass(frozen=True)
class Terms:
    """Each comparison returns the config keys that differ."""

    meaning: dict[str, str]  # what the rows are; a key that cannot matter, or is left open, is absent
    features: tuple[str, ...]  # those that the model uses
    missing_values: dict[str, tuple[str, ...]]  # by column, with its codes
    method: dict[str, str]  # how it was fitted

    @classmethod
    def of(cls, config: "Config", features: Sequence[str] | None = None) -> "Terms":
        columns, settings = config.columns, config.settings
        site = columns.site_pattern or ", ".join(map(key, columns.site_columns))
        meaning = {"columns.site": site, "columns.outcome": key(columns.outcome), "period": config.period}
        if config.period != "all":
            meaning |= {"columns.time": json.dumps(list(map(key, columns.time))), "timezone": config.timezone}
        if config.period == "season":
            meaning["hemisphere"] = config.hemisphere
        meaning |= {f"formats.{name}": value for name, value in config.formats.model_dump(exclude_none=True).items()}
        method = {
            "sources": _unordered(config.sources),
            "columns.features": _unordered(columns.features),
            "columns.categorical": _unordered(columns.categorical),
            "columns.group": key(columns.group or ""),
            "outcome_transform": config.outcome_transform,
            "model.max_fit_labels": str(config.model.max_fit_labels),
            **{f"model.{field.name}": str(getattr(settings, field.name)) for field in fields(settings)},
            "model.use_target_labels": str(config.model.use_target_labels),
            "model.calendar": "auto" if config.model.calendar is None else str(config.model.calendar),
        }
        missing_values = {
            key(name): (
                *sorted(map(key, rule.missing_values)),
                *sorted(f"{key(c)}{_MEANS}{n}" for c, n in rule.codes.items()),
            )
            for name, rule in config.contract.items()
            if rule.no_numbers
        }
        return cls(meaning, tuple(map(key, features or columns.features)), missing_values, method)

    def other_rows(self, now: "Terms") -> list[str]:
        """What makes the rows that were stored with the model useless now."""
        return _differing(self.meaning, now.meaning)

    def rows_are_reusable(self, now: "Terms") -> bool:
        """Whether a new fit can learn from those stored rows. Only their features can be read anew."""
        fixed = {
            "columns.group",
            *(f"contract.{now.meaning['columns.outcome']}.{rule}" for rule in ("missing_values", "codes")),
        }
        return not self.other_rows(now) and fixed.isdisjoint(self.changes(now))

    def same_calendar(self, now: "Terms") -> bool:
        return not set(self.other_rows(now)) & set(_CALENDAR)

    def conflicts(self, now: "Terms") -> list[str]:
        """What would make the model's predictions wrong. With any of these it is never served."""
        if found := self.other_rows(now):
            return found
        removed = set(self.features) - set(now.features)
        placeholders = [
            f"contract.{name}.{'codes' if all(_MEANS in entry for entry in differing) else 'missing_values'}"
            for name in (*self.features, self.meaning["columns.outcome"])
            if name not in removed
            and (differing := {*self.missing_values.get(name, ())} ^ {*now.missing_values.get(name, ())})
        ]
        return ["columns.features", *placeholders] if removed else placeholders

    def changes(self, now: "Terms") -> list[str]:
        """What a refit would do differently. Where nothing conflicts, the model serves until then."""
        return list(dict.fromkeys([*self.conflicts(now), *_differing(self.method, now.method)]))


def quoted(keys: Sequence[str]) -> str:
    return ", ".join(f"`{name}`" for name in keys)


def _unordered(names: Sequence[str]) -> str:
    return json.dumps(sorted(map(key, names)))


def _differing(then: Mapping[str, str], now: Mapping[str, str]) -> list[str]:
    return [name for name, value in then.items() if now.get(name, value) != value]
