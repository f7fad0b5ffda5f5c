"""Observed cubes, scored by the referee's figures that need no truth."""

import runpy
import shutil
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from subprocess import CalledProcessError

from benchmarks.measure import Rows, Unavailable, command
from benchmarks.referee import SHARED

SINGLE = ("kmos", "kcwi", "nfm")
CORNERS = {
    "m2": [(0, 0), (50, 0), (0, 50), (50, 50)],
    "bulge": [(100, 100), (10, 10), (180, 30), (40, 180)],
}


def tables(work: Path, seed: int) -> Iterator[Rows]:
    if not (SHARED / "referee").is_dir():
        raise Unavailable("it needs the referee and its data, in ../shared")
    referee = runpy.run_path(str(SHARED / "referee" / "real.py"))

    def row(name: str, listed: bool = True, **cut: tuple[int, int]) -> dict[str, object]:
        label = " ".join([name, *(f"at {x}, {y}" for x, y in cut.values())])
        folder, out = work / "observed", work / "observed-result"
        referee["make"](name, folder, **cut)
        catalog, seconds = ("--catalog", folder / "catalog.csv") * listed, None
        shutil.rmtree(out, ignore_errors=True)
        with suppress(CalledProcessError):  # a result that is not trusted is still scored
            seconds = command("stars", folder / "cube.fits", *catalog, out=out).seconds
        label += "" if listed else ", no catalogue"
        return {"cube": label, **referee["score"](folder, out), "seconds": seconds}

    yield [row(name, listed) for name in SINGLE for listed in (True, False)]
    yield [row(f"{name}-pair") for name in SINGLE]
    for name, corners in CORNERS.items():
        yield [row(name, corner=corner) for corner in corners]
