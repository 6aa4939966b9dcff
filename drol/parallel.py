"""Keeps every core busy without oversubscribing any."""

import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager
from contextvars import copy_context
from functools import cache
from typing import Any

from joblib import effective_n_jobs
from threadpoolctl import ThreadpoolController


def cores(n_jobs: int | None = -1) -> int:
    """The number of threads that scikit-learn's `n_jobs` stands for."""
    return int(effective_n_jobs(n_jobs))


def threads_each(jobs: int, n_jobs: int | None = -1) -> int:
    """LightGBM threads for each of `jobs` fits that run side by side."""
    return max(1, cores(n_jobs) // max(jobs, 1))


class _OneCount:
    """LightGBM keeps its thread count in one global, and can crash when calls that overlap set different ones."""

    def __init__(self) -> None:
        self._lock, self._callers, self._threads = threading.Lock(), 0, 1

    @contextmanager
    def __call__(self, threads: int) -> Iterator[int]:
        """The count to use inside the block: that of the calls under way, or `threads` if there is none."""
        with self._lock:
            self._threads = self._threads if self._callers else threads
            self._callers += 1
        try:
            yield self._threads
        finally:
            with self._lock:
                self._callers -= 1


lightgbm_threads = _OneCount()


def serial_blas() -> AbstractContextManager[Any]:
    """The matrices here are small, and idle BLAS threads spin on the cores that LightGBM needs."""
    return _controller().limit(limits=1, user_api="blas")


@contextmanager
def thread_pool(n_jobs: int | None) -> Iterator[ThreadPoolExecutor]:
    with serial_blas(), ThreadPoolExecutor(cores(n_jobs)) as pool:
        yield pool


@contextmanager
def side_by_side(lanes: int) -> Iterator[Callable[..., Iterator[Any]]]:
    """A `map` that runs `lanes` calls at once, each in the caller's context. Leaving the block cancels the rest."""
    pool, context = ThreadPoolExecutor(lanes), copy_context()
    try:
        yield map if lanes == 1 else lambda call, items: pool.map(lambda item: context.copy().run(call, item), items)
    finally:
        pool.shutdown(cancel_futures=True)


@cache
def _controller() -> ThreadpoolController:
    return ThreadpoolController()
