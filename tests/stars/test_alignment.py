from dataclasses import replace

import numpy as np
import pytest
from astropy.io import fits
from astropy.table import Table
from numpy.testing import assert_allclose

from skysieve.core.errors import FitError, InputError
from skysieve.stars.alignment.detection import estimate_fwhm, find_peaks
from skysieve.stars.alignment.search import apply_affine, match_catalog
from skysieve.stars.inputs.catalog import read_catalog
from skysieve.stars.inputs.cube import open_cube
from skysieve.stars.simulate.field import simulate_field
from skysieve.stars.simulate.settings import FieldSettings

FAR_OFF = {"offset": (-3.0, 4.0), "rotation": 2.0}
THREE = Table({"x": [12.3, 40.8, 30.1], "y": [15.6, 22.2, 47.5], "mag": [16, 17, 18]})


def observe(given=None, **options):
    settings = {"size": 60, "planes": 1, "wavelength_range": (7000, 7001), "noise": 0.2} | options
    field = simulate_field(FieldSettings(**settings), stars=given)
    cube = open_cube(field.cube)
    image, variance = (part[0] for part in cube.read(0, 1))
    return field, image, variance, read_catalog(field.catalog, cube)


def miss(field, catalog, affine):
    placed = apply_affine(affine, np.c_[catalog.x, catalog.y])
    return np.sqrt(2 * np.mean((placed - field.positions[catalog.id - 1]) ** 2))


@pytest.mark.parametrize("fwhm", [0.3, 0.7, 1.6])
def test_peaks_and_their_width(fwhm):
    field, image, variance, _ = observe(THREE, fwhm=fwhm)
    image[:, :3] = image[17, 14] = np.nan
    assert estimate_fwhm(image, variance) == pytest.approx(fwhm / 0.2, rel=0.1)
    for noise in (variance, None):
        peaks = find_peaks(image + 1e4, noise, fwhm / 0.2, threshold=20)
        assert_allclose(np.c_[peaks.x, peaks.y][:3], field.positions, atol=0.25)


def test_a_cosmic_ray_does_not_set_the_width():
    _, image, variance, _ = observe(THREE, fwhm=1.2)
    image[50, 9] += 300 * image.max()
    assert estimate_fwhm(image, variance) == pytest.approx(6, rel=0.1)


def test_the_threshold_is_in_true_sigmas():
    image = np.random.default_rng(1).normal(0, 3, (300, 300))
    assert len(find_peaks(image, np.full_like(image, 9), 3.0, 5)) == 0
    assert 30 < len(find_peaks(image, None, 3.0, 3)) < 150
    for empty in (image, image * np.nan):
        with pytest.raises(FitError, match="No star"):
            estimate_fwhm(empty, None)


@pytest.mark.parametrize("magnitudes", [True, False])
@pytest.mark.parametrize(
    "options",
    [{"given": THREE[:1]}, {"given": THREE}, {}, {"faint_stars": 900, "defects": True, "seed": 2}],
    ids=["one", "three", "cluster", "dense"],
)
def test_a_header_far_off_is_corrected(options, magnitudes):
    field, image, variance, catalog = observe(**options, **FAR_OFF)
    catalog = catalog if magnitudes else replace(catalog, mag=catalog.mag * np.nan)
    assert miss(field, catalog, match_catalog(image, variance, catalog, (0.2, 0.2))) < 0.3


@pytest.mark.parametrize(("size", "stars"), [(20, 4), (24, 10)])
def test_small_fields_with_blends_match_their_own_catalogue_and_no_other(size, stars):
    for seed in range(100, 105):
        field, image, variance, catalog = observe(size=size, stars=stars, seed=seed, **FAR_OFF)
        assert miss(field, catalog, match_catalog(image, variance, catalog, (0.2, 0.2))) < 1
        other = observe(size=size, stars=stars, seed=seed + 5)[3]
        with pytest.raises(InputError, match="do not match"):
            match_catalog(image, variance, other, (0.2, 0.2))


def test_a_catalogue_that_lacks_half_the_stars():
    field, image, variance, catalog = observe(unlisted=0.5, **FAR_OFF)
    assert miss(field, catalog, match_catalog(image, variance, catalog, (0.2, 0.2))) < 0.3


def test_oblong_spaxels():
    field, image, _, catalog = observe(fwhm=1.0, **FAR_OFF)
    halved = replace(catalog, x=(catalog.x - 0.5) / 2)
    affine = match_catalog(image.reshape(60, 30, 2).sum(axis=2), None, halved, (0.4, 0.2))
    assert miss(field, halved, affine * [[2], [1]] + [[0, 0, 0.5], [0, 0, 0]]) < 0.5


@pytest.mark.parametrize("count", [4, 30, 300])
def test_another_field_is_an_error(count):
    rng = np.random.default_rng(count)
    _, image, variance, catalog = observe(Table(rng.uniform(3, 57, (count, 2)), names=("x", "y")))
    for _ in range(4):
        other = replace(catalog, x=rng.uniform(3, 57, count))
        with pytest.raises(InputError, match="do not match"):
            match_catalog(image, variance, other, (0.2, 0.2))


@pytest.mark.parametrize("options", [{"offset": (12.0, 0.0)}, {"rotation": 30.0}])
def test_a_header_beyond_the_limits_is_an_error(options):
    _, image, variance, catalog = observe(**options)
    with pytest.raises(InputError, match="do not match"):
        match_catalog(image, variance, catalog, (0.2, 0.2))


def test_the_real_star_of_the_deep_field(shared):
    image = fits.getdata(shared / "data/muse/IMAGE-HDFS-1.34.fits", "DATA")
    peaks = find_peaks(image, None, 3.5)
    assert (peaks.x[0], peaks.y[0]) == pytest.approx((108, 81), abs=1.5)
    assert 0.6 < 0.2 * estimate_fwhm(image, None) < 0.85
