"""How often an extraction is wrong and trusted, or right and not, on random star fields.

    python -m benchmarks.stars_verdict [--seed 1] [--count 300]

Odd seeds have a user's mistake or an effect that the simulator's plain fields lack. A result is
judged on the catalogue's stars that report a signal-to-noise of 10 and have no flag of doubt. It is
wrong if any of these holds:

- scale: in a third of the planes, their median flux is off by more than 4 `SCALE_ERR` plus 1%;
- levels: that factor aside, over a tenth of them (and at least two) have a continuum that is off by
  more than 5 of its errors, with `continuum_error` and a floor of 0.5% added in quadrature;
- noise: each one's level aside too, the median star's pulls have an rms over 1.5;
- lines: over a tenth of them (and at least two) are more than 8 errors off in some plane.
"""

import argparse
import time
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from astropy.io import fits
from astropy.table import Table, vstack
from scipy import ndimage

from benchmarks.measure import Rows, markdown
from skysieve.core.arrays import Array
from skysieve.core.errors import FitError, InputError
from skysieve.core.journal import Journal
from skysieve.core.threads import use_threads
from skysieve.stars.model.flags import StarFlag
from skysieve.stars.outputs.result import Spectra
from skysieve.stars.pipeline import extract
from skysieve.stars.settings import StarSettings
from skysieve.stars.simulate.field import Field, simulate_field
from skysieve.stars.simulate.settings import FieldSettings

_HARMLESS = StarFlag.BLENDED | StarFlag.EDGE | StarFlag.MOVED | StarFlag.NO_MAGNITUDE
_RANGES = ((4750.0, 9350.0), (6450.0, 6700.0), (8400.0, 8750.0), (3600.0, 5600.0))


@dataclass
class Scene:
    """A fault changes what the user hands in."""

    field: Field
    data: Array
    variance: Array | None
    catalog: Table
    rng: np.random.Generator


def _saturation(scene: Scene) -> None:
    ceiling = scene.rng.uniform(0.2, 0.7) * np.nanmax(np.ma.masked_invalid(scene.data).mean(0))
    np.minimum(scene.data, ceiling, out=scene.data)


def _seam(scene: Scene) -> None:
    settings = scene.field.settings
    other = simulate_field(replace(settings, fwhm=scene.rng.uniform(1.2, 1.6) * settings.fwhm))
    part = np.s_[..., round(scene.rng.uniform(0.3, 0.7) * settings.size) :]
    assert scene.variance is not None
    scene.data[part], scene.variance[part] = (other.cube[n].data[part] for n in ("DATA", "STAT"))


def _filaments(scene: Scene) -> None:
    field, size = scene.field, scene.field.settings.size
    wavelength = field.wavelength[round(scene.rng.uniform(0.2, 0.8) * len(field.wavelength))]
    ridges = ndimage.gaussian_filter(scene.rng.normal(size=(size, size)), 6)
    image = 0.3 + np.exp(-((ridges / ridges.std() / 0.15) ** 2))
    image = ndimage.gaussian_filter(image, field.optics.fwhm(wavelength) / 2.2)
    line = np.exp(-0.5 * ((field.wavelength - wavelength) / np.diff(field.wavelength)[0]) ** 2)
    light = 10 ** scene.rng.uniform(2, 4) * np.multiply.outer(line, image)
    assert scene.variance is not None
    scene.data += light + np.sqrt(0.3 * light) * scene.rng.standard_normal(light.shape)
    scene.variance += 0.3 * light


def _flat_field(scene: Scene) -> None:
    scene.data *= scene.rng.normal(1, 0.015, (scene.data.shape[1], 1))


def _sigma_as_variance(scene: Scene) -> None:
    assert scene.variance is not None
    scene.variance = np.sqrt(scene.variance)


def _no_variance(scene: Scene) -> None:
    scene.variance = None


def _shuffled_magnitudes(scene: Scene) -> None:
    scene.catalog["mag"] = scene.rng.permutation(scene.catalog["mag"])


def _shallow_catalogue(scene: Scene) -> None:
    scene.catalog = scene.catalog[scene.catalog["mag"] < np.quantile(scene.catalog["mag"], 0.4)]


def _spurious_rows(scene: Scene) -> None:
    ghosts = scene.catalog[::4].copy()
    ghosts["id"] += 10**6
    ghosts["dec"] = scene.rng.permutation(ghosts["dec"])
    scene.catalog = vstack([scene.catalog, ghosts])


def _another_field(scene: Scene) -> None:
    settings = scene.field.settings
    scene.catalog = simulate_field(replace(settings, seed=settings.seed + 10**6, planes=1)).catalog


FAULTS: list[Callable[[Scene], None]] = [
    *(_saturation, _seam, _filaments, _flat_field, _sigma_as_variance, _no_variance),
    *(_shuffled_magnitudes, _shallow_catalogue, _spurious_rows, _another_field),
]


def draw(seed: int) -> tuple[Scene, str]:
    rng = np.random.default_rng(seed)

    def sometimes(largest: float) -> float:
        return float(rng.uniform(0, largest) * (rng.random() < 0.4))

    size, fwhm = int(rng.integers(30, 90)), rng.uniform(0.45, 1.2)
    stars = max(5, round(10 ** rng.uniform(-1.5, -0.2) * (0.2 * size / fwhm) ** 2))
    settings = FieldSettings(
        size=size,
        planes=int(rng.integers(40, 200)),
        stars=stars,
        faint_stars=round(sometimes(5) * stars),
        seed=seed,
        wavelength_range=_RANGES[rng.integers(len(_RANGES))],
        psf="halo" if rng.random() < 0.25 else "moffat",
        fwhm=fwhm,
        beta=rng.uniform(2, 4.5),
        axis_ratio=1 - sometimes(0.25),
        field_variation=sometimes(0.15),
        drift=sometimes(0.3),
        offset=(rng.uniform(-1, 1), rng.uniform(-1, 1)),
        rotation=sometimes(0.5),
        position_error=sometimes(0.03),
        unlisted=sometimes(0.15),
        nebula=sometimes(100),
        noise=10 ** rng.uniform(-0.3, 0.6),
        correlated_noise=rng.random() < 0.4,
        variance_scale=1 - sometimes(0.5),
        defects=rng.random() < 0.4,
    )
    field = simulate_field(settings)
    scene = Scene(field, field.cube["DATA"].data, field.cube["STAT"].data, field.catalog, rng)
    if seed % 2 == 0:
        return scene, "none"
    fault = FAULTS[seed // 2 % len(FAULTS)]
    fault(scene)
    return scene, fault.__name__.strip("_").replace("_", " ")


def errors_of(spectra: Spectra, field: Field) -> list[str]:
    """Which parts of the rule a result breaks."""
    stars = spectra.stars
    judged = (stars["snr"] >= 10) & (stars["flags"] & ~_HARMLESS.value == 0)
    judged &= (stars["id"] > 0) & (stars["id"] <= len(field.flux))
    if not judged.any():
        return []
    flux, error, truth = (
        spectra.flux[judged],
        spectra.error[judged],
        field.flux[stars["id"][judged] - 1],
    )
    measured, thirds = np.isfinite(flux), np.array_split(np.arange(flux.shape[1]), 3)
    flux, weight = np.where(measured, flux, 0), np.where(measured, error**-2.0, 0)

    def level(model: Array, planes: Array | slice) -> tuple[Array, Array]:
        information = np.sum((weight * model**2)[:, planes], axis=1) + 1e-30
        return np.sum((weight * model * flux)[:, planes], axis=1) / information, information**-0.5

    common = np.array([np.median(level(truth, part)[0]) for part in thirds])
    allowed = [4 * np.nanmax(spectra.scale_error[part]) + 0.01 for part in thirds]
    truth = truth * np.polyval(
        np.polyfit([p.mean() for p in thirds], common, 2), range(flux.shape[1])
    )
    own, doubt = level(truth, slice(None))
    blends = (
        np.nan_to_num(stars["continuum_error"][judged])
        if "continuum_error" in stars.colnames
        else 0
    )
    pulls = (flux - own[:, None] * truth) * np.sqrt(weight)
    several = max(2, 0.1 * len(flux) + 1e-9)
    broken = {
        "scale": np.any(np.abs(common - 1) > allowed),
        "levels": np.sum((own - 1) ** 2 > 25 * (doubt**2 + blends**2 + 0.005**2)) >= several,
        "noise": np.median(np.sum(pulls**2, axis=1) / measured.sum(axis=1)) > 1.5**2,
        "lines": np.sum(np.abs(pulls).max(axis=1) > 8) >= several,
    }
    return [name for name, holds in broken.items() if holds]


def outcome(seed: int) -> dict[str, object]:
    scene, fault = draw(seed)
    header, settings = scene.field.cube["DATA"].header, scene.field.settings
    cube = fits.HDUList([fits.PrimaryHDU(), fits.ImageHDU(scene.data, header, "DATA")])
    if scene.variance is not None:
        cube.append(fits.ImageHDU(scene.variance, header, "STAT"))
    row = {"seed": seed, "fault": fault, "size": settings.size, "stars": settings.stars}
    try:
        with use_threads(1):
            spectra = extract(cube, scene.catalog, StarSettings(), Journal())
    except (FitError, InputError) as error:
        # No right answer can be had with another field's catalogue.
        kind = "wrong" if fault == "another field" else "right"
        return row | {"outcome": f"{kind}, not trusted", "why": f"refused: {error}"[:80]}
    errors, trusted = errors_of(spectra, scene.field), spectra.summary["trusted"]
    verdict = f"{'wrong' if errors else 'right'}, {'' if trusted else 'not '}trusted"
    return row | {"outcome": verdict, "why": ", ".join(errors)}


def _timed(seed: int) -> dict[str, object]:
    start = time.process_time()
    return outcome(seed) | {"seconds": time.process_time() - start}


def tables(work: Path, seed: int, count: int = 300) -> Iterator[Rows]:
    rows = [_timed(each) for each in range(seed, seed + count)]
    kinds = ("right, trusted", "right, not trusted", "wrong, not trusted", "wrong, trusted")
    counts = Counter((fault, row["outcome"]) for row in rows for fault in (row["fault"], "all"))
    faults = [*dict.fromkeys(row["fault"] for row in rows), "all"]
    yield [{"fault": fault} | {kind: counts[fault, kind] for kind in kinds} for fault in faults]
    yield [row for row in rows if row["outcome"] in kinds[1::2]]
    slowest = []
    for alike in np.array_split(sorted(rows, key=lambda row: row["size"]), 3):
        usual = {"usual seconds": float(np.median([row["seconds"] for row in alike]))}
        slowest.append(max(alike, key=lambda row: row["seconds"]) | usual)
    yield slowest


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m benchmarks.stars_verdict", description=__doc__)
    parser.add_argument("--seed", type=int, default=1, help="the first")
    parser.add_argument("--count", type=int, default=300)
    given = parser.parse_args()
    for table in tables(Path(), given.seed, given.count):
        print(markdown(table), end="\n\n")
