"""Wall time and peak memory. Heavy work runs in child processes, so that each peak is its own."""

import multiprocessing
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Any

REPEATS = 3
type Rows = list[dict[str, object]]


class Unavailable(Exception):
    """A benchmark lacks the referee or a peer."""


@dataclass(frozen=True)
class Cost:
    seconds: float
    gigabytes: float
    output: str


def process(*arguments: object, env: Mapping[str, str] | None = None) -> Cost:
    with tempfile.TemporaryFile("w+") as output:
        start = time.perf_counter()
        child = subprocess.Popen(
            list(map(str, arguments)), stdout=output, env={**os.environ, **(env or {})}
        )
        _, status, usage = os.wait4(child.pid, 0)
        seconds, child.returncode = time.perf_counter() - start, os.waitstatus_to_exitcode(status)
        if child.returncode:
            raise subprocess.CalledProcessError(child.returncode, child.args)
        output.seek(0)
        return Cost(seconds, usage.ru_maxrss * 1024 / 1e9, output.read())


def command(*arguments: object, out: Path, repeats: int = 1, **options: Any) -> Cost:
    """The quickest of some runs of skysieve, as a whole process."""
    line = (sys.executable, "-m", "skysieve", *arguments, "--out", out, "--overwrite", "--quiet")
    return min((process(*line, **options) for _ in range(repeats)), key=lambda cost: cost.seconds)


def apart(function: Callable[..., Any], *arguments: object) -> Any:
    """Call a function in a process of its own."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def quickest(call: Callable[[], object], repeats: int = REPEATS) -> float:
    def once() -> float:
        start = time.perf_counter()
        call()
        return time.perf_counter() - start

    return min(once() for _ in range(repeats))


def markdown(rows: Sequence[Mapping[str, object]]) -> str:
    def cell(value: object) -> str:
        if isinstance(value, float):
            return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"
        return str(value)

    headings = list(dict.fromkeys(key for row in rows for key in row))
    lines = [headings, ["---"] * len(headings)]
    lines += [[cell(row.get(key, "")) for key in headings] for row in rows]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def span(values: Sequence[float]) -> str:
    return " to ".join(dict.fromkeys(f"{end(values):.4g}" for end in (min, max)))


def print_tables(part: str, work: Path, seed: int) -> None:
    try:
        for rows in import_module(f"benchmarks.{part}").tables(work, seed):
            print(markdown(rows), end="\n\n", flush=True)
    except Unavailable as reason:
        print(f"Skipped: {reason}", flush=True)
