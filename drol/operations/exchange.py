"""The folder of files that federated parties hand to each other, and what makes one acceptable."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from drol import limits
from drol.errors import ConfigError, RecordError, suggest
from drol.fingerprint import fingerprint
from drol.io import codec
from drol.io.paths import replacing
from drol.io.store import SUFFIX
from drol.io.tables.dataset import schema_of
from drol.method import stages
from drol.method.records import Correction, SourceModel, TargetSummary
from drol.method.settings import Settings
from drol.names import key, slug
from drol.project.config import Config
from drol.project.ledger import Parcel, Validation, build_label

_PROTOCOL = 1  # raise it only when files of two releases can no longer be combined
_CONTENT = {"model": SourceModel, "summary": TargetSummary, "correction": Correction}
_FORBIDDEN = ("packed", "skops", "Estimators", "Table")  # whatever could hold rows or cannot be read by eye


def open_parcel(path: Path) -> Parcel:
    try:
        if path.stat().st_size > limits.MAX_EXCHANGE_BYTES:
            raise RecordError(f"it is larger than the limit of {limits.MAX_EXCHANGE_BYTES:,} bytes")
        parcel = codec.decode(path.read_bytes(), forbidden=_FORBIDDEN)
        if not isinstance(parcel, Parcel):
            raise RecordError("it is no exchange file")
    except (RecordError, ConfigError, OSError) as error:
        raise RecordError(f"{path.name} is refused: {error}. Ask its sender for a new one.") from None
    return parcel


class Exchange:
    def __init__(self, config: Config, folder: str | None, period: str | None) -> None:
        if period is None and config.period != "all":
            raise ConfigError("Name the period that all parties are working on, with --period.")
        name = (period or "all").removesuffix("-forward")
        self.forward, self.period = name != (period or "all"), config.calendar.parse(name)
        self.label = build_label(config.calendar.name(self.period), forward=self.forward)
        self.folder = Path(config.locate(folder or "exchange")) / self.label
        self.config = _federated(config.for_fit(forward=self.forward))
        self.schema = schema_of(config)

    def source_named(self, site: str) -> str:
        for source in self.config.sources:
            if key(source) == key(site):
                return source
        raise ConfigError(f"{site!r} is no source in the config. {suggest(site, self.config.sources)}")

    def path(self, kind: str, *sites: str) -> Path:
        return self.folder / ".".join([kind, *map(slug, sites), SUFFIX[1:]])

    def send(
        self,
        kind: str,
        sites: tuple[str, ...],
        validation: Validation,
        content: SourceModel | TargetSummary | Correction,
    ) -> Path:
        """Write one file, of what came through `drol.method.gate`. The first of `sites` sends it."""
        parcel = Parcel(self.config.name, self.label, sites[0], self._agreement(kind), validation, content)
        with replacing(self.path(kind, *sites)) as scratch:
            scratch.write_bytes(b"".join(codec.encode(parcel, text=True)))
        return self.path(kind, *sites)

    def receive(self, kind: str, *sites: str) -> Parcel:
        path = self.path(kind, *sites)
        if not path.exists():
            raise RecordError(f"{path.name} from {sites[0]!r} is not in {self.folder} yet. See `drol federate status`.")
        parcel = open_parcel(path)
        problems = {
            f"it belongs to {parcel.project!r}, {parcel.period}": (parcel.project, parcel.period)
            != (self.config.name, self.label),
            f"it is not the {kind} of {sites[0]!r}": slug(parcel.sender) != slug(sites[0])
            or not isinstance(parcel.content, _CONTENT[kind]),
            "it was made with other columns or model settings": parcel.agreement != self._agreement(kind),
        }
        for problem in (problem for problem, found in problems.items() if found):
            raise RecordError(f"{path.name} is refused: {problem}. Ask its sender for a new one.")
        return parcel

    def models(self) -> list[SourceModel]:
        return [codec.expect(self.receive("model", source).content, SourceModel) for source in self.config.sources]

    def targets(self) -> list[str]:
        """The config's targets or, if it lists none, whoever has sent a summary."""
        if self.config.targets is not None:
            return list(self.config.targets)
        return [open_parcel(path).sender for path in sorted(self.folder.glob(f"summary.*{SUFFIX}"))]

    def summary(self, target: str, models: list[SourceModel]) -> TargetSummary:
        """The target's summary as sent, once it is known to cover the present models."""
        summary = codec.expect(self.receive("summary", target).content, TargetSummary)
        try:
            stages.narrow(summary, [], models, self.config.settings)
        except RecordError:
            raise RecordError(
                f"{self.path('summary', target).name} is stale: the models changed. {target} must summarise again."
            ) from None
        return summary

    def correction(self, source: str, summary: TargetSummary) -> Correction | None:
        """None if the source sent nothing."""
        path = self.path("correction", source, summary.site)
        if not path.exists():
            return None
        correction = codec.expect(self.receive("correction", source, summary.site).content, Correction)
        if correction.summary != summary.fingerprint or not set(self.config.sources) <= set(correction.models):
            raise RecordError(
                f"{path.name} is stale: it answers an earlier summary. Have {source} correct again, or remove it."
            )
        return correction

    def turns(self) -> Iterator[dict[str, str]]:
        """One row per step: "done", "to do" (its party's turn), or "waiting" for an earlier step."""

        def attempt(
            site: str, step: str, ready: bool, load: Any, *arguments: Any, target: str = ""
        ) -> tuple[dict[str, str], Any]:
            content, detail = None, ""
            kind = {"fit": "model", "summarise": "summary", "correct": "correction"}[step]
            if ready and self.path(kind, site, *filter(None, [target])).exists():
                try:
                    content = load(*arguments)
                except RecordError as error:
                    detail = str(error)
            state = "done" if content else "to do" if ready else "waiting"
            return {"site": site, "step": step, "for": target, "state": state, "detail": detail}, content

        fits = [attempt(source, "fit", True, self.receive, "model", source) for source in self.config.sources]
        yield from (row for row, _ in fits)
        models = [parcel.content for _, parcel in fits if parcel]
        ready = len(models) == len(fits)
        for target in self.targets() or ["(a target)"]:
            row, summary = attempt(target, "summarise", ready, self.summary, target, models)
            yield row
            for source in self.config.sources:
                yield attempt(source, "correct", summary is not None, self.correction, source, summary, target=target)[
                    0
                ]

    def _agreement(self, kind: str) -> str:
        """Only what the step depends on, so that a new prior or a new party spoils no file."""
        config, schema, settings = self.config, self.schema, self.config.settings
        shared = [
            _PROTOCOL,
            [
                schema.features,
                schema.categorical,
                schema.missing_values,
                schema.transform,
                schema.anchor,
                schema.decimal,
            ],
            config.columns.outcome,
            config.period,
            config.hemisphere,
            config.timezone,
            settings.of_sources,
        ]
        shared += [schema.codes] if schema.codes else []
        if kind != "model":
            shared += [settings.anchor, settings.fits_labels]
        return fingerprint(shared, settings.density_ratio if kind == "correction" else None)


def _federated(config: Config) -> Config:
    if config.model.learner is not None:
        raise ConfigError("Only the default learner's models may leave a site. Remove model.learner from the config.")
    if config.model.density_ratio not in (None, "moments", "none"):
        raise ConfigError("That density ratio needs two sites' rows in one place. Set model.density_ratio to moments.")
    if config.settings.min_leaf_rows < Settings.min_leaf_rows:
        raise ConfigError(
            f"Figures that leave a site must cover at least {Settings.min_leaf_rows} rows. Raise model.min_leaf_rows."
        )
    return config.with_model(density_ratio=config.model.density_ratio or "moments")
