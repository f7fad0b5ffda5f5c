"""The PSF's form is chosen from the data."""

import numpy as np
import pytest
from astropy.io import fits
from star_fields import assert_honest, cube_of, extracted, field_with, run, voxels_of

from skysieve.stars.inputs.fsf import fsf_cards


def model_of(spectra):
    return spectra.summary["quality"]["psf_model"]


def test_an_elliptical_moffat_and_the_astrometry_are_recovered():
    changes = {"axis_ratio": 0.8, "drift": 0.8, "rotation": 1.5, "offset": (1.0, -0.6)}
    field, spectra = field_with(**changes), extracted(**changes)
    assert_honest(field, spectra)
    assert model_of(spectra) == "an elliptical Moffat"
    for row in spectra.psf[[0, -1]]:
        at = row["wavelength"]
        assert row["fwhm"] == pytest.approx(0.2 * field.optics.fwhm(at), rel=0.005)
        assert row["beta"] == pytest.approx(field.optics.beta(at), rel=0.02)
        assert row["axis_ratio"] == pytest.approx(0.8, abs=0.005)
        assert row["angle"] == pytest.approx(np.degrees(0.5), abs=1)
        assert row["rotation"] == pytest.approx(-1.5, abs=0.03)
        offset = np.exp(-1j * np.radians(1.5)) * (5 - 3j)
        expected = field.optics.shift(at) - [offset.real, offset.imag]
        assert [row["dx"], row["dy"]] == pytest.approx(expected, abs=0.02)


def test_a_halo_is_found_and_its_light_counted():
    field, spectra = field_with(psf="halo", fwhm=0.45), extracted(psf="halo", fwhm=0.45)
    assert "halo" in model_of(spectra)
    truth = field.flux[spectra.stars["id"] - 1]
    assert spectra.flux.sum() / truth.sum() == pytest.approx(1, abs=0.02)


def test_variation_over_the_field_is_found():
    field, spectra = field_with(field_variation=0.15), extracted(field_variation=0.15)
    assert "field" in model_of(spectra)
    assert_honest(field, spectra, within=0.25)


def test_variation_beyond_the_first_window_is_found_with_no_catalogue():
    field = field_with(size=150, stars=1100, planes=20, fwhm=0.45, field_variation=0.15)
    spectra = run(field.cube, None, threads=2)
    assert "field" in model_of(spectra)
    assert spectra.summary["quality"]["psf_misfit"] < 0.02


def test_what_no_formula_fits_gets_the_empirical_correction():
    field = field_with()
    data, variance = voxels_of(field)
    ghost = np.roll(voxels_of(field_with(noise=0))[0] - 3, (1, 3), axis=(1, 2))
    ghost[:, :1] = ghost[:, :, :3] = np.nan
    cube = cube_of(field, data + 0.08 * ghost, variance)
    chosen, plain = (
        run(cube, field.catalog),
        run(cube, field.catalog, psf="moffat", find_missing=False),
    )
    assert "empirical" in model_of(chosen)
    assert "empirical" not in model_of(plain)
    assert chosen.summary["quality"]["found"] == 0
    assert chosen.stars["chi2"].max() < 2 < 5 < plain.stars["chi2"].max()


def test_wrong_fsf_keywords_do_no_harm():
    field = field_with()
    cube = cube_of(field, *voxels_of(field))
    cube[0].header.update(fsf_cards(field.wavelength, *np.full((2, 64), [[1.5], [6.0]])))
    assert_honest(field, run(cube, field.catalog))


def test_a_real_star(shared):
    with fits.open(shared / "data/muse/IMAGE-HDFS-1.34.fits") as hdus:
        data, variance = (hdus[name].data[None, 61:102, 88:129] for name in ("DATA", "STAT"))
        cube = cube_of(field_with(), data.copy(), variance.copy())
        aperture, peak = data.sum(), data.max()
    moffat, empirical = (run(cube, None, psf=psf) for psf in ("moffat", "empirical"))
    assert moffat.psf["fwhm"][0] == pytest.approx(0.64, abs=0.03)
    for spectra, misfit in ((moffat, 0.05), (empirical, 0.005)):
        assert spectra.summary["trusted"]
        assert spectra.flux.max() == pytest.approx(aperture, rel=0.04)
        assert np.abs(spectra.images["residual"]).max() < misfit * peak


WIDE_HALO = {"psf": "halo", "size": 48, "planes": 29, "wavelength_range": (4750.0, 9350.0)}


def test_a_halo_that_one_band_cannot_show_is_found_in_all():
    field = field_with(**WIDE_HALO, fwhm=1.05, stars=14, faint_stars=200, seed=19)
    spectra = run(field.cube, None)
    assert "halo" in model_of(spectra)
    assert spectra.flux.mean(axis=1).max() == pytest.approx(field.flux.mean(axis=1).max(), rel=0.15)


def test_a_halo_that_could_be_sky_is_covered_by_the_stated_error():
    field = field_with(psf="halo", fwhm=0.9, stars=10, size=46, beta=3.3, planes=40, seed=0)
    spectra = run(field.cube, None)
    miss = abs(np.log(spectra.flux.sum() / field.flux.sum()))
    assert miss < 2 * spectra.summary["quality"]["scale_error"]
    assert spectra.summary["trusted"]
    assert "share an error" in spectra.summary["warnings"][0]


def test_a_halo_is_found_although_the_psf_varies_over_the_field():
    field = field_with(size=70, stars=100, planes=40, psf="halo", fwhm=0.95, field_variation=0.08)
    spectra = run(field.cube, field.catalog)
    assert "a halo and" in spectra.summary["quality"]["psf_model"]
    bright = (spectra.stars["id"] > 0) & (spectra.stars["snr"] > 20)
    scale = np.median(spectra.flux[bright] / field.flux[spectra.stars["id"][bright] - 1])
    assert abs(scale - 1) < min(0.15, 3 * spectra.scale_error.max())
