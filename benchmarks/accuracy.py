"""The referee's figures for every scene, with default settings: their range over some seeds."""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from benchmarks.measure import Rows, command, span
from benchmarks.referee import CUBES, SHARED, job, referee, scene, score

SEEDS = 3
SKIES = ("patch", "patch-faint", "patch-uneven", "sky", "polarised", "archive", "varying")


def tables(work: Path, seed: int) -> Iterator[Rows]:
    out = work / "result"

    def row(name: str, *options: str) -> dict[str, object]:
        scores = []
        for each in range(seed, seed + (1 if name == "full" else SEEDS)):
            folder = scene(work, name, each)
            command(*job(folder), *options, "--no-report", out=out)
            scores.append(score(folder, out))
        return {"scene": " ".join([name, *options]), **_ranges(scores)}

    chapter = [("--method", method) for method in ("lsq-grd-fast", "lsq-grd", "nmf")]
    yield [
        *map(row, CUBES),
        *(row("small", *options) for options in [("--nonnegative",), *chapter]),
    ]
    yield [*map(row, SKIES), row("patch", "--method", "lagged")]
    real = []
    for name in ("run.toml", "run-full.toml"):
        command("maps", SHARED / "data/wmap" / name, "--no-report", out=out)
        real.append({"real sky": name, **json.loads(referee("wmap.py", out))})
    yield real


def _ranges(scores: Sequence[dict[str, Any]]) -> dict[str, str]:
    found: dict[str, list[float]] = {}
    for figures in scores:
        for key, value in figures.items():
            if isinstance(value, dict):
                found.setdefault("pull", []).append(value["pull"])
                found.setdefault("error_over_bound", []).append(value["error_over_bound"])
                kind = "temperature" if "temperature" in key else "index"
                found.setdefault(f"{kind} miss", []).append(abs(value["miss"]))
            else:
                found.setdefault(key, []).append(value)
    return {key: span(values) for key, values in found.items()}
