"""Small cubes and results made by hand, for the tests of files and products."""

import shutil
import subprocess

import numpy as np
import pytest
from astropy.io import fits
from astropy.table import Table

from skysieve.core.journal import Journal
from skysieve.core.summary import make_summary, write_summary
from skysieve.stars.inputs.wavelengths import spectral_cards
from skysieve.stars.outputs.result import Spectra, write_spectra
from skysieve.stars.simulate.field import UNIT

SKY = {"CTYPE1": "RA---TAN", "CTYPE2": "DEC--TAN", "CRPIX1": 1.0, "CRPIX2": 1.0}
SKY |= {"CRVAL1": 30.0, "CRVAL2": -0.5, "CD1_1": -0.2 / 3600, "CD2_2": 0.2 / 3600}
AXIS = {"CTYPE3": "AWAV", "CUNIT3": "Angstrom", "CRPIX3": 1.0, "CRVAL3": 5000.0, "CD3_3": 100.0}
DATA = np.random.default_rng(0).normal(10, 1, (12, 5, 7)).astype(np.float32)
GRIDS = {
    "linear": np.linspace(5000, 7000, 60),
    "log": np.geomspace(5000, 7000, 60),
    "table": np.linspace(70, 84, 60) ** 2,
}


def cube_hdus(cards=SKY | AXIS, primary=(), **images):
    images = images or {"DATA": DATA, "STAT": np.full_like(DATA, 4)}
    parts = [fits.ImageHDU(values, fits.Header(cards), name) for name, values in images.items()]
    return fits.HDUList([fits.PrimaryHDU(header=fits.Header(dict(primary))), *parts])


def sample_spectra(
    wavelength=GRIDS["linear"], ids=(3, 2**62 + 1, 7), flux=None, error=1.0, **cards
):
    rng, count = np.random.default_rng(1), len(ids)
    if flux is None:
        flux = rng.normal(100, 1, (count, len(wavelength)))
        flux[0, 5] = np.nan
    x, y = rng.uniform(0, 200, (2, count))
    stars = Table({"id": np.array(ids), "x": x, "y": y, "ra": 30 - x / 18000, "dec": y / 18000})
    stars["mag"], stars["snr"], stars["flags"] = 18.0, 10.0 + np.arange(count), np.int32(0)
    stars["ra"].unit = "deg"
    header = {"OBJECT": "NGC 6397", "DATE-OBS": "2014-07-27T01:59:00.480", "EXPTIME": 25.0}
    header |= {"MJD-OBS": 56865.08264445, "RA": 30.0, "DEC": 0.0, "SPECSYS": "BARYCENT"}
    psf = {
        "wavelength": wavelength,
        "fwhm": (wavelength / 3000) ** -0.4,
        "beta": 3 - wavelength / 1e4,
    }
    return Spectra(
        wavelength=wavelength,
        flux=flux.astype(np.float32),
        error=np.where(np.isnan(flux), np.nan, error).astype(np.float32),
        scale_error=np.linspace(0.01, 0.02, len(wavelength), dtype=np.float32),
        dq=np.isnan(flux).astype(np.uint8),
        stars=stars,
        skipped=Table({"id": [9999], "mag": [np.nan], "reason": ["outside"], "merged_into": [""]}),
        psf=Table(psf | {"halo_fraction": 0 * wavelength}),
        profile=Table({"radius": [1.0], "model": [0.1]}),
        calibration=Table({"wavelength": wavelength}),
        images={key: DATA[n] for n, key in enumerate(("data", "model", "residual"))},
        unit=UNIT,
        header=fits.Header(header | cards),
        spectral_header=spectral_cards(wavelength, "air"),
        summary=make_summary("stars", Journal(), inputs=[], settings={}, quality={}),
        sky_header=fits.Header(SKY),
    )


def store(spectra, folder):
    folder.mkdir(exist_ok=True)
    write_spectra(spectra, folder)
    write_summary(folder, spectra.summary)
    return folder


def assert_conforms(*paths):
    """Call it last: without fitsverify, the test counts as skipped."""
    for path in paths:
        with fits.open(path) as hdus:
            assert all(hdu.verify_checksum() == hdu.verify_datasum() == 1 for hdu in hdus)
    if not shutil.which("fitsverify"):
        pytest.skip("needs fitsverify")
    verdict = subprocess.run(["fitsverify", *map(str, paths)], capture_output=True, text=True)
    assert verdict.returncode == 0, verdict.stdout + verdict.stderr
