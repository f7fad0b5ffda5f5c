"""Checks on the real sky, and of B modes on a cut sky.

    python -m benchmarks.sky_checks [--seed N] [--skies N]

It exits 1 if a figure is outside its limits.
"""

import argparse
import sys
from dataclasses import replace

import healpy
import numpy as np

from benchmarks.referee import SHARED
from skysieve.maps.inputs.load import load_inputs
from skysieve.maps.pipeline import separate
from skysieve.maps.power.theory import cmb_spectra
from skysieve.maps.settings import MapSettings
from skysieve.maps.simulate.settings import SkySimulation
from skysieve.maps.simulate.sky import simulate_sky

DATA = SHARED / "data"
TT_EDGES = (30, 50, 70, 90, 110, 130, 150, 175, 201)
BB_EDGES = (10, 25, 40, 55, 70, 85, 100, 120)
GALACTIC_CUT = 20  # degrees


def real_sky(run):
    """WMAP's CMB, as the defaults separate it, against Planck's published TT spectrum.

    Both saw one sky, so they should differ by less than errors that include its sample variance.
    """
    result = separate(*load_inputs(DATA / "wmap" / run, bins=TT_EDGES))
    power = result.power
    ell, scaled = np.loadtxt(DATA / "planck" / "COM_PowerSpect_CMB-TT-full_R3.01.txt").T[:2]
    window, table = power.windows["cmb"], power.table
    planck = window @ np.interp(
        np.arange(window.shape[1]), ell, 2 * np.pi * scaled / ell / (ell + 1)
    )
    ratio, error = (np.asarray(table[name]) / planck for name in ("cmb", "cmb_error"))
    print(f"\nTT of the real sky ({run}) over Planck's\n  multipoles    ratio   error")
    for row, *values in zip(table, ratio, error, strict=True):
        print(f"  {row['ell_min']:4} to {row['ell_max']:3}" + "".join(f"{v:8.3f}" for v in values))
    return [
        report("mean ratio", np.average(ratio, weights=error**-2), 0.97, 1.03),
        report("chi-square a band", np.mean(((ratio - 1) / error) ** 2), 0, 2),
        *against_other_maps(result),
    ]


def against_other_maps(result):
    """Planck's SMICA map, and PySM's template of spinning dust."""
    region = result.filters[0].layout.region
    miss = result.maps["cmb"][0] - healpy.read_map(DATA / "wmap/map_smica_nside_128.fits")
    low = np.c_[np.ones(len(miss)), result.grid.positions(np.arange(len(miss)))]
    miss -= low @ np.linalg.lstsq(low[region], miss[region])[0]
    for name, own in {"inside": region, "outside": ~region}.items():
        pull = np.sqrt(np.nanmean((miss / result.errors["cmb"][0])[own] ** 2))
        print(f"  CMB less SMICA, over its error, {name} the region of the fit: {pull:.2f} rms")
    if "spinning_dust" not in result.maps:
        return []
    template = healpy.read_map(DATA / "templates/check3spinn_30p0_64.fits")
    kept = healpy.ud_grade(region * 1.0, 64) == 1
    met = []
    for name, maps in {"unit-response": result.maps, "Wiener": result.wiener}.items():
        found = healpy.ud_grade(maps["spinning_dust"][0], 64)
        correlation = np.corrcoef(found[kept], template[kept])[0, 1]
        met.append(report(f"{name} spinning dust, correlation with PySM's", correlation, 0.7, 1))
    return met


def without_e_modes(sky):
    """The same foregrounds, B modes and noise."""
    e, b = sky.grid.analyse(sky.sources[:, 0], spin=2)
    only_e = sky.grid.synthesise(np.array([e, 0 * b]), spin=2)
    signal = sky.signal - sky.model.mixing(sky.theta)[:, :1, None] * only_e
    return replace(sky, signal=signal.astype(np.float32))


def b_modes(first_seed, skies):
    """BB of LiteBIRD-like skies without their Galactic plane, through the whole separation."""
    found = {"default": [], "no E modes": [], "not purified": []}
    for seed in range(first_seed, first_seed + skies):
        sky = simulate_sky(SkySimulation("litebird", seed, nside=64))
        height = sky.grid.positions(np.arange(sky.grid.size))[:, 2]
        mask = np.abs(height) > np.sin(np.radians(GALACTIC_CUT))
        for name, own in zip(found, (sky, without_e_modes(sky), sky), strict=True):
            settings = MapSettings(bins=BB_EDGES, purify=name != "not purified")
            power = separate(replace(own.observe(), mask=mask), own.model, settings).power
            true = cmb_spectra(np.arange(power.windows["cmb_bb"].shape[1]))[2]
            expected = power.windows["cmb_bb"] @ true
            found[name].append([power.table[key] / expected for key in ("cmb_bb", "cmb_bb_error")])
    (values, errors), (clean, _), (impure, _) = (np.swapaxes(own, 0, 1) for own in found.values())
    scatter, least = values.std(axis=0, ddof=1), clean.std(axis=0, ddof=1)
    columns = {
        "mean / true": values.mean(axis=0),
        "its error": scatter / np.sqrt(skies),
        "stated / scatter": errors.mean(axis=0) / scatter,
        "scatter / no E": scatter / least,
        "if not purified": impure.std(axis=0, ddof=1) / least,
    }
    print(f"\nBB of {skies} skies, masked within {GALACTIC_CUT} degrees of the plane")
    print("  multipoles " + "".join(f"{name:>18}" for name in columns))
    for row, *each in zip(power.table, *columns.values(), strict=True):
        print(f"  {row['ell_min']:4} to {row['ell_max']:3}" + "".join(f"{v:18.3f}" for v in each))
    pulls = (columns["mean / true"] - 1) / columns["its error"]
    return [
        report("largest bias, in errors of the mean", np.abs(pulls).max(), 0, 3.5),
        report("largest scatter over that with no E modes", (scatter / least).max(), 0, 1.5),
    ]


def report(name, value, low, high):
    met = bool(low <= value <= high)
    print(f"  {name}: {value:.3f}, {'within' if met else 'OUTSIDE'} {low} to {high}")
    return met


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--skies", type=int, default=60)
    options, met = parser.parse_args(), []
    if DATA.is_dir():
        met += real_sky("run-full.toml") + real_sky("run.toml")
    else:
        print("Skipped the real sky: its maps and Planck's spectrum need ../shared.")
    met += b_modes(options.seed, options.skies)
    return int(not all(met))


if __name__ == "__main__":
    sys.exit(main())
