"""Independent tasks, on local processes or on a Dask cluster."""

import logging
import multiprocessing
import os
import signal
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, CancelledError, Future, ProcessPoolExecutor, wait
from concurrent.futures.process import BrokenProcessPool
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

from skysieve.core.errors import InputError, SkysieveError
from skysieve.core.threads import thread_count, use_threads

CONNECT_SECONDS = 10
_DIED = "its worker process died, most likely killed for lack of memory"
_UNBORN = "its worker process could not start: is the script's work under `if __name__ == ...`?"


class WorkerDiedError(SkysieveError):
    """A task has no result, since its process or its cluster was lost."""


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
    waiting = deque(enumerate(items))
    idle: list[_Worker] = []
    running: dict[Future[Result], tuple[int, _Worker]] = {}
    try:
        while waiting or running:
            while waiting and len(running) < jobs:
                (index, item), worker = waiting[0], idle.pop() if idle else _Worker()
                with suppress(BrokenProcessPool):  # it died while idle, which is no item's fault
                    running[worker.pool.submit(_interruptible, function, item)] = index, worker
                    waiting.popleft()
            future = wait(running, return_when=FIRST_COMPLETED).done.pop()
            index, worker = running.pop(future)
            if isinstance(future.exception(), BrokenProcessPool | KeyboardInterrupt):
                worker.pool.shutdown()
                yield index, WorkerDiedError(_UNBORN if worker.process_id.exception() else _DIED)
            else:
                idle.append(worker)
                yield index, future.result()
    finally:
        for _, worker in running.values():
            with suppress(BrokenProcessPool, OSError):
                os.kill(worker.process_id.result(), signal.SIGTERM)
        for worker in idle + [worker for _, worker in running.values()]:
            worker.pool.shutdown()


class _Worker:
    """A death breaks a whole pool, so each process has its own, and only its own task is lost."""

    def __init__(self) -> None:
        # Forking a process that has threads can deadlock.
        self.pool = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), _end_with_parent)
        with _deaf_to_ctrl_c():
            self.process_id = self.pool.submit(os.getpid)


@contextmanager
def _deaf_to_ctrl_c() -> Iterator[None]:
    """A terminal sends it to every process. Those started here leave it to their parent."""
    if not hasattr(signal, "pthread_sigmask"):
        yield
        return
    before = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def _interruptible[Item, Result](function: Callable[[Item], Result], item: Item) -> Result:
    """A task that is told to stop clears up first. Between tasks, a worker just ends."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        return function(item)
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)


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
    left = set(range(len(items)))
    # Dask logs a traceback for each attempt to find a lost scheduler again.
    log = logging.getLogger("distributed.client")
    level = log.level
    log.setLevel(logging.CRITICAL + 1)
    try:
        with client.as_current():
            for index, result in _dealt(client, function, items):
                left.remove(index)
                yield index, result
    except _SchedulerLostError:
        for index in sorted(left):
            yield index, WorkerDiedError(f"the scheduler at {address} was lost")
    finally:
        with suppress(Exception):
            client.close(timeout=CONNECT_SECONDS)
        log.setLevel(level)


class _SchedulerLostError(Exception):
    pass


def _dealt[Item, Result](
    client: Any, function: Callable[[Item], Result], items: Sequence[Item]
) -> Iterator[tuple[int, Result | WorkerDiedError]]:
    """Dask blames a worker's death on all that it was given, and runs again all whose results it
    held. So there are never more tasks than threads, each is let go once it is done, and one that
    is blamed in company gets another turn alone."""
    import distributed

    waiting, suspects = deque(range(len(items))), deque[int]()
    running: dict[Any, int] = {}
    accompanied: set[int] = set()
    while waiting or suspects or running:
        try:
            room = max(1, sum(client.nthreads().values())) if waiting else 1
            while (queue := waiting or suspects) and len(running) < room:
                index = queue.popleft()
                running[client.submit(function, items[index], pure=False)] = index
            accompanied.update(running.values() if len(running) > 1 else ())
            with suppress(TimeoutError):  # to see whether workers have joined
                distributed.wait(list(running), timeout=1, return_when="FIRST_COMPLETED")
        except Exception as error:
            if client.status == "running" and not isinstance(error, OSError | CancelledError):
                raise
            raise _SchedulerLostError from error
        for future in [future for future in running if future.done()]:
            index = running.pop(future)
            try:
                yield index, future.result()
            except distributed.KilledWorker:
                if index not in accompanied:
                    yield index, WorkerDiedError(_DIED)
                else:
                    accompanied.remove(index)
                    suspects.append(index)
            except CancelledError as error:
                raise _SchedulerLostError from error
            future.release()
