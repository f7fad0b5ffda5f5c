"""What observed cubes have and tidy simulations lack."""

from dataclasses import replace

import numpy as np
import pytest
from astropy.io import fits
from astropy.table import Table
from star_fields import assert_honest, cube_of, extracted, field_with, pulls, rms, run, voxels_of

import skysieve
from skysieve.core.errors import InputError
from skysieve.stars.fit import scene_fit
from skysieve.stars.fit.reliability import matched_by_chance
from skysieve.stars.inputs.cube import open_cube
from skysieve.stars.model.flags import StarFlag
from skysieve.stars.model.star_list import Role, StarList
from skysieve.stars.noise.saturation import find_clipped
from skysieve.stars.noise.variance import measure_noise
from skysieve.stars.psf.models import moffat

PLANES = 48


def draw(stars, shape, brightness, spaxel=(0.2, 0.2), spectra=1.0):
    """A cube of (x, y, flux) rows, where `brightness(x, y)` is per square arcsec."""
    y, x = ((np.arange(5 * size) - 2) / 5 for size in shape)
    fine = [
        flux * brightness(spaxel[0] * (x - at_x), spaxel[1] * (y[:, None] - at_y))
        for at_x, at_y, flux in stars
    ]
    images = np.prod(spaxel) * np.reshape(fine, (-1, shape[0], 5, shape[1], 5)).mean(axis=(2, 4))
    light = np.tensordot(np.broadcast_to(spectra, (len(stars), PLANES)).T, images, 1)
    variance = 25 + light / 4
    header = fits.Header({"CTYPE1": "RA---TAN", "CTYPE2": "DEC--TAN", "CTYPE3": "AWAV"})
    header.update(CRVAL3=7000.0, CRPIX3=1.0, CD3_3=1.25, CUNIT3="Angstrom")
    header.update(CRVAL1=150.0, CRVAL2=-30.0, CRPIX1=1.0, CRPIX2=1.0)
    header.update(CD1_1=-spaxel[0] / 3600, CD2_2=spaxel[1] / 3600)
    data = np.random.default_rng(3).normal(light, np.sqrt(variance))
    images = fits.ImageHDU(data, header, "DATA"), fits.ImageHDU(variance, header, "STAT")
    return fits.HDUList([fits.PrimaryHDU(), *images])


def seeing(fwhm):
    return lambda x, y: moffat(x**2 + y**2, fwhm, 3.0)


def places(stars):
    return Table(rows=[(n, x, y) for n, (x, y, _) in enumerate(stars, 1)], names=("id", "x", "y"))


@pytest.mark.parametrize(
    ("spaxel", "shape", "fwhm"),
    [((1.36, 0.29), (64, 22), 1.4), ((0.2, 0.2), (24, 24), 0.2), ((0.2, 0.2), (120, 120), 4.0)],
)
def test_a_round_star_is_one_round_star_on_any_spaxels(spaxel, shape, fwhm):
    stars = [(shape[1] / 2 + 0.3, shape[0] / 2 - 0.2, 1e5)]
    spectra = run(draw(stars, shape, seeing(fwhm), spaxel), None, wavelength_range=(7000, 7015))
    assert spectra.summary["trusted"] and len(spectra.stars) == 1
    assert spectra.flux.mean() == pytest.approx(1e5, rel=0.03)
    assert spectra.psf["fwhm"][5] == pytest.approx(fwhm, rel=0.05)
    assert spectra.psf["axis_ratio"][5] > 0.93


def test_a_companion_keeps_its_own_light_under_a_lopsided_psf():
    def coma(x, y):
        return 0.85 * seeing(0.7)(x, y) + 0.15 * seeing(0.8)(x - 0.45, y)

    ratio = 0.3 + 0.15 * np.sin(np.arange(PLANES) / 2)
    stars = [(11, 12, 3e5), (14.6, 12, 3e5)]
    cube = draw(stars, (24, 26), coma, spectra=[np.ones(PLANES), ratio])
    spectra = run(cube, places(stars))
    assert spectra.summary["trusted"] and len(spectra.stars) == 2
    miss = np.mean(spectra.flux[1] / spectra.flux[0] - ratio)
    assert abs(miss) < 2.5 * np.mean(spectra.error[1] / spectra.flux[0]) < 0.15


def test_an_unlisted_companion_is_not_taken_for_an_elongated_psf():
    stars = [(11, 12, 3e5), (14.2, 14.4, 1e5)]
    spectra = run(draw(stars, (26, 26), seeing(0.7)), None)
    assert np.sort(spectra.flux.mean(axis=1)) == pytest.approx([1e5, 3e5], rel=0.02)


def test_positions_alone_match_among_sources_that_are_not_listed():
    stars = [(5.3, 7.5, 9e4), (12, 3, 3e4), (11, 13, 2e4), (2, 14, 1e4)]
    spectra = run(draw(stars, (17, 17), seeing(0.5)), places(stars[:2]))
    assert spectra.flux[:2].mean(axis=1) == pytest.approx([9e4, 3e4], rel=0.02)


@pytest.mark.parametrize(
    "spoil",
    [
        lambda mag: np.full(len(mag), 20.0),
        lambda mag: 10 ** (-0.4 * (mag - 20)),
        lambda mag: np.where(np.arange(len(mag)) % 4, mag, 0),
    ],
    ids=["placeholder", "fluxes", "some placeholders"],
)
def test_magnitudes_are_only_a_guide(spoil):
    field = field_with()
    catalog = field.catalog.copy()
    catalog["mag"] = spoil(np.array(catalog["mag"]))
    assert_honest(field, run(field.cube, catalog))


def test_erratic_variances_and_an_empty_plane_do_no_harm():
    field, clean = field_with(), extracted()
    data, variance = voxels_of(field)
    assert measure_noise(open_cube(field.cube)).stated
    variance *= np.random.default_rng(1).chisquare(3, variance.shape) / 3
    data[0], variance[0] = 1e-4 * data[0], 1e-8 * variance[0]
    spectra = run(cube_of(field, data, variance), field.catalog)
    assert rms(pulls(field, spectra)[:, 1:]) == pytest.approx(1, abs=0.1)
    assert np.median(spectra.error[:, 1:]) < 1.08 * np.median(clean.error)


def test_standard_deviations_in_place_of_variances_are_noticed():
    field = field_with()
    data, variance = voxels_of(field)
    spectra = run(cube_of(field, data, np.sqrt(variance)), field.catalog)
    assert_honest(field, spectra)
    assert "contradicts its variances" in " ".join(spectra.summary["notes"])
    errors = [each.error[np.argmax(each.flux[:, 0])].mean() for each in (spectra, extracted())]
    assert 0.9 < errors[0] / errors[1] < 1.6


def test_a_few_stars_follow_a_psf_that_varies_over_the_field():
    field = field_with(stars=8, field_variation=0.2)
    assert_honest(field, run(field.cube, field.catalog), least_stars=6, within=0.2)


def test_a_saturated_star_is_measured_from_its_wings_and_harms_no_other():
    field = field_with()
    data, variance = voxels_of(field)
    assert not find_clipped(open_cube(field.cube)).any()
    spectra = run(cube_of(field, np.minimum(data, 0.3 * data.max()), variance), field.catalog)
    assert_honest(field, spectra)
    saturated = spectra.stars["flags"] & StarFlag.SATURATED > 0
    true = field.flux[spectra.stars["id"][saturated] - 1].mean(axis=1)
    assert spectra.flux[saturated].mean(axis=1).max() == pytest.approx(true.max(), rel=0.01)


def test_a_ceiling_that_calibration_has_blurred_is_found():
    cube = draw([(20, 20, 1e8)], (40, 40), seeing(0.8))
    data = cube["DATA"].data
    ceiling = 0.1 * data.max() * np.random.default_rng(0).normal(1, 0.003, data.shape)
    cube["DATA"].data = np.minimum(data, ceiling)
    assert np.all(find_clipped(open_cube(cube))[(data > ceiling).any(axis=0)])


def test_a_low_ceiling_is_found_and_rounded_data_have_none():
    cube = draw([(20, 20, 4e3)], (40, 40), seeing(0.8))
    data = cube["DATA"].data
    cube["DATA"].data = np.round(data / 20)
    assert not find_clipped(open_cube(cube)).any()
    cube["DATA"].data = np.minimum(data, 100)
    assert find_clipped(open_cube(cube))[20, 20]


@pytest.mark.parametrize("shown_by", ["noise", "map", "stars"])
def test_each_pointing_of_a_mosaic_has_its_own_psf(shown_by):
    sharp, wide = field_with(fwhm=0.55, noise=0), field_with(fwhm=0.85, noise=0)
    right = np.indices((44, 44))[1] > 23
    light = np.where(right, voxels_of(wide)[0], voxels_of(sharp)[0])
    variance = (30 + 0.3 * light) * (1 + 2 * right if shown_by == "noise" else 1)
    cube = cube_of(sharp, np.random.default_rng(0).normal(light, np.sqrt(variance)), variance)
    spectra = run(cube, sharp.catalog, exposure_map=1 + right if shown_by == "map" else None)
    assert_honest(sharp, spectra)
    assert np.mean(spectra.pointings == right) > (0.97 if shown_by == "stars" else 0.995)
    peaks = [skysieve.StarResult.psf_image(spectra, 6500, x, 20).max() for x in (5, 40)]
    assert peaks[0] / peaks[1] == pytest.approx((0.85 / 0.55) ** 2, rel=0.1)


@pytest.mark.parametrize("stars", [10, 12])
def test_a_seam_that_few_stars_show_is_not_trusted_without_a_map(stars):
    sharp, wide = (field_with(fwhm=each, stars=stars, noise=0) for each in (0.55, 0.85))
    right = np.indices((44, 44))[1] > 23
    light = np.where(right, voxels_of(wide)[0], voxels_of(sharp)[0])
    variance = 30 + 0.3 * light
    cube = cube_of(sharp, np.random.default_rng(0).normal(light, np.sqrt(variance)), variance)
    assert "cannot place it" in " ".join(run(cube, sharp.catalog).summary["problems"])
    assert run(cube, sharp.catalog, exposure_map=1 + right).summary["trusted"]


def test_the_psf_of_a_result_is_the_true_one_and_serves_another_run(star_result, field_files):
    truth, at = field_with(size=40, planes=48, stars=24, seed=5).optics, 6000.0
    image = star_result.psf_image(at)
    pixels = np.indices(image.shape)[::-1].reshape(2, -1).T - len(image) // 2
    true = truth.images(at, -truth.shift(at)[None], pixels).reshape(image.shape)
    np.testing.assert_allclose(image, true, atol=0.01 * true.max())
    images = np.array([star_result.psf_image(each) for each in star_result.wavelength])
    for psf in (images, image):
        again = run(field_files / "cube.fits", field_files / "catalog.csv", psf_file=psf)
        assert "supplied" in again.summary["quality"]["psf_model"]
        assert np.median(again.flux / star_result.flux) == pytest.approx(1, abs=0.01)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"psf_file": np.ones((9, 9))}, "shows no star"),
        ({"psf_file": np.ones((7, 9, 9))}, "a cube of 64 planes"),
        ({"psf_file": np.ones((9, 9)), "psf": "halo"}, "Leave one out"),
        ({"exposure_map": np.ones((9, 9))}, "its shape is"),
    ],
)
def test_images_that_do_not_suit_the_cube_are_refused(settings, cause):
    with pytest.raises(InputError, match=cause):
        run(field_with().cube, field_with().catalog, **settings)


def test_a_row_with_no_star_and_a_star_with_a_hidden_companion_are_flagged():
    stars = [(8 + 9 * (n % 3), 8 + 9 * (n // 3), 2e5) for n in range(9)] + [(17.4, 17, 6e4)]
    spectra = np.ones((10, PLANES))
    spectra[-1] = np.linspace(0, 2, PLANES)
    cube = draw(stars, (36, 36), seeing(0.6), spectra=spectra)
    catalog = places([*stars[:9], (12.5, 21.5, 0)])
    found = run(cube, catalog, include=[10], find_missing=False).stars
    assert found["id"][found["flags"] & StarFlag.UNSUPPORTED > 0].tolist() == [10]
    assert found["id"][found["flags"] & StarFlag.HIDDEN_COMPANION > 0].tolist() == [5]


def test_continuum_errors_grow_with_the_scatter_of_unresolved_neighbours_magnitudes():
    field = field_with(faint_stars=400, planes=32)
    rough = field.catalog.copy()
    rough["mag"] += np.random.default_rng(0).normal(0, 0.5, len(rough))
    exact, scattered = (
        run(field.cube, each, find_missing=False) for each in (field.catalog, rough)
    )
    stars = scattered.stars
    miss = np.mean(scattered.flux / field.flux[stars["id"] - 1], axis=1) - 1
    errors = np.hypot(stars["continuum_error"], 32**-0.5 / stars["snr"])
    assert np.mean(np.abs(miss) < 2.5 * errors) > 0.9
    assert np.median(stars["continuum_error"]) > 2 * np.median(exact.stars["continuum_error"])


def test_continuum_errors_cover_a_crowd_of_unlisted_stars():
    field = field_with(faint_stars=1000, planes=32)
    spectra = run(field.cube, field.catalog[field.catalog["mag"] < 21])
    listed = spectra.stars["id"] > 0
    miss = np.mean(spectra.flux[listed] / field.flux[spectra.stars["id"][listed] - 1], axis=1) - 1
    miss -= np.median(miss[spectra.stars["snr"][listed] > 20])  # which is in `scale_error`
    errors = np.hypot(spectra.stars["continuum_error"], 32**-0.5 / spectra.stars["snr"])[listed]
    assert np.mean(np.abs(miss) < 2.5 * errors) > 0.9
    assert np.median(np.abs(miss) / errors) > 0.2


def test_the_misfit_that_planes_share_holds_no_flux(monkeypatch):
    field = field_with()
    data, variance = voxels_of(field)
    stars = voxels_of(field_with(noise=0))[0] - 3
    stripes = 0.1 * np.random.default_rng(0).standard_normal(data.shape[2])
    cube = cube_of(field, data + stripes * stars, variance)
    shared = run(cube, field.catalog, find_missing=False)
    assert shared.summary["quality"]["psf_misfit"] > 0.03
    monkeypatch.setattr(scene_fit, "lasting_misfit", lambda _, residual, __: 0 * residual)
    plain = run(cube, field.catalog, find_missing=False)
    ratio = (shared.flux.sum(axis=1) / plain.flux.sum(axis=1))[shared.stars["snr"] > 20]
    assert np.median(np.abs(ratio - 1)) < 0.005


def test_a_few_stars_are_not_held_to_a_slightly_wrong_catalogue():
    stars = [(11, 12, 1e6), (15.2, 13.4, 1e5), (6, 21, 3e4)]
    catalog = Table({"id": [1, 2, 3], "x": [11.05, 15.08, 6.05], "y": [11.95, 13.32, 21.1]})
    spectra = run(draw(stars, (26, 26), seeing(0.7)), catalog)
    assert spectra.flux.mean(axis=1) == pytest.approx([1e6, 1e5, 3e4], rel=0.02)


def test_the_gaps_in_an_oversubtracted_edge_are_no_stars():
    cube = draw([(15, 18, 1e6)], (30, 30), seeing(0.7))
    dip = np.where(np.arange(30) % 10 < 7, 300, 0)
    cube["DATA"].data[:, :3] -= dip
    assert len(run(cube, None).stars) == 1


def test_a_catalogue_is_in_doubt_only_if_both_magnitudes_and_places_fail():
    xy = np.c_[np.arange(6) * 10.0, np.zeros(6)]
    stars = StarList.of(xy, np.ones(6), np.arange(6))
    stars = replace(stars, role=np.full(6, Role.FREE))
    moved = replace(stars, xy=xy + 1)
    assert matched_by_chance(moved, fwhm=3.0)
    assert not matched_by_chance(stars, fwhm=3.0)
    assert not matched_by_chance(replace(moved, listed=np.ones(6)), fwhm=3.0)


def test_continuum_errors_cover_a_variation_that_three_stars_cannot_establish():
    field = field_with(stars=3, field_variation=0.15)
    spectra = run(field.cube, field.catalog, find_missing=False)
    ratio = spectra.flux.mean(axis=1) / field.flux[spectra.stars["id"] - 1].mean(axis=1)
    errors = np.hypot(spectra.stars["continuum_error"], 0.005)
    assert np.ptp(ratio) > 0.03
    assert np.all(np.abs(ratio / ratio[np.argmax(spectra.stars["snr"])] - 1) < 3 * errors)
