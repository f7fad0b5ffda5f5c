"""The referee's difficult fields, and variants of them, beside its own reference extraction.

python -m benchmarks.fields [SCENE ...] [--seed 101] [--count 5] [--work DIR]
"""

import argparse
import json
import runpy
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache
from pathlib import Path
from subprocess import CalledProcessError
from typing import Any

import numpy as np
from astropy.io import fits

from benchmarks.measure import Rows, Unavailable, command, markdown
from benchmarks.referee import SHARED, job

VARIANTS: dict[str, dict[str, Any]] = {
    "nebula-dim": {"nebula": 1e-16},
    "nebula-bright": {"nebula": 1e-13},
    "nebula-sharp": {"fwhm": 0.45},
    "nebula-blurred": {"fwhm": 1.3},
    "nebula-resampled": {"faults": ("resampled",)},
}
"""Changes to the settings of `nebula`. Those in `EDITS` change its cube."""

_COMMON = ("stars", "found")
_NEBULA = ("halpha_ew_error_68", "halpha_pull_68", "halpha_5sigma", "flux_error_68", "gas_kept")
FIGURES = {
    "nebula": _NEBULA,
    "planetaries": ("planetaries_found_of_6",),
    "nfm": ("scale_blue", "scale_red", "pull_median"),
    "": ("scale_blue", "scale_red", "flux_error_68", "pull_median", "off_by_10pc_silent"),
}
"""By how a scene's name begins."""
_HALPHA = slice(128, 133)
"""The planes of `nebula` over which the gas is scored."""
_HAS_REFERENCE = ("nebula", "nfm", "seam", "saturated")


@cache
def _referee() -> dict[str, Any]:
    if not (SHARED / "referee").is_dir():
        raise Unavailable("it needs the referee, in ../shared")
    return runpy.run_path(str(SHARED / "referee" / "fields.py"))


def _damage(cube: fits.HDUList, truth: dict[str, Any], rng: np.random.Generator) -> None:
    """A slanted edge that creeps with wavelength, a hole, dead voxels and cosmic rays."""
    data, noise = cube["DATA"].data, np.sqrt(cube["STAT"].data)
    data += np.where(rng.random(data.shape) < 2e-4, rng.uniform(10, 300, data.shape) * noise, 0)
    plane, y, x = np.ogrid[: len(data), : data.shape[1], : data.shape[2]]
    gone = (x + 0.3 * y < 22 + plane / 150) | (np.hypot(x - 60, y - 35) < 6)
    data[gone | (rng.random(data.shape) < 0.01)] = np.nan
    truth["gas"] = truth["gas"] * np.isfinite(data[_HALPHA]).mean(axis=0)


def _subtract_sky(cube: fits.HDUList, truth: dict[str, Any], rng: np.random.Generator) -> None:
    """As if the nebula's median had been taken for the sky."""
    sky = np.median(cube["DATA"].data, axis=(1, 2))
    cube["DATA"].data -= sky[:, None, None]
    truth["gas"] = truth["gas"] - sky[_HALPHA].sum()


def _add_emission(cube: fits.HDUList, truth: dict[str, Any], rng: np.random.Generator) -> None:
    """A third of the stars get H-alpha as narrow as the gas's, of 3 to 100 Angstrom."""
    scene, flux = _referee()["SCENES"]["nebula"], truth["flux"]
    width = 10 ** rng.uniform(0.5, 2, len(flux)) * (rng.random(len(flux)) < 1 / 3)
    profile = np.exp(-0.5 * ((scene.wavelength - 6562.8) / 1.2) ** 2) / (1.2 * np.sqrt(2 * np.pi))
    lines = np.outer(width * np.median(flux, axis=1), profile)
    light = (lines.T @ _referee()["design"](scene, 6562.8, truth["xy"])).reshape(cube["DATA"].shape)
    variance = 1440 / scene.seconds * np.maximum(light, 0)
    cube["DATA"].data += light + np.sqrt(variance) * rng.standard_normal(light.shape)
    cube["STAT"].data += variance
    truth["flux"] = flux + lines


EDITS = {"nebula-damaged": _damage, "nebula-subtracted": _subtract_sky, "nebula-be": _add_emission}
SCENES = ("nebula", "nebula-faint", "nebula-long", *VARIANTS, *EDITS, "planetaries")


def scene(work: Path, name: str, seed: int) -> Path:
    """Made once, and kept. The reference is given a cube before it is edited."""
    folder, referee = work / f"{name}-{seed}", _referee()
    if (folder / "made").exists():
        return folder
    own = replace(referee["SCENES"]["nebula"], **VARIANTS.get(name, {}))
    referee["make"](own if name in VARIANTS | EDITS else referee["SCENES"][name], folder, seed)
    if name.startswith(_HAS_REFERENCE):
        referee["better"](folder, folder / "better")
        (folder / "better.json").write_text(json.dumps(referee["score"](folder, folder / "better")))
    if name in EDITS:
        truth = dict(np.load(folder / "truth.npz"))
        with fits.open(folder / "cube.fits", mode="update") as cube:
            EDITS[name](cube, truth, np.random.default_rng(seed))
        np.savez(folder / "truth.npz", **truth)
    (folder / "made").touch()
    return folder


def measure(work: Path, name: str, seed: int) -> dict[str, object]:
    """A row of figures. The reference's follow in brackets."""
    folder = scene(work, name, seed)
    shutil.rmtree(folder / "result", ignore_errors=True)
    with suppress(CalledProcessError):  # a result that is not trusted is still scored
        command(*job(folder), "--cubes", "--no-report", "--threads", 1, out=folder / "result")
    own, kept = _referee()["score"](folder, folder / "result"), folder / "better.json"
    reference = json.loads(kept.read_text()) if kept.exists() else {}
    row: dict[str, object] = {"scene": name, "seed": seed, "trusted": own["trusted"]}
    for key in _COMMON + next(keys for start, keys in FIGURES.items() if name.startswith(start)):
        beside = f" ({reference[key]:g})" if key in reference and key != "found" else ""
        row[key] = f"{own.get(key, np.nan):g}{beside}"
    return row


def tables(work: Path, seed: int, names: Sequence[str] = SCENES, count: int = 5) -> Iterator[Rows]:
    for name in names:
        yield [measure(work, name, each) for each in range(seed, seed + count)]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m benchmarks.fields", description=__doc__)
    parser.add_argument("scenes", nargs="*", default=SCENES, help="also any of the referee's")
    parser.add_argument("--seed", type=int, default=101, help="the first")
    parser.add_argument("--count", type=int, default=5, help="of seeds")
    parser.add_argument("--work", type=Path, default=Path(tempfile.gettempdir()) / "skysieve-bench")
    given = parser.parse_args()
    for rows in tables(given.work, given.seed, given.scenes, given.count):
        print(markdown(rows), end="\n\n", flush=True)
