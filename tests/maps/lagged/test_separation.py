import numpy as np
import pytest

from skysieve.core.errors import InputError
from skysieve.maps.data.channels import Beam
from skysieve.maps.lagged.covariances import lagged_covariances
from skysieve.maps.lagged.separation import (
    pseudoinverse,
    separate_pseudoinverse,
    spectra_from_covariances,
)
from skysieve.maps.pixels.geometry import Flat, Sphere
from skysieve.maps.simulate.fields import white_modes
from skysieve.maps.simulate.settings import SkySimulation
from skysieve.maps.simulate.sky import simulate_sky

SKY = simulate_sky(SkySimulation(pixels=128, noise=3))
MIXING = SKY.model.mixing(SKY.theta)


def test_equation_15():
    np.testing.assert_allclose(pseudoinverse(MIXING), np.linalg.solve(MIXING.T @ MIXING, MIXING.T))


def test_noise_is_as_stated_and_the_filter_is_nearly_the_best():
    maps = np.concatenate([channel.values for channel in SKY.observe().channels])
    found, truth = separate_pseudoinverse(SKY.grid, MIXING, maps, SKY.rms**2), SKY.sources[0]
    np.testing.assert_allclose(np.var(found.maps - truth, axis=1), found.variance[:, 0], rtol=0.04)
    modes, seen = SKY.grid.modes(), SKY.grid.analyse(found.maps)
    signal = modes.power(SKY.grid.analyse(truth))
    gain = signal / (signal + found.variance * SKY.grid.pixel_area)
    best = np.std(SKY.grid.synthesise(modes.scale(seen, gain)) - truth, axis=1)
    assert np.all(np.std(found.wiener - truth, axis=1) < 1.12 * best)

    maps[2, :5] = np.nan
    holed = separate_pseudoinverse(SKY.grid, MIXING, maps, SKY.rms**2)
    assert np.count_nonzero(np.isnan(holed.wiener)) == 15


@pytest.mark.parametrize(
    ("grid", "lags", "fwhm", "ell"),
    [
        (Flat((256, 256), (0.001, 0.001)), np.arange(25), 7, [600, 1000, 1400]),
        (Flat((256, 256), (0.001, 0.001)), np.arange(0, 49, 2), 14, [300, 500, 700]),
        (Sphere(64), np.arange(0, 30, 0.5), 120, [30, 50, 80]),
    ],
    ids=["patch", "sparse", "sphere"],
)
def test_covariances_give_the_spectrum(grid, lags, fwhm, ell):
    field = white_modes(grid, np.random.default_rng(0)) * Beam(fwhm)(grid.modes().ell)
    measured = lagged_covariances(grid, grid.synthesise(field), lags)
    found = spectra_from_covariances(grid, measured.lags, measured.covariances, [*ell, 4000])
    np.testing.assert_allclose(found[:3, 0, 0], Beam(fwhm)(ell) ** 2, rtol=0.12)
    assert np.isnan(found[3]).all()


def test_irregular_lags_give_no_spectrum():
    lags = np.array([[0, 0], [0, 1], [3, 2]])
    with pytest.raises(InputError, match="regular grid"):
        spectra_from_covariances(SKY.grid, lags, np.ones((3, 1, 1)), [100])
