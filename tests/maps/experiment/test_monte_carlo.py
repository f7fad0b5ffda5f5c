from dataclasses import replace

import numpy as np
import pytest

from skysieve.core.errors import InputError
from skysieve.maps.data.channels import Beam
from skysieve.maps.experiment.cases import cramer_rao_bound, noise_free
from skysieve.maps.experiment.monte_carlo import Draws, monte_carlo, with_noise
from skysieve.maps.simulate.settings import SkySimulation
from skysieve.maps.simulate.sky import simulate_sky

SKY = simulate_sky(SkySimulation(pixels=64, uneven_noise=True))
CLEAN = noise_free(SKY)


def test_the_default_reaches_the_bound_and_the_papers_fit_does_not():
    lagged, likelihood = monte_carlo(CLEAN, SKY.model, 150, jobs=1)
    np.testing.assert_allclose(likelihood.scatter / cramer_rao_bound(SKY), 1, atol=0.17)
    assert np.all(lagged.scatter > 1.3 * likelihood.scatter)
    for draws in (lagged, likelihood):
        assert draws.trusted.all()
        assert np.all(np.abs(draws.bias(SKY.theta)) < 0.27 * draws.scatter)
        np.testing.assert_allclose(draws.coverage(SKY.theta), 0.68, atol=0.11)


def test_processes_give_the_same_draws():
    alone, shared = (monte_carlo(CLEAN, SKY.model, 12, seed=3, jobs=jobs) for jobs in (1, 2))
    for first, second in zip(alone, shared, strict=True):
        np.testing.assert_allclose(first.theta, second.theta, rtol=1e-9)
        assert len(np.unique(first.theta[:, 0])) == 12


def test_noise_is_drawn_as_stated():
    even = replace(CLEAN.channels[1], variance=np.full((1, 1), 9.0), noise_beam=Beam(40))
    sky = replace(CLEAN, channels=(CLEAN.channels[0], even))
    pairs = zip(with_noise(sky, 0, 0).channels, sky.channels, strict=True)
    uneven, smoothed = (noisy.values - clean.values for noisy, clean in pairs)
    assert np.mean(uneven**2 / sky.channels[0].variance) == pytest.approx(1, abs=0.07)
    modes = SKY.grid.modes()
    share = np.average(Beam(40)(modes.ell) ** 2, weights=modes.count)
    assert smoothed.var() == pytest.approx(9 * share, rel=0.2)


def test_the_norm_of_q_is_the_papers():
    theta = np.array([[-2.8985, 1.7957], [-2.8885, 1.7881]])
    draws = Draws(SKY.model, theta, 0 * theta, theta > 9, np.ones(2, bool))
    norms = draws.quality_norms(SKY.theta, np.array([1.55, 1.57, 1.33, 1]) ** 2, -1)
    np.testing.assert_allclose(norms, [0.0096, 0.0736], atol=2e-4)


def test_bad_requests_are_refused():
    with pytest.raises(InputError, match="too few"):
        monte_carlo(CLEAN, SKY.model, 1)
    with pytest.raises(InputError, match="limit"):
        monte_carlo(CLEAN, SKY.model, 10**12)
    silent = replace(CLEAN, channels=tuple(replace(c, variance=None) for c in CLEAN.channels))
    with pytest.raises(InputError, match="no noise"):
        monte_carlo(silent, SKY.model, 5)
