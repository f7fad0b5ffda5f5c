"""Threads within one run."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar, copy_context
from functools import cache
from typing import Any

from threadpoolctl import ThreadpoolController

from skysieve.core.errors import InputError

_THREADS: ContextVar[int | None] = ContextVar("threads", default=None)


def available_cores() -> int:
    """The cores that this process may use, which under a scheduler is not the whole node."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def thread_count() -> int:
    """The threads that the calling code may use, for example as ducc0's `nthreads`."""
    return _THREADS.get() or available_cores()


@contextmanager
def use_threads(count: int | None) -> Iterator[None]:
    """Set `thread_count`. BLAS gets one thread, since the work is split above it."""
    if count is not None and count < 1:
        raise InputError("--threads", f"{count} is not a number of threads", "Give 1 or more")
    token = _THREADS.set(count or _THREADS.get())
    try:
        with _libraries().limit(limits=1, user_api="blas"):
            yield
    finally:
        _THREADS.reset(token)


def thread_map[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item]
) -> list[Result]:
    """`function` of each item, in order. Inside `function`, `thread_count()` is 1."""
    if thread_count() == 1:
        return [function(item) for item in items]
    pool = ThreadPoolExecutor(thread_count())
    context = copy_context()
    context.run(_THREADS.set, 1)
    try:
        return list(pool.map(lambda item: context.copy().run(function, item), items))
    finally:
        pool.shutdown(cancel_futures=True)


def over_items[Item, Result](work: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """`thread_map`, which starts no thread for a single item."""
    return thread_map(work, items) if len(items) > 1 else list(map(work, items))


def share_out(work: Callable[[int, int], object], size: int, least: int) -> None:
    """`work(start, stop)` over range(size), in as many threads as can have `least` items each."""
    shares = max(min(thread_count(), size // max(least, 1)), 1)
    over_items(lambda n: work(n * size // shares, (n + 1) * size // shares), range(shares))


@contextmanager
def meanwhile[Result](work: Callable[[], Result]) -> Iterator[Callable[[], Result]]:
    """Yields a function that gives the result of `work`, begun at once if there are threads."""
    if thread_count() == 1:
        yield cache(work)
        return
    with ThreadPoolExecutor(1) as pool:
        yield pool.submit(copy_context().run, work).result


@cache
def _libraries() -> Any:
    if os.environ.get("OPENBLAS_NUM_THREADS") != "1":
        import scipy.linalg  # noqa: F401  (its BLAS must be loaded to be found)

    return ThreadpoolController()
