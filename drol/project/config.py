"""`drol.yaml`: its keys, their defaults, and messages for what is wrong with it."""

import re
from datetime import datetime
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Literal, Self
from zoneinfo import ZoneInfo, available_timezones

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, field_validator, model_validator

from drol import limits
from drol.errors import ConfigError, suggest
from drol.method.settings import Ball, Settings
from drol.names import key, shown, slug
from drol.project.periods import Calendar
from drol.project.terms import Terms
from drol.project.yaml_text import read_yaml, typed

FILE_SITE = "file_site"  # the column that a file's name gives
_NAME_LESS_ENDING = r"^(.+?)(?:\.(?:snappy|zstd|gz|gzip))?\.\w+?(?:(?<=csv|tsv|txt)\.\w+)?$"

Name = Annotated[
    str, BeforeValidator(lambda value: shown(value) if isinstance(value, str) else value), Field(min_length=1)
]
Names = Annotated[tuple[Name, ...], BeforeValidator(lambda value: [value] if isinstance(value, str) else value)]


class Section(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        known = [name for name in cls.model_fields if name != "path"]
        for name in given:
            if name not in cls.model_fields:
                raise ValueError(f"unknown key {name!r}. {suggest(str(name), known)}")
        return {name: value for name, value in given.items() if value is not None}


class Columns(Section):
    site: Annotated[Names, Field(min_length=1)] | dict[Literal["from", "pattern"], str]
    time: Names = Field((), max_length=6)
    outcome: Name
    features: Names = Field(min_length=1, max_length=limits.MAX_FEATURES)
    categorical: Names = ()
    group: Name | None = None

    @property
    def site_columns(self) -> tuple[str, ...]:
        return (FILE_SITE,) if isinstance(self.site, dict) else self.site

    @property
    def site_pattern(self) -> str | None:
        """If a file's name gives its site, the first group of this."""
        return self.site.get("pattern", _NAME_LESS_ENDING) if isinstance(self.site, dict) else None

    @field_validator("site")
    @classmethod
    def _site_can_be_found(cls, site: Any) -> Any:
        if isinstance(site, dict):
            try:
                groups = re.compile(site.get("pattern", _NAME_LESS_ENDING)).groups
            except re.error as error:
                raise ValueError(f"the pattern is no regular expression ({error}).") from None
            if site.get("from") != "file_name" or groups != 1:
                raise ValueError("write {from: file_name}, with any `pattern` holding the site in one pair of ().")
        return site

    @model_validator(mode="after")
    def _roles_are_distinct(self) -> Self:
        _refuse_repeats(self.features, "features")
        features, time = set(map(key, self.features)), set(map(key, self.time))
        site = set(map(key, self.site_columns))
        whole_site = None if self.site_columns[1:] else self.site_columns[0]
        for role, name in (("outcome", self.outcome), ("site column", whole_site), ("group column", self.group)):
            if name and key(name) in features:
                raise ValueError(f"the {role} {name!r} is also listed as a feature. Remove it from the features.")
        if site & time or key(self.outcome) in time | site:
            raise ValueError("site, time and outcome must be different columns.")
        for name in self.categorical:
            if key(name) not in features:
                raise ValueError(f"categorical column {name!r} is no feature. {suggest(name, self.features)}")
        return self


class Rule(Section):
    min: float | None = None
    max: float | None = None
    values: Names | None = None
    missing_values: Names = ()
    codes: dict[Name, float] = {}
    real_values: tuple[float, ...] = ()
    max_missing: float | None = Field(None, ge=0, le=1)

    @property
    def no_numbers(self) -> tuple[str, ...]:
        """The cells that are not read as they stand."""
        return (*self.missing_values, *self.codes)

    @model_validator(mode="after")
    def _is_satisfiable(self) -> Self:
        if self.min is not None and self.max is not None and self.min > self.max:
            raise ValueError(f"min {self.min:g} is above max {self.max:g}.")
        return self


class Formats(Section):
    decimal: Literal[".", ","] | None = None
    date_order: Literal["day_first", "month_first", "year_first"] | None = None
    time: str | None = None
    encoding: str | None = None

    @field_validator("time")
    @classmethod
    def _is_a_time_format(cls, pattern: str) -> str:
        directives = set(re.findall("%(.?)", pattern or ""))
        is_pattern = directives & set("YyG") and directives <= set("YyGVmbBdjUWaAwuHIpMSfzZ%")
        if pattern and pattern not in ("unix", "unix_ms", "excel") and not is_pattern:
            raise ValueError("write unix, unix_ms, excel, or a strftime pattern with the year, such as '%y/%m/%d'.")
        return pattern


class Prior(Section):
    center: Literal["uniform", "labels"] | dict[str, float] = "uniform"
    radius: Literal["auto"] | float = float(Ball.radius)


class Model(Section):
    """The estimator's parameters. Those left out keep the defaults in `Settings`."""

    learner: dict[str, Any] | None = None
    density_ratio: str | dict[str, Any] | None = None
    correction: str | None = None
    loss: str | None = None
    prior: Prior | None = None
    anchor: Literal["mean", "zero"] | float | dict[Literal["column"], str] | None = None
    n_folds: int | None = None
    block_hours: int | None = None
    min_leaf_rows: int | None = None
    same_days: bool | None = None
    random_state: int | None = None
    pooling: str | None = None
    calendar: bool | None = None  # by default, for the models that serve coming days
    n_jobs: int = -1
    use_target_labels: bool = False
    max_fit_labels: int = Field(200, ge=1)


class Alerts(Section):
    webhook: str | None = Field(None, repr=False)
    slack: str | None = Field(None, repr=False)
    apprise: Names = Field((), repr=False)
    blocks: Names = ()
    remind_after_days: float = Field(30, gt=0)
    retrain: bool = False


class Schedule(Section):
    retrain: str = "0 3 * * *"
    monitor: str = "0 6 * * *"


class Config(Section):
    path: Path  # of the file itself; relative locations start from its folder
    name: Name
    data: Names = Field(min_length=1)
    columns: Columns
    sources: Names = Field(min_length=1, max_length=limits.MAX_SOURCES)
    targets: Names | None = Field(None, max_length=limits.MAX_SITES)
    period: Literal["season", "quarter", "month", "year", "all"] = "season"
    timezone: str = "UTC"
    hemisphere: Literal["north", "south"] = "north"
    outcome_transform: Literal["none", "log1p"] = "none"
    contract: dict[str, Rule] = {}
    formats: Formats = Formats()
    model: Model = Model()
    alerts: Alerts = Alerts()
    schedule: Schedule = Schedule()
    monitor_days: int | None = Field(None, ge=1, le=3660)  # by default, it follows the data's cadence
    workspace: str = ".drol"
    store: str | None = None
    dask: str | None = None

    @field_validator("timezone")
    @classmethod
    def _timezone_exists(cls, name: str) -> str:
        try:
            ZoneInfo(name)
        except (KeyError, ValueError, OSError):
            raise ValueError(f"unknown time zone {name!r}. {suggest(name, sorted(available_timezones()))}") from None
        return name

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        _refuse_repeats([*self.sources, *(self.targets or ())], "sources and targets")
        _refuse_repeats(list(self.contract), "the contract")
        measured = set(map(key, self.measured))
        for name in self.contract:
            if key(name) not in measured:
                raise ValueError(f"the contract's {name!r} is no feature or outcome. {suggest(name, self.measured)}")
        if not self.columns.time and self.period != "all":
            raise ValueError(
                f"columns.time is needed to tell one {self.period} from the next. Name it, or set `period: all`."
            )
        if self.model.n_jobs == 0:
            raise ValueError("model.n_jobs cannot be 0. Use -1 for every core.")
        if self.settings.prior:
            self.settings.prior.require_known(self.sources)
        return self

    @property
    def measured(self) -> tuple[str, ...]:
        return (*self.columns.features, self.columns.outcome)

    @property
    def labels_to_fit(self) -> int:
        """How many of a target's labels may reach a fit, in each period."""
        return self.model.max_fit_labels if self.model.use_target_labels or self.settings.fits_labels else 0

    @property
    def calendar(self) -> Calendar:
        return Calendar(self.period, self.hemisphere)

    @property
    def workspace_path(self) -> Path:
        return Path(self.locate(self.workspace))

    @cached_property
    def settings(self) -> Settings:
        given = self.model.model_dump(exclude_none=True, exclude={"n_jobs", "use_target_labels", "max_fit_labels"})
        given.setdefault("calendar", self.period == "all")
        if "prior" in given:
            given["prior"] = Ball(**given["prior"])
        for name, kinds in (("learner", ["regressor", "classifier"]), ("density_ratio", ["classifier"])):
            if isinstance(given.get(name), dict):
                given[name] = _scikit_learn(kinds, **given[name])
        if isinstance(given.get("anchor"), dict):
            from drol.rows.schema import ColumnAnchor

            column = given["anchor"].get("column", "")
            if column not in self.columns.features:
                raise ValueError(f"the anchor column must be a feature. {suggest(column, self.columns.features)}")
            given["anchor"] = ColumnAnchor(column)
        return Settings(**given)

    @cached_property
    def terms(self) -> Terms:
        return Terms.of(self)

    def with_model(self, **parameters: Any) -> "Config":
        return Config.model_validate({**self.model_dump(), "model": {**self.model.model_dump(), **parameters}})

    def for_fit(self, *, forward: bool) -> "Config":
        """A forward model predicts days that no source has seen."""
        return self.with_model(same_days=False, calendar=self.model.calendar is not False) if forward else self

    def rule(self, column: str) -> Rule:
        return self._rules.get(key(column)) or Rule()

    @cached_property
    def _rules(self) -> dict[str, Rule]:
        return {key(name): rule for name, rule in self.contract.items()}

    @cached_property
    def _source_keys(self) -> set[str]:
        return set(map(key, self.sources))

    @cached_property
    def _target_keys(self) -> set[str]:
        return set(map(key, self.targets or ()))

    def locate(self, location: str) -> str:
        return location if "://" in location else str((self.path.parent / Path(location).expanduser()).resolve())

    def local_time(self, moment: datetime | None = None) -> datetime:
        """`moment`, or now, on the config's clock."""
        zone = ZoneInfo(self.timezone)
        return (datetime.fromtimestamp(moment.timestamp(), zone) if moment else datetime.now(zone)).replace(tzinfo=None)

    def is_source(self, site: str) -> bool:
        return key(site) in self._source_keys

    def may_be_target(self, site: str) -> bool:
        return self.targets is None or key(site) in self._target_keys

    def registered_name(self, site: str) -> str:
        return f"{slug(self.name)}-{slug(site)}"


def load_config(path: str | Path) -> Config:
    path = Path(path).expanduser().resolve()
    path = path / "drol.yaml" if path.is_dir() else path
    if not path.is_file():
        raise ConfigError(f"There is no config at {path}. Write one with `drol init`, or name one with -c.")
    return parse_config(read_yaml(path), path)


def parse_config(content: Any, path: Path) -> Config:
    if not isinstance(content, dict):
        raise ConfigError(f"{path.name} should hold keys such as `name:` and `data:`. Write one with `drol init`.")
    try:
        return Config.model_validate({**content, "path": path})
    except ValidationError as error:
        # Pydantic's own text quotes the input, which may be a secret.
        problems = {
            ".".join(str(part) for part in problem["loc"] if "[" not in str(part)): problem["msg"]
            for problem in reversed(error.errors()[:8])
        }
        lines = [
            ": ".join(filter(None, [where, what.removeprefix("Value error, ")])) for where, what in problems.items()
        ]
        raise ConfigError(f"{path.name}: " + "\n".join(reversed(lines))) from None


def _refuse_repeats(names: Any, where: str) -> None:
    seen = set()
    for name in names:
        if key(name) in seen:
            raise ValueError(f"{name!r} appears twice in {where}.")
        seen.add(key(name))


def _scikit_learn(kinds: list[str], /, name: Any = "", **parameters: Any) -> Any:
    """An estimator chosen by name from scikit-learn's own list. A config cannot import anything else."""
    from sklearn.utils import all_estimators

    known = dict(all_estimators(kinds))
    if str(name) not in known:
        raise ValueError(f"`name` must be a scikit-learn {kinds[0]}, not {name!r}. {suggest(str(name), known)}")
    try:
        estimator = known[name](**typed(parameters))
        estimator._validate_params()
    except TypeError as error:
        raise ValueError(str(error)) from None
    return estimator
