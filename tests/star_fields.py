"""Small simulated fields, and how far an extraction is from their truth."""

from dataclasses import replace
from functools import cache

import numpy as np
from astropy.io import fits

from skysieve.core.journal import Journal
from skysieve.core.threads import use_threads
from skysieve.stars.pipeline import extract
from skysieve.stars.settings import StarSettings
from skysieve.stars.simulate.field import simulate_field
from skysieve.stars.simulate.settings import FieldSettings

SMALL = FieldSettings(size=44, planes=64, stars=40, seed=21, wavelength_range=(6200.0, 6900.0))


@cache
def field_with(**changes):
    """Shared between tests, so it must not be changed."""
    return simulate_field(replace(SMALL, **changes))


def cube_of(field, data, variance):
    header = field.cube["DATA"].header
    images = [fits.ImageHDU(data, header, "DATA")]
    images += [] if variance is None else [fits.ImageHDU(variance, header, "STAT")]
    return fits.HDUList([fits.PrimaryHDU(), *images])


def voxels_of(field):
    return field.cube["DATA"].data.copy(), field.cube["STAT"].data.copy()


def run(cube, catalog, threads=1, folder=None, **settings):
    with use_threads(threads):
        return extract(cube, catalog, StarSettings(**settings), Journal(), folder)


@cache
def extracted(**changes):
    field = field_with(**changes)
    return run(field.cube, field.catalog)


def pulls(field, spectra):
    """[star, plane], for the catalogue's stars that have a spectrum to themselves."""
    rows = np.flatnonzero((spectra.stars["id"] > 0) & (spectra.stars["members"] == 1))
    truth = field.flux[spectra.stars["id"][rows] - 1]
    return (spectra.flux[rows] - truth) / spectra.error[rows]


def rms(values):
    return np.sqrt(np.nanmean(np.square(values)))


def assert_honest(field, spectra, least_stars=30, within=0.1):
    found = pulls(field, spectra)
    assert spectra.summary["trusted"]
    assert len(found) >= least_stars
    assert abs(rms(found) - 1) < within
