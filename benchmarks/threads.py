"""Two threads against one on a whole MUSE cube, beside the most that the cores could give."""

import json
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
from astropy.io import fits

import skysieve
from benchmarks.measure import REPEATS, Rows, apart, command
from benchmarks.referee import job, scene

OUTPUT_STAGES = ("writing", "report")


def tables(work: Path, seed: int) -> Iterator[Rows]:
    folder = scene(work, "full", seed)
    runs = {
        "extract_spectra": partial(_from_python, folder),
        "skysieve stars --no-report": partial(_from_shell, folder, work, "--no-report"),
        "skysieve stars": partial(_from_shell, folder, work),
    }
    times = {(name, threads): [] for name in runs for threads in (1, 2)}
    pairs = []
    for _ in range(REPEATS):  # in turns, so that a slow minute of the machine falls on all
        for (name, threads), found in times.items():
            found.append(runs[name](threads=threads))
        with ThreadPoolExecutor(2) as pool:
            pairs.append(max(pool.map(runs["extract_spectra"], (1, 1)))[0] / 2)
    cores = min(times["extract_spectra", 1])[0] / min(pairs)
    rows: Rows = []
    for name in runs:
        (one, serial), (two, _) = (min(times[name, threads]) for threads in (1, 2))
        rows.append(
            {
                "run": name,
                "one thread, s": one,
                "two threads, s": two,
                "ratio": one / two,
                "start-up and output, s": serial,
                "ratio at most": one / (serial + (one - serial) / cores),
            }
        )
    yield rows
    alone, shared = (fits.getdata(work / f"result{n}" / "spectra.fits", "FLUX") for n in (1, 2))
    yield [{"largest change of a flux": float(np.nanmax(np.abs(shared - alone)))}]


def _from_python(folder: Path, threads: int) -> tuple[float, float]:
    return apart(_extract, folder, threads), 0.0


def _extract(folder: Path, threads: int) -> float:
    field = skysieve.simulate_stars(size=64, planes=40, stars=60)
    skysieve.extract_spectra(field.cube, field.catalog)  # loads the modules and the kernels
    start = time.perf_counter()
    skysieve.extract_spectra(folder / "cube.fits", folder / "catalog.csv", threads=threads)
    return time.perf_counter() - start


def _from_shell(folder: Path, work: Path, *options: str, threads: int) -> tuple[float, float]:
    """The whole time, and the part of it outside the extraction."""
    out = work / f"result{threads}"
    seconds = command(*job(folder), *options, "--threads", threads, out=out).seconds
    stages = json.loads((out / "summary.json").read_text())["seconds"]
    return seconds, seconds - sum(stages[name] for name in stages if name not in OUTPUT_STAGES)
