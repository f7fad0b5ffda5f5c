import astropy.units as u
import numpy as np
import pytest
from astropy.table import QTable
from numpy.testing import assert_allclose
from star_samples import sample_spectra

from skysieve.core.errors import InputError
from skysieve.core.journal import Journal
from skysieve.stars.inputs.passband import read_passband
from skysieve.stars.model.flags import StarFlag
from skysieve.stars.outputs.photometry import check_magnitudes, synthetic_magnitudes
from skysieve.stars.simulate.field import UNIT

WAVELENGTH = np.linspace(4750, 9350, 400)
CURVE = QTable({"wavelength": [500, 550.5, 700] * u.nm, "response": [0, 0.8, 0]})
BAND = read_passband(CURVE, WAVELENGTH)


@pytest.mark.parametrize(
    "text",
    [
        "5000 0\n5505 0.8\n7000 0\n",
        "\ufeffMy filter\r\nnm;T\r\n700;0\r\n\r\n550,5;0,8\r\n500;0\r\n",
        "T,wavelength\n0,5000\n0.8,5505\n0,7000\n",
        ",wavelength,T\n0,5000,0\n1,5505,0.8\n2,7000,0\n",
        "# um,T\n0.5,0\n0.5505,.8\n0.7,0\n",
        "500\t0\n550,5\t0,8\n700\t0\n",
    ],
)
def test_a_curve_as_people_save_it(tmp_path, text):
    (tmp_path / "f.dat").write_bytes(text.encode())
    band = read_passband(tmp_path / "f.dat", WAVELENGTH)
    assert_allclose(band.response, BAND.response, atol=1e-12)
    assert band.coverage > 0.97


@pytest.mark.parametrize(
    ("text", "message"),
    [("", "no table"), ("5000 a\n6000 1\n", "line 1"), ("3000 1\n4000 1\n", "almost none")],
)
def test_bad_curves(tmp_path, text, message):
    (tmp_path / "f.dat").write_text(text)
    with pytest.raises(InputError, match=message):
        read_passband(tmp_path / "f.dat", WAVELENGTH)


def test_real_curves(shared):
    path = shared / "data/filters/HST_ACS_WFC.F606W_81.dat"
    expected = np.interp(WAVELENGTH, *np.loadtxt(path).T, right=0)
    assert_allclose(read_passband(path, WAVELENGTH).response, expected)
    assert 0.7 < read_passband(path.with_name("gaiadr3-G.ecsv"), WAVELENGTH).coverage < 0.9


def test_an_ab_source_has_its_magnitude_and_its_scatter():
    true = (18 * u.ABmag).to_value(
        1e-20 * u.erg / u.s / u.cm**2 / u.AA, u.spectral_density(WAVELENGTH * u.AA)
    )
    error = np.full((400, 400), 2000.0)
    flux = np.random.default_rng(1).normal(true, error)
    flux[:, 100:104] = flux[0] = np.nan
    found = synthetic_magnitudes(WAVELENGTH, flux, error, UNIT, BAND.response)
    assert np.isnan(found.value[0]) and found.system == "AB"
    assert found.value[1:].mean() == pytest.approx(18, abs=0.002)
    assert np.std((found.value[1:] - 18) / found.error[1:]) == pytest.approx(1, abs=0.12)
    assert synthetic_magnitudes(WAVELENGTH, flux, error, "count", BAND.response).system != "AB"


def test_only_the_wrong_star_is_flagged_despite_an_offset_and_a_colour_term():
    rng = np.random.default_rng(2)
    mag, slope = rng.uniform(15, 19, 60), rng.uniform(-3, 3, (60, 1))
    flux = 10 ** (10 - 0.4 * mag[:, None]) * (WAVELENGTH / 8000) ** slope
    spectra = sample_spectra(WAVELENGTH, np.arange(60), flux)
    spectra.stars["mag"] = mag + rng.normal(0, 0.02, 60)
    spectra.stars["mag"][:3] += [0.4, 0.4, np.nan]
    spectra.stars["flags"][1] = StarFlag.MERGED
    quality = check_magnitudes(spectra, BAND, Journal())
    assert np.flatnonzero(spectra.stars["flags"] & StarFlag.MAGNITUDE_MISMATCH).tolist() == [0]
    assert quality["scatter"] < 0.04
