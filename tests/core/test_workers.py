import logging
import os

import dask
import pytest

from skysieve.core.errors import InputError
from skysieve.core.threads import thread_count, thread_map, use_threads
from skysieve.core.workers import WorkerDiedError, finish_tasks, map_tasks


def test_processes_keep_the_order():
    assert map_tasks(abs, [-3, 2, -1], jobs=2) == [3, 2, 1]


def test_a_dead_process_costs_only_its_own_task():
    tasks = ["1 + 1", "__import__('os')._exit(1)", "__import__('os').getpid()"]
    results = dict(finish_tasks(eval, tasks, jobs=1))
    assert results[0] == 2
    assert isinstance(results[1], WorkerDiedError)
    assert results[2] != os.getpid()


def test_threads_keep_the_order_and_do_not_multiply():
    with use_threads(2):
        assert thread_count() == 2
        assert thread_map(lambda i: (i, thread_count()), range(5)) == [(i, 1) for i in range(5)]


def test_no_threads_or_jobs_is_refused():
    with pytest.raises(InputError, match="--threads"), use_threads(0):
        pass
    with pytest.raises(InputError, match="--jobs"):
        map_tasks(abs, [1], jobs=0)


@pytest.fixture
def cluster():
    from distributed import LocalCluster

    local = {"host": "127.0.0.1", "dashboard_address": None, "silence_logs": logging.CRITICAL}
    with (
        dask.config.set({"distributed.scheduler.allowed-failures": 0}),
        LocalCluster(n_workers=1, threads_per_worker=2, **local) as made,
    ):
        yield made


def test_on_a_cluster_only_the_task_that_kills_its_worker_is_blamed(cluster, tmp_path):
    log = f"open({str(tmp_path / 'log')!r}, 'a', 1).write"
    tasks = [f"{log}('a\\n')", f"{log}('b\\n')", "__import__('time').sleep(0.5)"]
    tasks += ["__import__('time').sleep(0.2) or __import__('os')._exit(1)", "4"]
    results = dict(finish_tasks(eval, tasks, scheduler=cluster.scheduler_address))
    assert isinstance(results.pop(3), WorkerDiedError)
    assert results == {0: 2, 1: 2, 2: None, 4: 4}
    assert sorted((tmp_path / "log").read_text().split()) == ["a", "b"]
