import numpy as np
import pytest
from astropy.io import fits
from astropy.table import Table
from numpy.testing import assert_allclose, assert_array_equal
from star_samples import assert_conforms

from skysieve.core.errors import InputError
from skysieve.stars.inputs.catalog import read_catalog
from skysieve.stars.inputs.cube import open_cube
from skysieve.stars.simulate.field import simulate_field, write_field
from skysieve.stars.simulate.optics import TrueOptics, spaxels
from skysieve.stars.simulate.population import H_ALPHA, LIGHT_SPEED, draw_stars, star_spectra
from skysieve.stars.simulate.settings import FieldSettings

SMALL = {"size": 30, "planes": 40, "stars": 15}
HARD = {"psf": "halo", "axis_ratio": 0.8, "field_variation": 0.2, "drift": 0.3, "nebula": 20}


@pytest.mark.parametrize("options", [{"beta": 4}, HARD])
def test_a_star_has_unit_flux(options):
    images = TrueOptics(FieldSettings(**options)).images(
        6000, np.full((1, 2), 150.3), spaxels((300, 300))
    )
    assert images.sum() == pytest.approx(1, abs=1e-3)


def test_the_stated_width_is_the_half_maximum():
    peak, half = TrueOptics(FieldSettings()).brightness(7000, np.array([0, 1.75j]), 3.5)
    assert half / peak == pytest.approx(0.5)


def test_without_noise_the_oracle_returns_the_truth():
    field, planes = simulate_field(FieldSettings(**SMALL, **HARD, noise=0)), [0, 16, 39]
    flux, error = field.oracle(planes)
    assert np.abs((flux - field.flux[:, planes]) / error).max() < 0.05


def test_the_oracle_scatters_by_its_errors_despite_defects():
    field = simulate_field(FieldSettings(**SMALL, defects=True, faint_stars=20, variance_scale=0.5))
    flux, error = field.oracle(range(40))
    assert np.isnan(flux[15:]).all() and np.isnan(flux[0]).sum() == 2
    assert np.nanstd((flux - field.flux) / error) == pytest.approx(1, abs=0.1)


def test_correlated_noise_keeps_its_variance_but_sums_faster():
    clean, noisy = (
        simulate_field(FieldSettings(**SMALL, noise=level, correlated_noise=True)).cube
        for level in (0, 1)
    )
    pull = (noisy["DATA"].data - clean["DATA"].data) / np.sqrt(clean["STAT"].data)
    assert pull.std() == pytest.approx(1, abs=0.02)
    assert pull.reshape(40, 6, 5, 6, 5).sum((2, 4)).std() / 5 == pytest.approx(1.38, abs=0.08)


def test_lines_have_their_stated_velocity_and_equivalent_width():
    wavelength = np.arange(6500, 6630, 1.0)
    given = Table({"velocity": [200.0] * 2, "kelvin": [6000] * 2, "mag": [18] * 2})
    given["ew_h_alpha"] = [3.0, 0.0]
    line, plain = star_spectra(
        draw_stars(FieldSettings(), given, np.random.default_rng(1)), wavelength
    )
    depth = 1 - line / plain
    assert depth.sum() == pytest.approx(3, rel=2e-3)
    assert LIGHT_SPEED * (depth @ wavelength / depth.sum() / H_ALPHA - 1) == pytest.approx(
        200, abs=0.1
    )


def test_the_files_hold_the_field(tmp_path):
    settings = FieldSettings(**SMALL, offset=(1.0, -0.4), unlisted=0.3)
    write_field(simulate_field(settings), tmp_path)
    field, cube = simulate_field(settings), open_cube(tmp_path / "cube.fits")
    catalog = read_catalog(tmp_path / "catalog.csv", cube)
    assert len(catalog) == field.stars["listed"].sum() < 15
    assert_allclose(np.c_[catalog.x - 5, catalog.y + 2], field.positions[catalog.id - 1], atol=1e-4)
    assert_array_equal(cube.read(0, 40)[0], field.cube["DATA"].data)
    assert_array_equal(fits.getdata(tmp_path / "truth.fits", "FLUX"), field.flux)
    assert_conforms(*tmp_path.glob("*.fits"))


@pytest.mark.parametrize(
    "options", [{"size": 2}, {"fwhm": np.nan}, {"psf": "airy"}, {"size": 2000, "planes": 2000}]
)
def test_bad_settings(options):
    with pytest.raises(InputError):
        FieldSettings(**options)
