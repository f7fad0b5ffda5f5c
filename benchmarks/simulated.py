"""Inputs from skysieve's own simulator, and how well a result matches their truth."""

from pathlib import Path

import numpy as np
from astropy.io import fits
from astropy.table import Table
from scipy.spatial import KDTree

import skysieve
from benchmarks.measure import command
from skysieve.maps.outputs.write import read_written_map


def options(settings: dict[str, object]) -> list[str]:
    """Keywords as a command line."""
    named = ((f"--{key.replace('_', '-')}", value) for key, value in settings.items())
    return [
        str(word) for name, value in named for word in ([name] if value is True else [name, value])
    ]


def simulated(work: Path, kind: str, **settings: object) -> Path:
    """Made once, and kept."""
    folder = work / "-".join([kind, *(f"{key}{value}" for key, value in settings.items())])
    if not folder.exists():
        command("simulate", kind, *options(settings), out=folder)
    return folder


def pull_rms(folder: Path, out: Path) -> float:
    """The rms of (result - truth) / error, over the spectra or the CMB map. It should be near 1."""
    result = skysieve.read_result(out)
    if isinstance(result, skysieve.StarResult):
        stars, truth = (
            Table.read(folder / "truth.fits", "STARS"),
            fits.getdata(folder / "truth.fits", "FLUX"),
        )
        tree = KDTree(np.column_stack([stars["x"], stars["y"]]))
        rows = tree.query(np.column_stack([result.stars["x"], result.stars["y"]]))[1]
        single = np.asarray(result.stars["members"]) <= 1
        pulls = ((result.flux - truth[rows]) / result.error)[single]
    else:
        truth = read_written_map(folder / "truth/cmb.fits")[1]["SIGNAL"]
        miss = result.maps["cmb"] - truth
        pulls = (miss - np.nanmean(miss)) / result.errors["cmb"]
    return float(np.sqrt(np.nanmean(pulls**2)))
