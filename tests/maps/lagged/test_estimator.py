import numpy as np
import pytest

from skysieve.maps.data.channels import Beam
from skysieve.maps.lagged.covariances import lagged_covariances
from skysieve.maps.lagged.estimator import Noise, fit_covariances, mean_noise_variance
from skysieve.maps.simulate.settings import SkySimulation
from skysieve.maps.simulate.sky import simulate_sky, smooth

CASES = {
    "even": (SkySimulation(pixels=64), None),
    "zero lag": (SkySimulation(pixels=64), [0]),
    "uneven": (SkySimulation(pixels=64, uneven_noise=True), None),
    "noisy": (SkySimulation(pixels=64, noise=12), [0, 1]),
    "smoothed": (SkySimulation(pixels=64), None),
    "sphere": (SkySimulation("planck", nside=16), None),
    "polarised": (SkySimulation("litebird", nside=8), None),
}


@pytest.mark.parametrize("case", CASES)
def test_the_fit_is_unbiased_and_its_errors_are_its_scatter(case):
    settings, lags = CASES[case]
    sky, rng, draws = simulate_sky(settings), np.random.default_rng(0), 80
    rms, mask = sky.rms[:, :1] * sky.pattern, np.arange(sky.grid.size) > sky.grid.size // 5
    noise = Noise.white(sky.grid, rms**2)
    if case == "smoothed":
        noise = Noise(noise.spectrum * Beam(40)(np.arange(sky.grid.lmax + 1)) ** 2, noise.patterns)
    fits = []
    for _ in range(draws):
        drawn = rms[:, None] * rng.standard_normal(sky.signal.shape)
        if case == "smoothed":
            drawn = np.array([smooth(sky.grid, each, Beam(40)) for each in drawn])
        measured = lagged_covariances(sky.grid, (sky.signal + drawn).swapaxes(0, 1), lags, mask)
        fits.append(fit_covariances(sky.model, measured, noise))
    assert all(fit.converged for fit in fits)
    misses = np.array([fit.theta - sky.theta for fit in fits])
    errors = np.sqrt([np.diag(fit.covariance) for fit in fits])
    assert np.all(np.abs(misses.mean(axis=0)) < 3.5 * misses.std(axis=0) / draws**0.5)
    np.testing.assert_allclose(np.std(misses / errors, axis=0), 1, atol=0.25)


def fit_sky(sky, **options):
    maps = np.stack([channel.values for channel in sky.observe().channels], axis=1)
    noise = Noise.white(sky.grid, sky.rms[:, 0] ** 2)
    return fit_covariances(sky.model, lagged_covariances(sky.grid, maps), noise, **options)


def test_errors_grow_where_the_indices_vary():
    assert np.all(fit_sky(simulate_sky(SkySimulation(pixels=64))).disagreement == 1)
    assert fit_sky(simulate_sky(SkySimulation(pixels=64, index_spread=0.2))).disagreement.min() > 3


def test_correlations_are_measured_unless_fixed_at_zero():
    sky = simulate_sky(SkySimulation(pixels=64, noise=0.1))
    np.testing.assert_allclose(fit_sky(sky).correlations, np.corrcoef(sky.sources[0]), atol=0.02)
    constrained = fit_sky(sky, correlated=sky.model.correlated)
    assert not constrained.sources[:, 0, 1:].any()
    assert constrained.correlations[1, 2] == pytest.approx(0.65, abs=0.05)


def test_equation_25_leaves_out_holes_and_masked_pixels():
    variance = np.array([[1.0, 3, np.inf, 100]])
    assert mean_noise_variance(variance, np.array([True, True, True, False])) == [2]
