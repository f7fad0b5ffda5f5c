"""Independent tasks, on local processes or on a Dask cluster."""

import multiprocessing
import os
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ProcessPoolExecutor, wait
from concurrent.futures.process import BrokenProcessPool
from functools import partial

from skysieve.core.errors import InputError, SkysieveError
from skysieve.core.threads import thread_count, use_threads

CONNECT_SECONDS = 10


class WorkerDiedError(SkysieveError):
    """A task took its process down with it."""

    def __str__(self) -> str:
        return "its worker process died, most likely killed for lack of memory"


def map_tasks[Item, Result](
    function: Callable[[Item], Result],
    items: Sequence[Item],
    *,
    jobs: int | None = None,
    scheduler: str | None = None,
) -> list[Result]:
    """`function` of each item, in order. Both must be picklable; `jobs=1` stays in this process."""
    if jobs == 1 and scheduler is None:
        return [function(item) for item in items]
    results = {}
    for index, result in finish_tasks(function, items, jobs=jobs, scheduler=scheduler):
        if isinstance(result, WorkerDiedError):
            raise result
        results[index] = result
    return [results[index] for index in range(len(items))]


def finish_tasks[Item, Result](
    function: Callable[[Item], Result],
    items: Sequence[Item],
    *,
    jobs: int | None = None,
    scheduler: str | None = None,
) -> Iterator[tuple[int, Result | WorkerDiedError]]:
    """Each item's index and result, as it finishes. A dying worker does not stop the others.

    Local tasks share out the cores among `jobs` processes. On a cluster each task takes one thread.
    """
    if jobs is not None and jobs < 1:
        raise InputError("--jobs", f"{jobs} is not a number of processes", "Give 1 or more")
    if scheduler is not None:
        return _on_cluster(partial(_with_threads, function, 1), items, scheduler)
    jobs = max(1, min(jobs or thread_count(), len(items)))
    threads = max(1, thread_count() // jobs)
    return _on_processes(partial(_with_threads, function, threads), items, jobs)


def _with_threads[Item, Result](
    function: Callable[[Item], Result], threads: int, item: Item
) -> Result:
    with use_threads(threads):
        return function(item)


def _on_processes[Item, Result](
    function: Callable[[Item], Result], items: Sequence[Item], jobs: int
) -> Iterator[tuple[int, Result | WorkerDiedError]]:
    # A death breaks a whole pool, so each process has its own, and only its own task is lost.
    waiting = deque(enumerate(items))
    idle = [_new_worker() for _ in range(jobs)]
    running: dict[Future[Result], tuple[int, ProcessPoolExecutor]] = {}
    try:
        while waiting or running:
            while waiting and idle:
                (index, item), worker = waiting.popleft(), idle.pop()
                running[worker.submit(function, item)] = index, worker
            future = wait(running, return_when=FIRST_COMPLETED).done.pop()
            index, worker = running.pop(future)
            died = isinstance(future.exception(), BrokenProcessPool)
            idle.append(_new_worker() if died else worker)
            yield index, WorkerDiedError() if died else future.result()
    finally:
        for worker in idle + [worker for _, worker in running.values()]:
            worker.shutdown()


def _new_worker() -> ProcessPoolExecutor:
    # Forking a process that has threads can deadlock.
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), _end_with_parent)


def _end_with_parent() -> None:
    """A worker that outlived a killed run would write over the run that resumes it."""

    def watch() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


def _on_cluster[Item, Result](
    function: Callable[[Item], Result], items: Sequence[Item], address: str
) -> Iterator[tuple[int, Result | WorkerDiedError]]:
    try:
        import distributed
    except ImportError as error:
        remedy = "Install skysieve with its 'dask' extra"
        raise InputError("--scheduler", "Dask is not installed", remedy) from error
    try:
        client = distributed.Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        remedy = "Give the address that `dask scheduler` prints"
        raise InputError("--scheduler", f"no scheduler answers at {address}", remedy) from error
    with client:
        futures = client.map(function, list(items), pure=False)
        index = {future.key: position for position, future in enumerate(futures)}
        for future in distributed.as_completed(futures, loop=client.loop):
            try:
                yield index[future.key], future.result()
            except distributed.KilledWorker:
                yield index[future.key], WorkerDiedError()
