"""`skysieve stars` on a whole MUSE cube, against crowdsource given the true PSF and positions."""

import json
import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from astropy.io import fits
from astropy.table import Table
from astropy.wcs import WCS

from benchmarks.floors import reading_floor
from benchmarks.measure import REPEATS, Rows, apart, command
from benchmarks.referee import SHARED, has_peer, job, peer, scene, score
from skysieve.core.threads import available_cores

RUNS = (), ("--nonnegative",), ("--no-report",)
PEER_PLANES = 48
"""Neighbours in wavelength, so that the peer's warm starts work. Its time is scaled to the cube."""


def tables(work: Path, seed: int) -> Iterator[Rows]:
    folder = scene(work, "full", seed)
    floor, rows = reading_floor(folder / "cube.fits"), []
    if has_peer("crowdsource"):
        rows.append(apart(_crowdsource, folder, work))
    outs = {options: work / f"result{index}" for index, options in enumerate(RUNS)}
    # In turns, so that a slow minute of the machine does not fall on one row.
    turns = [
        [command(*job(folder), *options, out=out) for options, out in outs.items()]
        for _ in range(REPEATS)
    ]
    for (options, out), costs in zip(outs.items(), zip(*turns, strict=True), strict=True):
        cost, figures = min(costs, key=lambda cost: cost.seconds), score(folder, out)
        rows.append(
            {
                "run": " ".join(["skysieve stars", *options]),
                "seconds": cost.seconds,
                "GB": cost.gigabytes,
                "error_over_oracle": figures["error_over_oracle"],
                "pull_rms": figures["pull_rms"],
            }
        )
    for row in rows:
        if rows[0]["run"] == "crowdsource":
            row["times faster"] = rows[0]["seconds"] / row["seconds"]
        row["over one read"] = row["seconds"] / floor
    yield rows


def _crowdsource(folder: Path, work: Path) -> dict[str, object]:
    truth = np.load(folder / "truth.npz")
    middle = len(truth["planes"]) // 2
    plane = truth["planes"][middle]
    planes = slice(plane - PEER_PLANES // 2, plane + PEER_PLANES // 2)
    _write_inputs(folder, work, planes)
    files = work / "peer.fits", work / "peer.csv", work / "peer.npz", "--psf", work / "psf.csv"
    cost = peer("run_crowdsource.py", *files, "--jobs", available_cores(), blas_threads=1)
    found, true = np.load(work / "peer.npz"), truth["flux"][:, planes]
    sigma, best = truth["oracle_error"][:, [middle]], truth["oracle_flux"][:, [middle]]
    scored = truth["seen"] & (true[:, 0] >= 5 * sigma[:, 0])

    def rms(values: np.ndarray) -> float:
        return float(np.sqrt(np.nanmean(values[scored] ** 2)))

    miss = found["flux"] - true
    return {
        "run": "crowdsource",
        "seconds": json.loads(cost.output)["wall_per_plane"] * len(truth["wave"]),
        "GB": cost.gigabytes,
        "error_over_oracle": rms(miss / sigma) / rms((best - truth["flux"][:, [plane]]) / sigma),
        "pull_rms": rms(miss / found["err"]),
    }


def _write_inputs(folder: Path, work: Path, planes: slice) -> None:
    """Some planes of the scene, with the truth that the peer is told."""
    sys.dont_write_bytecode = True
    sys.path.insert(0, str(SHARED / "referee"))
    from cubes import SCENES

    truth, told = np.load(folder / "truth.npz"), SCENES["full"]
    wave = truth["wave"]
    with fits.open(folder / "cube.fits") as hdus:
        header = hdus["DATA"].header.copy()
        header["CRVAL3"] = wave[planes.start]
        parts = [
            fits.ImageHDU(hdus[name].section[planes], header, name) for name in ("DATA", "STAT")
        ]
        fits.HDUList([fits.PrimaryHDU(), *parts]).writeto(work / "peer.fits", overwrite=True)
    catalog = Table.read(folder / "catalog.csv")
    catalog.sort("id")
    catalog["ra"], catalog["dec"] = WCS(header).celestial.pixel_to_world_values(*truth["xy"].T)
    catalog.write(work / "peer.csv", overwrite=True)
    along = np.linspace(0, 1, len(wave))
    drift = told.refraction * ((1 - along) ** 2 - 0.25)
    fwhm = np.exp(np.interp(np.log(wave), np.log(wave[[0, -1]]), np.log(told.fwhm)))
    columns = [wave, fwhm, np.interp(along, (0, 1), told.beta), 0.6 * drift, 0.8 * drift]
    Table(columns, names=("wave", "fwhm", "beta", "dx", "dy")).write(
        work / "psf.csv", overwrite=True
    )
