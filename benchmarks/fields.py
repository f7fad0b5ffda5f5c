"""The referee's difficult fields, and variants of them, beside its own reference extraction.

python -m benchmarks.fields [SCENE ...] [--seed 101] [--count 5] [--work DIR]
"""

import argparse
import json
import runpy
import shutil
import tempfile
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from astropy.io import fits

import skysieve
from benchmarks.measure import Rows, Unavailable, markdown, span
from benchmarks.referee import SHARED
from skysieve.stars.model.flags import StarFlag

VARIANTS: dict[str, dict[str, Any]] = {
    "nebula-dim": {"nebula": 1e-16},
    "nebula-bright": {"nebula": 1e-13},
    "nebula-sharp": {"fwhm": 0.45},
    "nebula-blurred": {"fwhm": 1.3},
    "nebula-resampled": {"faults": ("resampled",)},
    "nfm-sharp": {"ao": (0.18, 0.01, 2.0, 0.05, 1.8, 0.5)},
    "nfm-poor": {"ao": (0.1, 0.04, 8.0, 0.12, 1.4, 1.1)},
}
"""Changes to the settings of the scene that a name begins with. `EDITS` change its cube."""

_COMMON = ("stars", "found")
_NEBULA = ("halpha_ew_error_68", "halpha_pull_68", "halpha_5sigma", "flux_error_68", "gas_kept")
_PLAIN = ("scale_blue", "scale_red", "scale_pull", "flux_error_68", "pull_median")
_CONFUSED = ("scale_pull", "flux_error_68", "covered", "unflagged_ghosts", "fainter_unflagged")
FIGURES = {
    ("nebula",): _NEBULA,
    ("planetaries",): ("planetaries_found_of_6",),
    ("galaxy", "cusp", "catalogue"): _CONFUSED,
    ("",): _PLAIN,
}
"""By how a scene's name begins."""
_HALPHA = slice(128, 133)
"""The planes of `nebula` over which the gas is scored."""
_FIRST_GHOST, _HARMLESS = 900_000, StarFlag.BLENDED | StarFlag.MOVED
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


def _three_pointings(cube: fits.HDUList, truth: dict[str, Any], rng: np.random.Generator) -> None:
    """The top third is observed again, in other seeing and to another depth."""
    again = replace(_referee()["SCENES"]["seam"], faults=(), fwhm=1.15, seconds=3600)
    with tempfile.TemporaryDirectory() as folder:
        _referee()["make"](again, Path(folder), int(truth["seed"]))
        for name in ("DATA", "STAT"):
            cube[name].data[:, 42:] = fits.getdata(Path(folder) / "cube.fits", name)[:, 42:]


EDITS = {
    "nebula-damaged": _damage,
    "nebula-subtracted": _subtract_sky,
    "nebula-be": _add_emission,
    "seam-three": _three_pointings,
}
SCENES = (
    *("nfm", "nfm-sparse", "nfm-wide", "nebula", "nebula-faint", "nebula-long", "seam"),
    *("saturated", "planetaries", "galaxy", "cusp", "catalogue", *VARIANTS, *EDITS),
)


def resized(work: Path, name: str, seed: int, size: int, wave: tuple, times: int = 1) -> Path:
    """One of the referee's scenes with another size and wavelengths, and `times` its stars."""
    folder, own = work / f"{name}-{size}-{wave[2]}-{times}-{seed}", _referee()["SCENES"][name]
    draw = _referee()["POPULATIONS"][own.stars]
    _referee()["POPULATIONS"]["many"] = lambda *given: tuple(
        map(np.concatenate, zip(*(draw(*given) for _ in range(times)), strict=True))
    )
    if not (folder / "made").exists():
        _referee()["make"](replace(own, stars="many", size=size, wave=wave), folder, seed)
        (folder / "made").touch()
    return folder


def scene(work: Path, name: str, seed: int) -> Path:
    """Made once, and kept."""
    folder, scenes = work / f"{name}-{seed}", _referee()["SCENES"]
    if (folder / "made").exists():
        return folder
    own = scenes.get(name) or replace(scenes[name.partition("-")[0]], **VARIANTS.get(name, {}))
    _referee()["make"](own, folder, seed)
    if name in EDITS:
        truth = dict(np.load(folder / "truth.npz"), seed=seed)
        with fits.open(folder / "cube.fits", mode="update") as cube:
            EDITS[name](cube, truth, np.random.default_rng(seed))
        np.savez(folder / "truth.npz", **truth)
    (folder / "made").touch()
    return folder


def reference(folder: Path) -> dict[str, Any]:
    """The figures of the referee's own extraction, which is slow, and so kept."""
    if not (kept := folder / "better.json").exists():
        _referee()["better"](folder, folder / "better")
        kept.write_text(json.dumps(_referee()["score"](folder, folder / "better")))
    return json.loads(kept.read_text())


def score(folder: Path, result: Path) -> dict[str, Any]:
    """The referee's figures, and those that need the errors and flags which it does not read."""
    figures, scored = (_referee()[verb](folder, result) for verb in ("score", "measure"))
    spectra = skysieve.read_result(result)
    stars = spectra.stars
    stated = dict(zip(stars["id"], stars["continuum_error"], strict=True))
    noise = np.pi / 2 / len(spectra.wavelength) / scored["snr"] ** 2  # of a median
    errors = np.sqrt(np.array([stated[each] for each in scored["id"]]) ** 2 + noise)
    ends = [np.nanmedian(part) for part in np.array_split(spectra.scale_error, 6)[::5]]
    ghosts = (stars["id"] >= _FIRST_GHOST) & (stars["flags"] & ~_HARMLESS.value == 0)
    return figures | {
        "scale_pull": float(np.max(np.abs(scored.meta["common"][::5] - 1) / ends)),
        "covered": float(np.mean(np.abs(scored["flux_error"]) <= 2.5 * errors)),
        "unflagged_ghosts": int(np.sum(ghosts & (stars["snr"] >= 10))),
        "fainter_unflagged": int(np.sum(ghosts & (stars["snr"] < 10))),
    }


def measure(work: Path, name: str, seed: int) -> dict[str, float]:
    """The figures of one seed, and their ratios to the reference's."""
    folder = scene(work, name, seed)
    out, files = work / "field-result", (folder / "cube.fits", folder / "catalog.csv")
    shutil.rmtree(out, ignore_errors=True)
    with warnings.catch_warnings(action="ignore", category=skysieve.UntrustedWarning):
        skysieve.extract_spectra(*files, out=out, cubes=name.startswith("nebula"))
    own = score(folder, out)
    keys = _COMMON + next(keys for starts, keys in FIGURES.items() if name.startswith(starts))
    row = {key: own[key] for key in ("trusted", *keys)}
    if name in _referee()["SCENES"] and name.startswith(_HAS_REFERENCE):
        better = reference(folder)
        compared = (key for key in ("stars", "halpha_ew_error_68") if key in better)
        row |= {f"{key} over better's": own[key] / better[key] for key in compared}
    return row


def tables(work: Path, seed: int, names: Sequence[str] = SCENES, count: int = 5) -> Iterator[Rows]:
    """Each figure's range over the seeds."""
    for name in names:
        rows = [measure(work, name, each) for each in range(seed, seed + count)]
        yield [{"scene": name} | {key: span([row[key] for row in rows]) for key in rows[0]}]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m benchmarks.fields", description=__doc__)
    parser.add_argument("scenes", nargs="*", default=SCENES, help="also any of the referee's")
    parser.add_argument("--seed", type=int, default=101, help="the first")
    parser.add_argument("--count", type=int, default=5, help="of seeds")
    parser.add_argument("--work", type=Path, default=Path(tempfile.gettempdir()) / "skysieve-bench")
    given = parser.parse_args()
    for rows in tables(given.work, given.seed, given.scenes, given.count):
        print(markdown(rows), end="\n\n", flush=True)
