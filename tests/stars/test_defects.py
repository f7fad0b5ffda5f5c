"""Bad voxels, misstated noise and backgrounds."""

from dataclasses import replace

import numpy as np
import pytest
from astropy.table import Table
from star_fields import (
    SMALL,
    assert_honest,
    cube_of,
    extracted,
    field_with,
    pulls,
    rms,
    run,
    voxels_of,
)

from skysieve.core.errors import FitError, InputError
from skysieve.stars.fit.bands import read_bands
from skysieve.stars.inputs.cube import open_cube
from skysieve.stars.model.flags import PlaneFlag
from skysieve.stars.noise.variance import measure_noise
from skysieve.stars.simulate.field import simulate_field


def brightest(spectra):
    row = np.argmax(np.where(spectra.stars["flags"] == 0, spectra.stars["snr"], 0))
    return row, round(spectra.stars["y"][row]), round(spectra.stars["x"][row])


def test_ragged_edges_dead_voxels_cosmic_rays_and_the_sodium_gap():
    changes = {"defects": True, "wavelength_range": (5700.0, 6400.0)}
    field, spectra = field_with(**changes), extracted(**changes)
    assert_honest(field, spectra)
    assert np.nanmax(np.abs(pulls(field, spectra))) < 5
    gap = (field.wavelength > 5805) & (field.wavelength < 5966)
    assert np.array_equal(np.isnan(spectra.flux).all(axis=0), gap)
    assert np.array_equal(np.isnan(spectra.error), spectra.dq == PlaneFlag.NO_DATA)


def test_each_defect_is_flagged_where_it_is():
    field, clean = field_with(), extracted()
    (row, y, x), (data, variance) = brightest(clean), voxels_of(field)
    data[3, y, x] += 3 * data[3, y, x]
    data[9, y, x] = data[32:] = np.nan
    spectra = run(cube_of(field, data, variance), field.catalog)
    assert spectra.stars["id"][row] == clean.stars["id"][row]
    expected = np.where(np.arange(64) < 32, 0, PlaneFlag.NO_DATA)
    expected[[3, 9]] = PlaneFlag.OUTLIER, PlaneFlag.BAD_CORE
    assert spectra.dq[row].tolist() == expected.tolist()
    assert np.all(np.abs(spectra.flux - clean.flux)[row, [3, 9]] < 2 * clean.error[row, [3, 9]])
    assert spectra.error[row, 9] > 1.01 * clean.error[row, 9]


def test_bands_of_two_planes_lose_their_cosmic_rays():
    field = field_with(planes=20)
    data, variance = voxels_of(field)
    data[[0, 9, 19], 30, 12] += 3000
    cubes = field.cube, cube_of(field, data, variance)
    for clean, hit in zip(*(read_bands(measure_noise(open_cube(c))) for c in cubes), strict=True):
        assert hit.wavelength == pytest.approx(clean.wavelength)
        assert np.abs(hit.image - clean.image).max() < 100


def test_a_strong_line_in_one_plane_is_not_clipped():
    field, clean = field_with(), extracted()
    (row, _, _), (data, variance) = brightest(clean), voxels_of(field)
    star, pixels = clean.stars["id"][row] - 1, np.indices(data.shape[1:])[::-1].reshape(2, -1).T
    line = 20 * field.flux[star, 30]
    light = line * field.optics.images(field.wavelength[30], field.positions[[star]], pixels)
    data[30] += light.reshape(data.shape[1:])
    variance[30] += 0.3 * light.reshape(data.shape[1:])
    spectra = run(cube_of(field, data, variance), field.catalog)
    assert not spectra.dq[:, 30].any()
    assert (spectra.flux - clean.flux)[row, 30] == pytest.approx(line, rel=0.005)


def test_errors_follow_misscaled_and_correlated_noise():
    changes = {"correlated_noise": True, "variance_scale": 0.4}
    spectra = extracted(**changes)
    assert_honest(field_with(**changes), spectra)
    assert np.median(spectra.calibration["variance_scale"]) == pytest.approx(2.5, rel=0.05)
    assert 1.25 < np.median(spectra.calibration["correlation_factor"]) < 1.55


def test_a_cube_without_variances():
    field = field_with()
    assert_honest(field, run(cube_of(field, voxels_of(field)[0], None), field.catalog))


def test_a_nebula_is_followed_however_far_apart_the_knots():
    field = field_with(nebula=60.0)
    line = np.argmax(field.nebula[0])
    assert rms(pulls(field, extracted(nebula=60.0))[:, line]) < 1.4
    stiff = run(field.cube, field.catalog, background_spacing=60)
    assert rms(pulls(field, stiff)[:, line]) < 1.4
    assert_honest(field, stiff)  # the gas has not bent the PSF


@pytest.mark.parametrize(
    "changes",
    [
        {"planes": 1},
        {"planes": 5},
        {"fwhm": 0.25},
        {"fwhm": 1.5},
        {"size": 18, "stars": 7},
    ],
    ids=str,
)
def test_unusual_cubes(changes):
    changes |= {"wavelength_range": (7000.0, 7100.0)}
    assert_honest(field_with(**changes), extracted(**changes), least_stars=3, within=0.3)


def test_a_cube_with_no_stars_or_no_data_is_an_error():
    field = field_with()
    noise = np.random.default_rng(0).standard_normal((64, 44, 44), np.float32)
    with pytest.raises(FitError, match="No star"):
        run(cube_of(field, noise, np.ones_like(noise)), None)
    with pytest.raises(InputError, match="NaN or zero"):
        run(cube_of(field, noise * np.nan, np.ones_like(noise)), field.catalog)


def test_faint_stars_leave_the_flux_scale_in_doubt_and_the_summary_says_so():
    misses = []
    for seed in range(6):
        changes = {"planes": 16, "seed": seed, "offset": (0, 0)}
        stars = Table({"x": [10.0, 30, 20, 33, 8], "y": [9.0, 12, 25, 34, 35], "mag": [20.9] * 5})
        field = simulate_field(replace(SMALL, **changes), stars=stars)
        spectra = run(field.cube, field.catalog)
        stated = spectra.summary["quality"]["scale_error"]
        assert spectra.summary["trusted"]
        assert "share an error" in spectra.summary["warnings"][0]
        misses.append(np.log(spectra.flux.sum() / field.flux.sum()) / stated)
    assert 0.3 < rms(misses) < 2
    assert extracted().summary["quality"]["scale_error"] < 0.003
