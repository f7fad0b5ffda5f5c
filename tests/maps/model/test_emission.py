import numpy as np
import pytest
from astropy import units as u
from astropy.modeling.models import BlackBody

from skysieve.maps.model import emission
from skysieve.maps.model.emission import Bandpass

GHZ = np.array([10.0, 30, 100, 353, 857])


def antenna(intensity):
    return intensity.to_value("uK", u.brightness_temperature(GHZ * u.GHz))


def test_cmb_is_the_slope_of_a_black_body():
    above, below = (BlackBody((2.7255 + step) * u.K)(GHZ * u.GHz) for step in (5e-7, -5e-7))
    np.testing.assert_allclose(emission.cmb(GHZ), antenna(above - below), rtol=1e-5)


def test_dust_is_a_grey_body():
    ratio = emission.dust(GHZ, 1.5, 20) / antenna(BlackBody(20 * u.K)(GHZ * u.GHz) * GHZ**1.5)
    np.testing.assert_allclose(ratio, ratio[0], rtol=1e-6)


def test_flux_density_converts_as_astropy_does():
    found = [Bandpass(ghz).rj_per_mjy for ghz in GHZ]
    np.testing.assert_allclose(found, antenna(u.Quantity(1, "MJy/sr")), rtol=1e-5)


def slope(law, ghz, *parameters):
    low, high = law(ghz * np.exp([-1e-4, 1e-4]), *parameters)
    return np.log(high / low) / 2e-4


def test_known_slopes_peaks_and_nulls():
    assert slope(emission.free_free, 30, 7000) == pytest.approx(-2.13, abs=0.01)
    assert slope(emission.synchrotron, 23, -3, 0.1) == pytest.approx(-3)
    assert slope(emission.synchrotron, 23 * np.e, -3, 0.1) == pytest.approx(-2.8)
    assert slope(emission.spinning_dust, 25, 25, 0.5) == pytest.approx(-2)
    below, above = emission.sz(np.array([217.0, 218.0]))
    assert below < 0 < above


def test_co_falls_in_the_bands_that_hold_its_lines():
    found = emission.co(tuple(map(Bandpass, (70, 100, 143, 217, 353))), 0.6, 0.3)
    np.testing.assert_allclose(found, [0, 1, 0, 0.6 * 200 / 217, 0.3 * 300 / 353], rtol=1e-3)
    ghz = np.linspace(250 / 3, 350 / 3, 200)
    assert emission.co((Bandpass.from_bandpass(ghz, ghz**-2),), 0.6, 0.3) == pytest.approx([1])


@pytest.mark.parametrize("centre", [30, 857])
def test_few_nodes_integrate_as_all_samples_do(centre):
    ghz = centre * np.linspace(0.6, 1.4, 5000)
    transmission = np.exp(-((ghz / centre - 1) ** 4) / 0.001) * (1.2 + np.sin(60 * ghz / centre))
    band = Bandpass.from_bandpass(ghz[::-1], transmission[::-1])
    dense = np.average(emission.cmb(ghz), weights=transmission * ghz**2)
    assert band.rj_per_cmb == pytest.approx(dense, rel=1e-4)
    assert len(band.quadrature[0]) < 50
