"""What an observer needs of the spectra, checked on skysieve's own simulations.

    python -m benchmarks.star_checks [CHECK...] [--seed N]

Settings are the defaults. It exits 1 if a figure is outside its limits.
"""

import argparse
import sys
import warnings
from contextlib import suppress
from dataclasses import replace

import numpy as np
from astropy.table import Table, vstack
from scipy.optimize import curve_fit
from scipy.spatial import KDTree

from benchmarks.measure import markdown
from skysieve import extract_spectra
from skysieve.core.errors import SkysieveError, UntrustedWarning
from skysieve.stars.planes.schedule import split_planes
from skysieve.stars.simulate.field import simulate_field
from skysieve.stars.simulate.optics import PIXEL
from skysieve.stars.simulate.population import H_ALPHA, LIGHT_SPEED, LINES, gaussian, line_width
from skysieve.stars.simulate.settings import FieldSettings

CLUSTER = FieldSettings(size=100, planes=400, stars=280)
ORACLE_PLANES, TINY_CUBES = 16, 100
SIGMAS = 3.5
"""A measured bias is real beyond this many of its own errors."""


def by_star(field, result):
    """Flux and error in the order of the true stars, NaN for those without a spectrum."""
    rows = {star: row for row, star in enumerate(result.stars["id"].tolist())}
    rows = np.array([rows.get(star, -1) for star in field.stars["id"].tolist()])
    return (np.where(rows[:, None] < 0, np.nan, each[rows]) for each in (result.flux, result.error))


def oracle(field):
    """Some planes, the oracle's flux and error there, and each star's signal-to-noise a plane,
    which is zero for a star whose centre is outside the field."""
    planes = np.linspace(1, len(field.wavelength) - 2, ORACLE_PLANES).astype(int)
    flux, error = field.oracle(planes)
    inside = np.all(np.abs(field.positions - (size := field.settings.size - 1) / 2) < size / 2, 1)
    return planes, flux, error, inside * np.median(field.flux[:, planes] / error, axis=1)


def accuracy(field, result, scored=True):
    """Over the stars of signal-to-noise 5 or more, with each plane's common scale taken out."""
    planes, best, sigma, snr = oracle(field)
    flux, error = by_star(field, result)
    wanted = (snr >= 5) & scored
    got = wanted & np.isfinite(flux).all(axis=1)
    flux, error, true, best, sigma = (each[got] for each in (flux, error, field.flux, best, sigma))
    weight = true / np.median(sigma, axis=1, keepdims=True) ** 2
    scale = np.sum(weight * flux, axis=0) / np.sum(weight * true, axis=0)
    noise = np.linalg.norm(weight * error, axis=0) / np.sum(weight * true, axis=0)
    smooth = np.polynomial.Polynomial.fit(field.wavelength, scale, 7)(field.wavelength)
    miss = flux / scale - true
    return {
        "recovered": got.sum() / wanted.sum(),
        "error over the oracle's": rms(miss[:, planes] / sigma)
        / rms((best - true[:, planes]) / sigma),
        "pull rms": rms(miss / error),
        "scale error": max(abs(np.median(band) - 1) for band in np.array_split(scale, 6)),
        "scale ripple": rms((scale - smooth) / noise),
    }


def rms(values):
    return np.sqrt(np.mean(np.square(values)))


def halo(seed):
    """A core with half the light, in a halo 4.5 times as wide."""
    field = simulate_field(replace(CLUSTER, seed=seed, psf="halo", fwhm=0.5))
    figures = accuracy(field, extract_spectra(field.cube, field.catalog))
    limits = (0.97, 1), (0, 1.2), (0.9, 1.1), (0, 0.03), (0, 2)
    return [(*item, *ends) for item, ends in zip(figures.items(), limits, strict=True)]


def lines(seed):
    """The calcium line at 8542 Angstrom, fitted in each star's spectrum and in its truth."""
    span = (8480.0, 8480 + 1.25 * 127)
    field = simulate_field(replace(CLUSTER, seed=seed, planes=128, wavelength_range=span))
    flux, error = by_star(field, result := extract_spectra(field.cube, field.catalog))
    single = np.isin(field.stars["id"], result.stars["id"][result.stars["members"] == 1])
    centre, width = LINES["ca_8542"], line_width(field.wavelength)

    def line(wavelength, velocity, depth, level, slope):
        dip = gaussian(wavelength, centre * (1 + velocity / LIGHT_SPEED), width)
        return (level + slope * (wavelength - centre)) * (1 - depth * dip / (width * 2.5066))

    misses, errors = [], []
    for star in np.flatnonzero(single & (np.median(flux / error, axis=1) > 10)):
        start = [field.stars["velocity"][star], 2, field.flux[star].mean(), 0]
        if field.stars["ew_ca_8542"][star] > 1:
            (found, covariance), (true, _) = (
                curve_fit(line, field.wavelength, values, start, error[star], absolute_sigma=True)
                for values in (flux[star], field.flux[star])
            )
            misses.append((found - true)[:2])
            errors.append(np.sqrt(np.diag(covariance))[:2])
    rows = [("stars fitted", len(misses), 100, np.inf)]
    names = ("velocity", "km/s"), ("equivalent width", "Angstrom")
    for (name, unit), miss, sigma in zip(
        names, np.transpose(misses), np.transpose(errors), strict=True
    ):
        # The brightest would otherwise hide a bias of the rest.
        weight = 1 / np.maximum(sigma, np.median(sigma) / 3) ** 2
        limit = SIGMAS * np.linalg.norm(weight * sigma) / weight.sum()
        rows.append((f"mean error of {name} ({unit})", weight @ miss / weight.sum(), -limit, limit))
        rows.append((f"pull rms of {name}", rms(miss / sigma), 0.8, 1.2))
    return rows


def steps(seed):
    """The brightest star over its truth, on either side of each block's edge, with little noise."""
    field = simulate_field(replace(CLUSTER, seed=seed, size=50, stars=70, planes=1600, noise=0.1))
    flux, error = by_star(field, extract_spectra(field.cube, field.catalog))
    star = np.nanargmax(np.median(flux / error, axis=1))
    ratio, sigma = flux[star] / field.flux[star], error[star] / field.flux[star]
    found = []
    for block in split_planes(field.wavelength)[1:]:
        near = np.arange(block.start - 30, min(block.start + 30, len(ratio)))
        design = np.c_[near >= block.start, np.ones(len(near)), near - block.start]
        inverse = np.linalg.pinv(design / sigma[near, None])[0]
        found.append((abs(inverse @ (ratio / sigma)[near]), np.linalg.norm(inverse)))
    step, noise = np.transpose(found)
    return [
        (f"largest of {len(step)} steps, in its errors", np.max(step / noise), 0, SIGMAS),
        ("largest step, in per cent", 100 * step.max(), 0, 0.1),
    ]


def dropped(seed):
    """A tenth of the stars that can be resolved are taken out of the catalogue."""
    field = simulate_field(replace(CLUSTER, seed=seed))
    able = np.flatnonzero(oracle(field)[3] >= 5)
    gone = np.random.default_rng(seed).choice(able, len(able) // 10, replace=False)
    kept = ~np.isin(np.arange(len(field.stars)), gone)
    figures = accuracy(field, extract_spectra(field.cube, field.catalog[kept]), kept)
    limits = {"recovered": (0.97, 1), "error over the oracle's": (0, 1.3), "pull rms": (0.9, 1.3)}
    return [(name, figures[name], *ends) for name, ends in limits.items()]


def blind(seed):
    """No catalogue. Stars of signal-to-noise over 10 with no brighter one within a FWHM count."""
    field = simulate_field(replace(CLUSTER, seed=seed))
    stars, fwhm = extract_spectra(field.cube).stars, field.optics.fwhm(7000)
    xy, light, found = field.positions, field.flux.mean(axis=1), np.c_[stars["x"], stars["y"]]
    groups = KDTree(xy).query_ball_point(xy, fwhm)
    wanted = (oracle(field)[3] > 10) & (light == [light[group].max() for group in groups])
    return [
        ("share found", np.mean(KDTree(found).query(xy[wanted])[0] < fwhm / 4), 0.9, 1),
        (
            "share of the found that are no star",
            np.mean(KDTree(xy).query(found)[0] > fwhm / 2),
            0,
            0.03,
        ),
    ]


def crowded(seed):
    """No catalogue, and 0.6 stars to a square FWHM."""
    field = simulate_field(replace(CLUSTER, seed=seed, size=120, stars=700, planes=300))
    result = extract_spectra(field.cube)
    found, fwhm = np.c_[result.stars["x"], result.stars["y"]], field.optics.fwhm(7000)
    width = result.psf["fwhm"][150] / PIXEL / field.optics.fwhm(field.wavelength[150])
    placed = np.mean(KDTree(found).query(field.positions)[0] < 0.1 * fwhm)
    return [
        ("share of all stars found within 0.1 FWHM", placed, 0.65, 1),
        ("error of the FWHM", width - 1, -0.01, 0.01),
        ("error of the flux scale", scale_miss(field, result), -0.01, 0.01),
    ]


def scale_miss(field, result):
    """The median of the seven brightest spectra, each over the true stars that it stands for."""
    found = np.c_[result.stars["x"], result.stars["y"]]
    distance, nearest = KDTree(found).query(field.positions)
    near, true = distance < 0.4 * field.optics.fwhm(7000), np.zeros_like(result.flux)
    np.add.at(true, nearest[near], field.flux[near])
    best = np.argsort(-true.sum(axis=1))[:7]
    best = best[true[best].any(axis=1)]
    return np.nanmedian(result.flux[best] / true[best]) - 1


def tiny(seed):
    """Random cubes 6 to 12 arcsec wide, of 16 to 48 planes. Of ten, four have no catalogue and
    three a halo. A flux scale that is three stated errors off counts as wrong."""
    trusted, wrong = np.zeros((2, TINY_CUBES), bool)
    for index, rng in enumerate(np.random.default_rng(seed).spawn(TINY_CUBES)):
        size, (halo, blind, faint, flawed) = rng.integers(30, 61), rng.random(4)
        settings = FieldSettings(
            size=int(size),
            planes=int(rng.integers(16, 49)),
            stars=max(4, int(size**2 * 0.003 * 13 ** rng.random())),
            faint_stars=200 * int(faint < 0.3),
            seed=int(rng.integers(2**31)),
            psf="halo" if halo < 0.3 else "moffat",
            fwhm=rng.uniform(0.5, 1.1),
            beta=rng.uniform(2, 4),
            defects=bool(flawed < 0.3),
        )
        field = simulate_field(settings)
        with warnings.catch_warnings(), suppress(SkysieveError):
            warnings.simplefilter("ignore", UntrustedWarning)
            result = extract_spectra(field.cube, None if blind < 0.4 else field.catalog)
            miss = abs(np.log1p(scale_miss(field, result))) / np.log1p(result.scale_error.max())
            trusted[index], wrong[index] = result.trusted, miss > 3
    return [
        (f"trusted, of {TINY_CUBES}", trusted.sum(), 0.9 * TINY_CUBES, TINY_CUBES),
        ("trusted but wrong", np.sum(trusted & wrong), 0, 0.05 * TINY_CUBES),
    ]


def emission(seed):
    """Six stars with H-alpha 10 times their continuum, each half a FWHM from an ordinary star."""
    settings = replace(CLUSTER, seed=seed, stars=150, planes=160, emitters=0, defects=True)
    settings = replace(settings, wavelength_range=(6460.0, 6460 + 1.25 * 159))
    rng, crowd = np.random.default_rng(seed), simulate_field(replace(settings, planes=1))
    places = np.array([x + 1j * y for x in (25, 50, 75) for y in (30, 70)]) + rng.random(6)
    apart = crowd.optics.fwhm(H_ALPHA) / 2 * np.exp(2j * np.pi * rng.random(6))
    places, mags = np.r_[places, places + apart], [15, 17, 19] * 2 + [17, 17, 17, 19, 19, 19]
    pairs = Table({"x": places.real, "y": places.imag, "mag": np.array(mags, float)})
    pairs["ew_h_alpha"] = [-60.0] * 6 + [2.0] * 6
    field = simulate_field(settings, stars=vstack([pairs, crowd.stars[pairs.colnames]]))
    flux, error = by_star(field, extract_spectra(field.cube, field.catalog))
    shape = field.flux[:6] / np.median(field.flux[:6], axis=1, keepdims=True) - 1
    shape = np.tile(shape - shape.mean(axis=1, keepdims=True), (2, 1))
    # The amount of the emitter's line, whatever the continuum.
    miss = np.sum(shape * (flux - field.flux)[:12], axis=1)
    sigmas = np.abs(miss) / np.linalg.norm(shape * error[:12], axis=1)
    kept = 1 + miss[:6] / np.sum(shape[:6] * field.flux[:6], axis=1)
    return [
        ("share of the line that is kept, at worst", kept[np.argmax(np.abs(kept - 1))], 0.98, 1.02),
        ("largest leak into a neighbour, in its errors", sigmas[6:].max(), 0, SIGMAS),
    ]


CHECKS = {
    check.__name__: check for check in (halo, lines, steps, dropped, blind, crowded, tiny, emission)
}


def figures(names, seed):
    return [
        {
            "check": name,
            "figure": figure,
            "value": float(f"{value:.4g}"),
            "limits": f"{low:.3g} to {high:.3g}",
            "met": "yes" if low <= value <= high else "NO",
        }
        for name in names
        for figure, value, low, high in CHECKS[name](seed)
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("checks", nargs="*", help=f"any of {', '.join(CHECKS)}; default: all")
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    if unknown := set(options.checks) - set(CHECKS):
        parser.error(f"unknown: {', '.join(unknown)}")
    rows = figures(options.checks or CHECKS, options.seed)
    print(markdown(rows))
    return int(any(row["met"] == "NO" for row in rows))


if __name__ == "__main__":
    sys.exit(main())
