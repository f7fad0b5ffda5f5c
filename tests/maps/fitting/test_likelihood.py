from dataclasses import replace

import numpy as np
import pytest
from map_scenes import height, sky
from scipy.optimize import minimize

from skysieve.core.journal import Journal
from skysieve.maps.data.covariance import measure, with_rest
from skysieve.maps.data.prepare import prepare
from skysieve.maps.data.weighting import make_weighting
from skysieve.maps.filtering.sources import binned_sources
from skysieve.maps.fitting.likelihood import ProfileLikelihood
from skysieve.maps.fitting.minimise import minimise
from skysieve.maps.settings import MapSettings


def stack_and_bins(observation):
    stack = prepare(observation, MapSettings(), Journal())
    return stack, measure(stack, make_weighting(stack.layout))


def dense_cost(binned, mixing, sources):
    """-ln L of the first bin."""
    total = mixing @ sources @ mixing.T + np.diag(binned.noise[0])
    misfit = np.trace(np.linalg.solve(total, binned.covariance[0]))
    return binned.count[0] / 2 * (misfit + np.linalg.slogdet(total)[1])


def least_dense_cost(binned, mixing, allowed):
    """Over every positive source covariance that is zero where it is not `allowed`."""
    scale = np.sqrt(np.diag(ProfileLikelihood(binned, mixing).source_noise[0]))[:, None]

    def cost(entries):
        root = scale * np.tril(entries.reshape(3, 3)) * allowed
        return dense_cost(binned, mixing, root @ root.T)

    return minimize(cost, np.eye(3).ravel(), method="BFGS").fun


@pytest.fixture(scope="module")
def faint():
    simulated = sky("faint-patch")
    return simulated.model, simulated.theta, stack_and_bins(simulated.observe())[1]


def test_the_bins_hold_the_products_of_a_plain_transform():
    observation = sky().observe()
    grid, binned = observation.grid, stack_and_bins(observation)[1]
    images = np.array(
        [channel.values.reshape(grid.shape) for channel in observation.channels], float
    )
    waves = 2 * np.pi * np.fft.fftfreq(grid.shape[0], grid.pixel_size[0])
    ell, modes = np.rint(np.hypot(waves[:, None], waves)), np.fft.fft2(images)
    for (first, _, last), count, found in zip(
        binned.ell, binned.count, binned.covariance, strict=True
    ):
        own = modes[:, (first <= ell) & (ell <= last)]
        assert count == own.shape[1]
        expected = (own @ own.conj().T).real / count * grid.pixel_area / grid.size
        np.testing.assert_allclose(found, expected, atol=1e-5 * expected.max())


@pytest.mark.parametrize("preset", ["patch", "planck"])
@pytest.mark.parametrize("beams", [False, True])
def test_the_noise_of_a_bin_is_right_under_a_mask_and_weights(preset, beams):
    simulated = sky(preset, beams=beams, uneven_noise=True)
    silent = replace(simulated, signal=0 * simulated.signal)
    ratios = []
    for draw in range(6):
        observation = replace(silent.observe(draw), mask=np.abs(height(silent.grid)) > 0.2)
        binned = stack_and_bins(observation)[1]
        found = np.einsum("bdd->bd", binned.covariance) / binned.noise
        ratios.append(binned.count @ found / (binned.count @ binned.live))
    np.testing.assert_allclose(np.mean(ratios, axis=0), 1, atol=0.08)


def test_the_last_bin_holds_the_scales_beyond_the_band_limit():
    simulated = sky("planck")
    silent = replace(simulated, signal=0 * simulated.signal)
    binned = with_rest(*reversed(stack_and_bins(silent.observe())))
    assert binned.count.sum() == simulated.grid.size - 4
    np.testing.assert_allclose(np.diag(binned.covariance[-1]), binned.noise[-1], rtol=0.06)


@pytest.mark.parametrize("index", [0, 4, -1])
def test_the_profile_is_the_least_cost_over_all_source_covariances(faint, index):
    model, theta, binned = faint
    one, mixing = binned.select([index]), model.mixing(theta)
    profile = ProfileLikelihood(one, mixing)
    assert profile.cost == pytest.approx(dense_cost(one, mixing, profile.source_covariance()[0]))
    assert profile.cost == pytest.approx(least_dense_cost(one, mixing, True), abs=1e-3)


def test_the_sources_prior_is_the_most_likely_one_with_the_cmb_apart(faint):
    model, theta, binned = faint
    one, mixing = binned.select([1]), model.mixing(theta)
    found = binned_sources(one, mixing, model.correlated)[0]
    assert not found[0, 1:].any()
    expected = least_dense_cost(one, mixing, model.correlated)
    assert dense_cost(one, mixing, found) == pytest.approx(expected, abs=0.05)


def test_gradients_agree_with_finite_differences(faint):
    model, theta, binned = faint
    theta, step = theta + 0.1, 1e-5
    profile, slopes = ProfileLikelihood(binned, model.mixing(theta)), model.slopes(theta)

    def slope(moved, size):
        return [(moved(step * u).cost - moved(-step * u).cost) / (2 * step) for u in np.eye(size)]

    expected = slope(lambda change: ProfileLikelihood(binned, model.mixing(theta + change)), 2)
    found = profile.scores(slopes, model.owners).gradient.sum(0)
    np.testing.assert_allclose(found, expected, rtol=1e-4)
    expected = slope(
        lambda change: ProfileLikelihood(
            binned.with_noise(binned.noise * np.exp(change)), model.mixing(theta)
        ),
        4,
    )
    np.testing.assert_allclose(
        profile.noise_scores(slopes, model.owners)[0].sum(0), expected, rtol=1e-4
    )


@pytest.mark.parametrize(("upper", "expected"), [(5, (1, 1)), (0.5, (0.5, 0.25))])
def test_the_minimiser_follows_a_curved_valley_within_bounds(upper, expected):
    def evaluate(point):
        residual = 30 * np.array([1 - point[0], 10 * (point[1] - point[0] ** 2)])
        jacobian = 30 * np.array([[-1, 0], [-20 * point[0], 10]])
        return residual @ residual / 2, lambda: (residual @ jacobian, jacobian.T @ jacobian)

    found = minimise(evaluate, np.array([-1.2, 1]), np.array([[-5, upper], [-5, 5]]), np.ones(2))
    assert found.converged
    np.testing.assert_allclose(found.point, expected, atol=2e-3)


def test_the_minimiser_admits_when_it_cannot_descend():
    def evaluate(point):
        return float(point @ point), lambda: (-100 * point, np.eye(1))

    assert not minimise(evaluate, np.ones(1), np.array([[-5, 5]]), np.ones(1)).converged
