"""Fans the four stages out over sources and targets, skipping whatever the store already holds."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import Any, ParamSpec, TypeVar

from prefect import Task
from prefect.futures import PrefectFuture
from prefect.task_runners import TaskRunner, ThreadPoolTaskRunner
from prefect.utilities.callables import get_call_parameters

from drol.errors import ConfigError, ServiceError
from drol.fingerprint import METHOD_VERSION
from drol.io.store import Store, model_name
from drol.method.pooling import poolable, shared_fingerprint
from drol.method.screening import broken_notes
from drol.parallel import threads_each
from drol.project.config import Config
from drol.project.ledger import Build, Fit, Ingested, TargetModel, TargetRows
from tasks import stages

P = ParamSpec("P")
T = TypeVar("T")

# A task costs the server about 40 ms, more than a small site's work, so sites share tasks.
_SITES_PER_TASK = 10
_WORKER_SECONDS = 600


class Workers:
    """Runs tasks side by side, on this machine's cores or on the config's Dask cluster."""

    def __init__(self, runner: TaskRunner[Any], count: int) -> None:
        self._runner, self.count = runner, count

    def submit(self, task: Task[P, T], *arguments: P.args, **options: P.kwargs) -> PrefectFuture[T]:
        return self._runner.submit(task, get_call_parameters(task.fn, arguments, options))

    def batches(self, items: Sequence[T]) -> list[Sequence[T]]:
        count = min(len(items), max(self.count, len(items) // _SITES_PER_TASK))
        return [items[start::count] for start in range(count)]


def results(futures: Sequence[PrefectFuture[T]]) -> list[T]:
    for future in futures:  # let every task end, so that none writes after the lock is released
        future.wait()
    return [future.result() for future in futures]


@contextmanager
def workers(config: Config, lanes: int = 1) -> Iterator[Workers]:
    count = threads_each(lanes, config.model.n_jobs)
    if config.dask is None:
        with ThreadPoolTaskRunner[Any](max_workers=count) as threads:
            yield Workers(threads, count)
        return
    try:
        from prefect_dask import DaskTaskRunner
    except ImportError:
        raise ConfigError("The config names a Dask scheduler. Install drol with its `dask` extra.") from None
    with ExitStack() as stack:
        try:
            cluster = stack.enter_context(DaskTaskRunner(address=config.dask))
            cluster.client.wait_for_workers(1, timeout=_WORKER_SECONDS)
        except OSError:
            raise ServiceError(f"The Dask scheduler at {config.dask} does not answer, or has no worker.") from None
        yield Workers(cluster, sum(cluster.client.nthreads().values()))


def fit_sources(config: Config, pool: Workers, fit: Fit, rows: Ingested, earlier: Sequence[Build]) -> tuple[Build, int]:
    """A build with its sources' stored models and no target yet, and how many sources had to be fitted."""
    store, names = Store.of(config), tuple(stages.source_model_name(config, source) for source in rows.sources)
    missing = [source for source, name in zip(rows.sources, names, strict=True) if not store.is_sound(name)]
    threads = 1 if config.dask else max(1, pool.count // max(1, len(missing)))
    is_small = all(source.is_small for source in missing)
    batches = pool.batches(missing) if is_small else [[source] for source in missing]
    results([pool.submit(stages.fit_sources, config, rows.schema, some, threads) for some in batches])
    models = store.source_models(names)
    shared = model_name(shared_fingerprint(models)) if poolable(models, config.settings) else None
    broken = broken_notes(models, config.settings)
    build = Build(fit, rows.schema, rows.sources, names, (), rows.validation, shared, broken, METHOD_VERSION)
    same = [old for old in earlier if old.models == names and old.fit.terms.method == fit.terms.method]
    if same and (not shared or store.is_sound(shared)):
        return replace(build, network=same[0].network), len(missing)
    (network,) = results([pool.submit(stages.fit_together, config, build, 1 if config.dask else pool.count)])
    return replace(build, network=network), len(missing)


def weigh_targets(
    config: Config, pool: Workers, build: Build, targets: Sequence[TargetRows], earlier: Sequence[TargetModel]
) -> tuple[TargetModel, ...]:
    """Each target's mixture and score. Those in `earlier` that are still up to date are reused."""
    store, done, pending = Store.of(config), {}, []
    known = {(target.mixture, target.rows): target for target in earlier}
    for target in targets:
        name = stages.mixture_name(config, build.schema, build.models, target)
        if store.is_sound(name):
            done[target.site] = known.get((name, target)) or stages.scored(config, target, name)
        else:
            pending.append(target)
    if pending:
        batches = pool.batches(pending)
        pending = [target for batch in batches for target in batch]
        summarised = results([pool.submit(stages.summarise_targets, config, build, batch) for batch in batches])
        summaries = [name for names in summarised for name in names]
        corrections = results(
            [
                pool.submit(stages.correct_sources, config, build, some, pending, summaries)
                for some in pool.batches(build.sources)
            ]
        )
        work = list(zip(pending, summaries, zip(*corrections, strict=True), strict=True))
        combined = results([pool.submit(stages.combine_targets, config, build, some) for some in pool.batches(work)])
        done |= {target.site: target for batch in combined for target in batch}
    return tuple(done[target.site] for target in targets)
