"""How an extraction's time and memory grow with its input."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
from astropy.table import Table, vstack

from benchmarks import fields
from benchmarks.measure import Cost, Rows, apart, command
from benchmarks.referee import job
from benchmarks.simulated import pull_rms, simulated

BASE = {"size": 200, "planes": 368, "stars": 400}
CASES = {
    "200 x 200 x 368, 400 stars": {},
    "10 times the planes": {"planes": 3680},
    "10 times the stars": {"stars": 4000},
    "10 times the area, and its stars": {"size": 632, "stars": 4000},
    "a catalogue of a million rows": {},
}
SIDE = 64
WAVES = {
    "nebula": ((6400.0, 1.25, 300), (4750.0, 1.25, 3000)),
    "nfm-sparse": ((4760.0, 46.0, 100), (4760.0, 4.6, 1000)),
}
"""Of the referee's scenes, at first and with ten times the planes: first, step and count."""


def tables(work: Path, seed: int) -> Iterator[Rows]:
    out, rows = work / "result", []
    for name, change in CASES.items():
        folder = simulated(work, "stars", seed=seed, **(BASE | change))
        catalog = folder / "catalog.csv"
        if "million" in name:
            catalog = apart(_widen, catalog, work / f"million-{seed}.csv")
        line = "stars", folder / "cube.fits", "--catalog", catalog, "--no-report"
        rows.append(_row(name, command(*line, out=out, repeats=2), rows))
        rows[-1]["pull_rms"] = apart(pull_rms, folder, out)
    yield rows
    for scene in WAVES:
        yield difficult(work, scene, seed)


def difficult(work: Path, scene: str, seed: int) -> Rows:
    (short, long), rows = WAVES[scene], []
    for name, sizes in {
        f"`{scene}`, {SIDE} x {SIDE} x {short[2]}": (SIDE, short),
        "10 times the planes": (SIDE, long),
        "10 times the stars": (SIDE, short, 10),
        "10 times the area, and its stars": (round(SIDE * 10**0.5), short),
    }.items():
        folder = apart(fields.resized, work, scene, seed, *sizes)
        rows.append(_row(name, command(*job(folder), "--no-report", out=work / "result"), rows))
    return rows


def _row(name: str, cost: Cost, earlier: Rows) -> dict[str, object]:
    row = {"input": name, "seconds": cost.seconds, "GB": cost.gigabytes}
    first = earlier[0] if earlier else row
    return row | {
        "time, over the first": cost.seconds / first["seconds"],
        "memory, over the first": cost.gigabytes / first["GB"],
    }


def _widen(catalog: Path, out: Path) -> Path:
    """Add stars from one to ten arcminutes away."""
    if not out.exists():
        near, rng = Table.read(catalog), np.random.default_rng(0)
        far = near[rng.integers(len(near), size=10**6 - len(near))]
        step = rng.uniform(1, 10, len(far)) / 60 * np.exp(2j * np.pi * rng.random(len(far)))
        far["ra"] += step.real / np.cos(np.radians(far["dec"]))
        far["dec"] += step.imag
        far["id"] = near["id"].max() + 1 + np.arange(len(far))
        vstack([near, far]).write(out)
    return out
