from dataclasses import replace

import numpy as np
import pytest
from map_scenes import changed, height, miss, pulls, rms, run, sky, without

from skysieve.maps.analysis.groups import fit_indices
from skysieve.maps.data.channels import Beam
from skysieve.maps.model.components import component
from skysieve.maps.model.mixing import make_model
from skysieve.maps.settings import MapSettings
from skysieve.maps.simulate.sky import smooth


def with_synchrotron(simulated, entry):
    cmb, _, dust = simulated.model.components
    return make_model([cmb, entry, dust], simulated.model.bands)


def cramer_rao(simulated):
    """From a dense least-squares problem in every pixel, with the true sources."""
    sigma, model = simulated.rms[:, 0], simulated.model
    white = model.mixing(simulated.theta) / sigma[:, None]
    outside = np.eye(len(sigma)) - white @ np.linalg.pinv(white)
    weights = np.broadcast_to(simulated.pattern, simulated.grid.size) ** -2.0
    sources = simulated.sources[0] - np.average(simulated.sources[0], 1, weights)[:, None]
    changes = outside @ (model.derivatives(simulated.theta) / sigma[:, None]) @ sources
    information = np.einsum("pdi,qdi,i->pq", changes, changes, weights)
    return np.sqrt(np.diag(np.linalg.inv(information)))


@pytest.mark.parametrize(
    ("preset", "options", "slack"),
    [("patch", {}, 1.2), ("patch", {"uneven_noise": True}, 1.2), ("faint-patch", {}, 1.4)],
)
def test_the_scatter_is_at_the_bound_and_the_errors_describe_it(preset, options, slack):
    simulated = sky(preset, **options)
    fits = [fit_indices(simulated.observe(draw), simulated.model) for draw in range(150)]
    misses = np.array([fit.theta for fit in fits]) - simulated.theta
    scatter = misses.std(0)
    assert all(fit.converged for fit in fits)
    assert np.all(np.abs(misses.mean(0)) < 0.3 * scatter)
    assert np.all(scatter < slack * cramer_rao(simulated))
    np.testing.assert_allclose((misses / [fit.errors for fit in fits]).std(0), 1, atol=0.18)


@pytest.mark.parametrize("case", ["beams and a mask", "unknown noise", "splits"])
def test_errors_stay_honest(case):
    simulated = sky(beams=case == "beams and a mask", splits=case == "splits")
    found = []
    for draw in range(50):
        observation = simulated.observe(draw)
        if case == "beams and a mask":
            observation = replace(observation, mask=height(simulated.grid) > -0.4)
        else:
            observation = changed(observation, variance=None)
        fit = fit_indices(observation, simulated.model)
        found.append((fit.theta - simulated.theta) / fit.errors)
    assert np.all(np.abs(np.mean(found, axis=0)) < 0.6)
    assert np.all((np.std(found, axis=0) > 0.6) & (np.std(found, axis=0) < 1.35))


def test_large_scales_alone_give_nearly_the_whole_fit(monkeypatch):
    simulated = sky("planck", nside=64)
    whole = fit_indices(simulated.observe(), simulated.model)
    monkeypatch.setattr("skysieve.maps.analysis.large_scales.FIRST_LMAX", 60)
    monkeypatch.setattr("skysieve.maps.analysis.large_scales.LAST_OCTAVE", 0.5)
    large = fit_indices(simulated.observe(), simulated.model)
    assert np.all((whole.errors < large.errors) & (large.errors < 1.1 * whole.errors))
    assert np.all(np.abs(large.theta - whole.theta) < whole.errors)
    monkeypatch.setattr("skysieve.maps.analysis.large_scales.LAST_OCTAVE", 1e-6)
    np.testing.assert_array_equal(
        fit_indices(simulated.observe(), simulated.model).theta, whole.theta
    )


def test_a_prior_is_combined_with_the_data():
    simulated = sky()
    free = fit_indices(simulated.observe(), simulated.model)
    value, error = free.theta[0], free.errors[0]
    entry = component("synchrotron").vary("beta", prior=(value + 2 * error, error))
    fit = fit_indices(simulated.observe(), with_synchrotron(simulated, entry))
    assert fit.theta[0] == pytest.approx(value + error, abs=0.1 * error)
    assert fit.errors[0] == pytest.approx(error / np.sqrt(2), rel=0.05)


def test_a_fixed_parameter_is_kept_and_reported():
    simulated = sky()
    result = run(simulated, model=simulated.model.fix({"dust.beta": simulated.theta[1]}))
    assert result.fitted == ("synchrotron.beta",)
    expected = {"value": simulated.theta[1], "error": 0, "unit": "", "status": "fixed"}
    expected["calibration_error"] = 0
    assert result.summary["parameters"]["dust.beta"] == expected


def test_a_fit_that_ends_on_a_bound_is_not_trusted():
    entry = component("synchrotron").vary("beta", bounds=(-2.8, -2))
    result = run(sky(), model=with_synchrotron(sky(), entry))
    assert result.parameters["synchrotron.beta"].status == "bound"
    assert "synchrotron.beta ended on its bound" in result.summary["problems"][0]


def test_a_fit_that_does_not_converge_is_not_trusted(monkeypatch):
    monkeypatch.setattr("skysieve.maps.fitting.minimise.MOST_STEPS", 0)
    assert "did not converge" in " ".join(run(sky()).summary["problems"])


def test_absent_foregrounds_leave_their_indices_on_the_prior():
    result = run(sky(foregrounds=0))
    assert {result.parameters[name].status for name in result.fitted} == {"prior"}
    assert result.summary["trusted"]
    assert rms(miss(sky(foregrounds=0), result) / result.errors["cmb"]) == pytest.approx(1, abs=0.1)


def test_the_correlation_of_the_sources_is_measured_or_held_at_zero():
    simulated = sky()
    found = run(simulated).correlations["I"]
    assert found[1, 2] == pytest.approx(np.corrcoef(simulated.sources[0])[1, 2], abs=0.01)
    assert found[1, 2] > 0.3
    apart = replace(simulated.model, uncorrelated=(("synchrotron", "dust"),))
    np.testing.assert_allclose(run(simulated, model=apart).correlations["I"], np.eye(3))


def test_sources_with_free_columns_are_separated_blindly():
    simulated, rng = sky(pixels=128), np.random.default_rng(0)
    grid, modes = simulated.grid, simulated.grid.modes()
    white = grid.analyse(rng.standard_normal((2, grid.size)))
    sources = grid.synthesise(white * (modes.ell + 300.0) ** np.array([[-1.5], [0]]))
    sources *= 300 / sources.std(1, keepdims=True)
    mixing = np.array([[2, 0.3], [1.5, 0.5], [1.2, 0.8], [1, 1]])
    blind = replace(simulated, signal=(mixing @ sources)[:, None].astype(np.float32))
    model = make_model([component("free", name) for name in "ab"], simulated.model.bands)
    found = fit_indices(blind.observe(), model).mixing
    np.testing.assert_allclose(found[:, np.argsort(-found[0])], mixing, atol=0.06)


@pytest.mark.parametrize("stated", [True, False])
def test_noise_that_was_smoothed_with_the_map(stated):
    simulated, beam = sky(), Beam(30.0)
    observation = changed(
        simulated.observe(),
        values=lambda _, c: smooth(c.grid, c.values, beam).astype(np.float32),
        beam=beam,
        **({"noise_beam": beam} if stated else {"variance": None}),
    )
    result = run(simulated, observation)
    assert not result.summary["warnings"]
    assert np.all(np.abs(pulls(simulated, result)) < 3.5)
    assert rms(miss(simulated, result) / result.errors["cmb"]) == pytest.approx(1, abs=0.15)


def test_noise_that_rises_on_large_scales_is_estimated_by_scale():
    simulated = sky("planck")
    grid, ell = simulated.grid, np.arange(simulated.grid.lmax + 1)
    rng, extra = np.random.default_rng(0), np.sqrt(30 / (ell + 3.0))

    def coloured(index, channel):
        drift = grid.modes().scale(grid.analyse(rng.standard_normal(grid.size)), extra)
        return (channel.values + simulated.rms[index, 0] * grid.synthesise(drift)).astype(
            np.float32
        )

    result = run(simulated, changed(simulated.observe(), values=coloured, variance=None))
    # The outer channels' noise cannot be told from the foregrounds that they trace.
    found = (result.filters[0].layout.noise / (simulated.rms**2 * grid.pixel_area))[2:4]
    np.testing.assert_allclose(found[:, [15, 50]].mean(0), 1 + extra[[15, 50]] ** 2, rtol=0.2)
    assert result.summary["quality"]["I"]["cmb_filter"] == "model"
    assert np.all(np.abs(pulls(simulated, result)) < 3.5)


def test_maps_with_no_noise_give_the_truth():
    simulated = sky()
    observation = changed(
        simulated.observe(), values=lambda i, _: simulated.signal[i], variance=None
    )
    result = run(simulated, observation)
    assert result.summary["trusted"]
    np.testing.assert_allclose(
        [result.parameters[n].value for n in result.fitted], simulated.theta, atol=1e-4
    )
    assert rms(miss(simulated, result)) < 0.02


@pytest.mark.parametrize("preset", ["patch", "planck"])
def test_point_sources_are_kept_out_of_the_fit(preset):
    simulated, rng = sky(preset), np.random.default_rng(0)
    spikes = np.zeros(simulated.grid.size, np.float32)
    spikes[rng.integers(len(spikes), size=12)] = 1e4
    observation = changed(
        simulated.observe(), values=lambda _, c: c.values + spikes * (c.band.frequency / 30) ** -1.5
    )
    result = run(simulated, observation)
    assert not result.filters[0].layout.region[spikes > 0].any()
    assert result.summary["quality"]["I"]["fitted_fraction"] > 0.9
    assert np.all(np.abs(pulls(simulated, result)) < 3.5)
    assert run(simulated, observation, point_sources=False).summary["warnings"]
    assert run(simulated).filters[0].layout.region is None


def test_the_automatic_mask_leaves_out_the_galactic_plane():
    simulated = sky("planck")
    region = (
        run(simulated, replace(simulated.observe(), automatic_mask=True)).filters[0].layout.region
    )
    assert 0.6 < region.mean() < 0.81
    assert region[np.abs(height(simulated.grid)) < 0.05].mean() < 0.1


@pytest.mark.parametrize("method", ["likelihood", "lagged"])
def test_a_fit_alone_is_that_of_the_separation(method):
    simulated = sky()
    observation = without(simulated.observe(), lambda _: height(simulated.grid) > 0.7)
    fit = fit_indices(observation, simulated.model, MapSettings(method=method))
    result = run(simulated, observation, method=method)
    np.testing.assert_allclose([result.parameters[name].value for name in result.fitted], fit.theta)
    assert ("lags" in result.summary["quality"]["I"]) == (method == "lagged")


@pytest.mark.parametrize(
    ("ghz", "theta", "noise", "stated"),
    [
        ([19, 30, 60, 102, 155, 245, 641, 710], [-3.5, 0.95, 11], 0.03, True),
        ([14, 24, 44, 55, 130, 189, 304, 476, 881], [-3.5, 1.65, 39], 0.01, False),
        ([13, 105, 144, 231, 366], [-2.0, 2.3, 17], 0.1, False),
    ],
)
def test_skies_far_from_the_starting_point_are_fitted(ghz, theta, noise, stated):
    base, model = sky("planck", seed=1), make_model(["cmb", "synchrotron", "dust"], ghz)
    signal = np.einsum("dc,scp->dsp", model.mixing(theta), base.sources).astype(np.float32)
    levels, beams = np.full((len(ghz), 1), noise), (Beam(),) * len(ghz)
    observation = replace(base, model=model, signal=signal, rms=levels, beams=beams).observe()
    fit = fit_indices(observation if stated else changed(observation, variance=None), model)
    assert fit.converged
    assert np.all(np.abs(fit.theta - theta) < 3.5 * fit.errors)
