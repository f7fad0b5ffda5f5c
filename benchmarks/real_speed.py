"""Observed and difficult fields against plain simulated ones, as whole commands."""

import runpy
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from astropy.io import fits

from benchmarks import fields
from benchmarks.measure import Cost, Rows, apart, command
from benchmarks.referee import SHARED, job, scene

CORNERS = (20, 90), (110, 170), (170, 130)
PLANES, SEEDS = 3681, 5


def tables(work: Path, seed: int) -> Iterator[Rows]:
    """The plain field is timed before and after each row, since the machine's speed drifts."""
    plain = {
        "`control`": apart(fields.scene, work, "control", seed),
        "`full`": scene(work, "full", seed),
    }

    def timed(folder: Path, listed: bool = True) -> Cost:
        return command(*job(folder)[: 4 if listed else 2], out=work / "result")

    def row(name: str, folders: list[Path], against: str, listed: bool = True) -> dict[str, object]:
        bases, rows = [timed(plain[against]).seconds], []
        for folder in folders:
            cost = timed(folder, listed)
            bases.append(timed(plain[against]).seconds)
            own = {"work": name, "seconds": cost.seconds, "GB": cost.gigabytes}
            base = min(bases[-2:])
            rows.append(
                own | {"against": against, "its seconds": base, "ratio": cost.seconds / base}
            )
        return max(rows, key=lambda each: each["ratio"])

    timed(plain["`control`"])  # which compiles the kernels
    rows = [
        row(f"`bulge` at {x}, {y}", [apart(_bulge, work / f"bulge-{x}-{y}", (x, y))], "`control`")
        for x, y in CORNERS
    ]
    whole = apart(_whole_bulge, work / "whole-bulge")
    rows.append(row(f"The whole bulge image as {PLANES:,} planes", [whole], "`full`"))
    for name, folder in plain.items():
        rows.append(row(f"{name} with no catalogue", [folder], name, listed=False))
    for name in ("nfm-sparse", "nfm-wide", "nebula", "seam"):
        folders = [apart(fields.scene, work, name, seed + step) for step in range(SEEDS)]
        rows.append(row(f"`{name}`, worst of five", folders, "`control`"))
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
