"""Observed and difficult fields against plain simulated ones, as whole commands."""

import runpy
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from astropy.io import fits

from benchmarks import fields
from benchmarks.measure import Cost, Rows, apart, command
from benchmarks.referee import SHARED, job, scene

CORNERS = (100, 100), (60, 150), (150, 70)
PLANES, SEEDS = 3681, 5


def tables(work: Path, seed: int) -> Iterator[Rows]:
    def timed(folder: Path, listed: bool = True, repeats: int = 1) -> Cost:
        return command(*job(folder)[: 4 if listed else 2], out=work / "result", repeats=repeats)

    def row(name: str, costs: list[Cost], against: str, base: Cost) -> dict[str, object]:
        worst = max(costs, key=lambda cost: cost.seconds)
        own = {"work": name, "seconds": worst.seconds, "GB": worst.gigabytes}
        ratio = worst.seconds / base.seconds
        return own | {"against": against, "its seconds": base.seconds, "ratio": ratio}

    small, full = apart(fields.scene, work, "control", seed), scene(work, "full", seed)
    control, whole = timed(small, repeats=3), timed(full, repeats=2)
    rows = []
    for x, y in CORNERS:
        cost = timed(apart(_bulge, work / f"bulge-{x}-{y}", (x, y)))
        rows.append(row(f"`bulge` at {x}, {y}", [cost], "`control`", control))
    cost = timed(apart(_whole_bulge, work / "whole-bulge"))
    rows.append(row(f"The whole bulge image as {PLANES:,} planes", [cost], "`full`", whole))
    for name, folder, base in (("`control`", small, control), ("`full`", full, whole)):
        rows.append(row(f"{name} with no catalogue", [timed(folder, listed=False)], name, base))
    for name in ("nfm-sparse", "nfm-wide", "nebula", "seam"):
        folders = [apart(fields.scene, work, name, seed + step) for step in range(SEEDS)]
        rows.append(
            row(f"`{name}`, worst of five", list(map(timed, folders)), "`control`", control)
        )
    yield rows


def _bulge(folder: Path, corner: tuple[int, int], side: int = 120) -> Path:
    runpy.run_path(str(SHARED / "referee" / "real.py"))["make"](
        "bulge", folder, corner=corner, side=side
    )
    return folder


def _whole_bulge(folder: Path) -> Path:
    """The referee's scene, uncut, with fresh noise in every plane."""
    cube, made = folder / "cube.fits", folder / "made"
    if made.exists():
        return folder
    _bulge(folder, (0, 0), side=10**4)
    with fits.open(cube, memmap=False) as hdus:
        headers, variance = [hdu.header for hdu in hdus[1:]], hdus["STAT"].data[0]
    image, rng = (
        fits.getdata(SHARED / "data/crowded/muse_bulge_white.fits"),
        np.random.default_rng(0),
    )
    cube.unlink()
    planes = (lambda: rng.normal(image, np.sqrt(variance)), lambda: variance)
    for header, plane in zip(headers, planes, strict=True):
        header.update(NAXIS3=PLANES, CRVAL3=4750.0)
        with fits.StreamingHDU(str(cube), header) as stream:
            for _ in range(PLANES):
                stream.write(plane().astype(np.float32))
    made.touch()
    return folder
