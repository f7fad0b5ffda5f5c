from dataclasses import replace
from itertools import product

import numpy as np
import pytest
from scipy.optimize import least_squares

from skysieve.core.errors import InputError
from skysieve.maps.analysis.groups import fit_indices
from skysieve.maps.lagged.separation import separate_pseudoinverse
from skysieve.maps.model.components import component
from skysieve.maps.model.mixing import make_model
from skysieve.maps.pipeline import separate
from skysieve.maps.settings import MapSettings
from skysieve.maps.simulate.fields import power_law_field
from skysieve.maps.simulate.settings import SkySimulation
from skysieve.maps.simulate.sky import simulate_sky

LAGGED = MapSettings(method="lagged")
SKY = simulate_sky(SkySimulation(pixels=64))


def plain_equation_14(observation):
    """(-n_s, m), straight from eqs. 7 to 9, 13 and 14, with nothing of the package's."""
    ghz = np.array([channel.band.frequency for channel in observation.channels])
    maps = np.array([c.values.reshape(observation.grid.shape) for c in observation.channels], float)
    maps -= maps.mean(axis=(1, 2), keepdims=True)
    ny, nx = maps.shape[1:]
    pairs = [
        (maps[:, : ny - dy, : nx - dx], maps[:, dy:, dx:])
        for dy, dx in product(range(0, 21, 5), repeat=2)
    ]
    data = np.array([np.tensordot(a, b, ((1, 2), (1, 2))) / a[0].size for a, b in pairs])
    data[0] -= np.diag([channel.variance.mean() for channel in observation.channels])

    def residual(theta):
        x, y = ghz / 56.79, 0.04799243 * ghz / 18
        laws = [
            x**2 * np.exp(x) / np.expm1(x) ** 2,
            ghz ** theta[0],
            y ** (theta[1] + 1) / np.expm1(y),
        ]
        mixing = np.transpose(laws / np.max(laws, axis=1, keepdims=True))
        project = mixing @ np.linalg.pinv(mixing)
        return (project @ data @ project - data).ravel()

    return least_squares(residual, [-3.0, 1.6]).x


@pytest.mark.parametrize("minimiser", ["fast", "alternating"])
def test_the_fit_is_the_plain_equation_14(minimiser):
    fit = fit_indices(SKY.observe(), SKY.model, replace(LAGGED, minimiser=minimiser))
    assert fit.converged
    assert np.all(np.abs(fit.theta - plain_equation_14(SKY.observe())) < 0.02 * fit.errors)


def test_the_history_and_covariances_reach_the_summary():
    result = separate(SKY.observe(), SKY.model, replace(LAGGED, minimiser="alternating"))
    quality = result.summary["quality"]["I"]
    assert len(quality["cost_history"]) > 10
    assert np.all(np.diff(quality["cost_history"]) < 1e-9 * quality["cost_history"][0])
    assert np.shape(quality["lags"]) == (25, 2)
    assert np.shape(quality["source_covariances"]) == (25, 3, 3)
    variances = np.diag(quality["source_covariances"][0])
    np.testing.assert_allclose(variances, SKY.sources[0].var(axis=1), rtol=0.1)
    assert (quality["equations"], quality["unknowns"]) == (10 + 24 * 16, 2 + 6 + 24 * 9)


def test_the_option_gives_the_papers_reconstruction():
    observation = SKY.observe()
    result = separate(observation, SKY.model, replace(LAGGED, reconstruction="pseudoinverse"))
    maps = np.concatenate([channel.values for channel in observation.channels])
    plain = separate_pseudoinverse(SKY.grid, result.filters[0].mixing, maps, SKY.rms**2)
    for index, name in enumerate(result.components):
        noise = np.sqrt(plain.variance[index])
        assert np.std(result.maps[name] - plain.maps[index]) < 1e-3 * noise
        assert np.std(result.wiener[name] - plain.wiener[index]) < 0.2 * noise


def pulls(settings, change):
    found = []
    for seed in range(25):
        sky = simulate_sky(replace(settings, seed=seed))
        fit = fit_indices(*change(sky.observe(), sky.model), LAGGED)
        assert fit.converged
        found.append((fit.theta - sky.theta) / fit.errors)
    return np.sqrt(np.mean(np.square(found), axis=0))


@pytest.mark.parametrize(
    "settings",
    [
        SkySimulation(pixels=64, beams=True, uneven_noise=True),
        SkySimulation("planck", nside=16, beams=True),
    ],
    ids=["patch", "sphere"],
)
def test_errors_are_honest_with_beams_and_a_mask(settings):
    def masked(observation, model):
        pixels = np.arange(observation.grid.size)
        return replace(observation, mask=pixels > len(pixels) // 4), model

    np.testing.assert_allclose(pulls(settings, masked), 1, atol=0.4)


def test_errors_cover_chance_correlations_where_they_are_denied():
    def constrained(observation, model):
        return observation, replace(model, uncorrelated=(("cmb", "dust"), ("cmb", "synchrotron")))

    np.testing.assert_allclose(pulls(SkySimulation(pixels=64), constrained), 1, atol=0.4)


def test_a_faint_index_falls_back_on_its_prior():
    sky = simulate_sky(SkySimulation("faint-patch", pixels=64, foregrounds=0.5))
    result = separate(sky.observe(), sky.model, LAGGED)
    assert result.parameters["dust.beta"].status == "prior"
    assert any("dust.beta" in text for text in result.summary["warnings"])


def test_a_users_prior_is_combined_with_the_fit():
    plain = fit_indices(SKY.observe(), SKY.model, LAGGED)
    dust = SKY.model.components[2].vary("beta", prior=(1.8, plain.errors[1]))
    model = replace(SKY.model, components=(*SKY.model.components[:2], dust))
    fit = fit_indices(SKY.observe(), model, LAGGED)
    assert fit.theta[1] == pytest.approx((plain.theta[1] + 1.8) / 2, abs=1e-4)
    assert fit.errors[1] == pytest.approx(plain.errors[1] / 2**0.5, rel=0.01)


@pytest.mark.parametrize("method", ["lagged", "likelihood"])
def test_uncorrelated_sources_are_separated_blindly(method):
    rng, sky = np.random.default_rng(0), simulate_sky(SkySimulation(pixels=128))
    smooth, rough = (power_law_field(sky.grid, slope, rng) for slope in (-3.5, -1.0))
    sources = np.array([8 * smooth, sky.sources[0, 0], 200 * rough])
    signal = sky.model.mixing(sky.theta)[:, [1, 0, 2]] @ sources
    observation = replace(sky, signal=signal[:, None].astype(np.float32)).observe()
    free = [component("free", f"at_{ghz}", reference=ghz) for ghz in (30, 70, 100)]
    model = make_model(free, sky.model.bands)
    result = separate(observation, model, MapSettings(method=method))
    assert result.summary["trusted"]
    for source, found in zip(sources, result.wiener.values(), strict=True):
        assert np.corrcoef(source, found[0])[0, 1] > 0.9


def test_a_blind_model_is_refused_at_zero_lag():
    model = make_model([component("free", name) for name in "abc"], SKY.model.bands)
    with pytest.raises(InputError, match="10 equations for 12 unknowns"):
        fit_indices(SKY.observe(), model, replace(LAGGED, lags=(0,)))
