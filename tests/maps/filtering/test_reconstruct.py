from dataclasses import replace

import numpy as np
import pytest
from map_scenes import changed, height, miss, pulls, rms, run, sky, true_map, without

from skysieve.core.journal import Journal
from skysieve.maps.analysis.groups import analyse, estimate_group
from skysieve.maps.data.channels import Beam
from skysieve.maps.data.stack import filter_maps
from skysieve.maps.filtering.filters import UNFILTERED
from skysieve.maps.filtering.reconstruct import reconstruct
from skysieve.maps.filtering.wiener import solve_wiener
from skysieve.maps.settings import MapSettings
from skysieve.maps.simulate.sky import smooth


def values_of(observation):
    return np.array([channel.values[0] for channel in observation.channels], float)


def test_unit_maps_are_least_squares_with_each_pixels_own_noise():
    simulated, rng = sky(), np.random.default_rng(0)
    patterns = np.exp(height(simulated.grid) * rng.normal(size=(4, 1))).astype(np.float32)
    observation = changed(
        simulated.observe(),
        variance=lambda i, c: c.variance * patterns[i],
        values=lambda _, c: c.values - c.values.mean(),
    )
    result = run(simulated, observation, cmb_filter="model")
    mixing, weights = result.filters[0].mixing, 1 / (simulated.rms**2 * patterns)
    covariance = np.linalg.inv(np.einsum("di,dp,dj->pij", mixing, weights, mixing))
    expected = np.einsum("pij,dj,dp->ip", covariance, mixing, weights * values_of(observation))
    np.testing.assert_allclose(result.maps["dust"][0], expected[2], atol=0.02)
    np.testing.assert_allclose(result.maps["cmb"][0], expected[0] - expected[0].mean(), atol=0.02)


def test_the_papers_reconstruction_is_the_pseudo_inverse():
    simulated = sky()
    result = run(simulated, reconstruction="pseudoinverse")
    expected = np.linalg.pinv(result.filters[0].mixing) @ values_of(simulated.observe())
    np.testing.assert_allclose(result.maps["dust"][0], expected[2], atol=0.02)
    best, own, unit = (
        rms(miss(simulated, each, kind=kind))
        for each, kind in ((run(simulated), "wiener"), (result, "wiener"), (result, "maps"))
    )
    assert best < own < unit


@pytest.mark.parametrize("beams", [False, True])
def test_the_exact_wiener_filter_agrees_with_a_dense_solve(beams):
    simulated = sky(pixels=16, beams=beams, uneven_noise=True, noise=10)
    observation, grid = simulated.observe(), simulated.grid
    settings = MapSettings(point_sources=False)
    _, found = estimate_group(observation, simulated.model, settings, Journal())
    part = analyse(observation, found, settings, Journal())
    filters, stack, modes = part.filters, part.stack, grid.modes()
    assert filters.exact
    assert not filters.layout.padded
    basis = grid.analyse(np.eye(grid.size))

    def dense(spectra):
        """[channel or component, pixel, channel, pixel] from spectra[ell, row, column]."""
        blocks = grid.synthesise(np.moveaxis(spectra[modes.ell], 0, -1)[:, :, None] * basis)
        return blocks.swapaxes(1, 2).reshape(-1, blocks.shape[1] * grid.size) / grid.pixel_area

    shared = filters.sources[0] @ filters.response.swapaxes(1, 2)
    noise = np.diag(np.concatenate([channel.variance[0] for channel in observation.channels]))
    data = np.ravel(stack.values)
    expected = dense(shared) @ np.linalg.solve(dense(filters.response @ shared) + noise, data)
    solution = solve_wiener(filters, stack.values, stack.coefficients, modes.lmax, 1e-4)
    assert solution.converged
    np.testing.assert_allclose(grid.synthesise(solution.coefficients).ravel(), expected, atol=0.05)


@pytest.mark.parametrize(("noise", "transforms"), [(0.3, 2), (100, 3)])
def test_a_spheres_wiener_maps_skip_only_what_the_filter_leaves_alone(noise, transforms):
    simulated = sky("planck", noise=noise)
    observation, settings = simulated.observe(), MapSettings()
    _, found = estimate_group(observation, simulated.model, settings, Journal())
    part = analyse(observation, found, settings, Journal())
    filters, maps = part.filters, reconstruct(part.filters, part.stack)
    assert filters.wiener_change()[0].shape[1] == transforms
    weights = filters.wiener_weights()
    weights[:, :2, filters.cmb] = 0
    plain = filter_maps(part.stack, weights)
    for own, exact, truth in zip(maps.wiener, plain, simulated.sources.swapaxes(0, 1), strict=True):
        assert np.var(own - exact) < UNFILTERED * np.var(exact - truth)


def test_harmonic_wiener_maps_owe_nothing_to_unit_maps_solved_in_each_pixel():
    simulated, rng = sky("litebird", nside=16, noise=30), np.random.default_rng(0)
    slopes = rng.normal(size=(len(simulated.model.bands), 1))
    patterns = np.exp(height(simulated.grid) * slopes).astype(np.float32)
    observation = changed(simulated.observe(), variance=lambda i, c: c.variance * patterns[i])
    settings = MapSettings(wiener="harmonic", cmb_filter="model", point_sources=False)
    _, found = estimate_group(observation, simulated.model, settings, Journal())
    part = analyse(observation, found, settings, Journal())
    maps = reconstruct(part.filters, part.stack)
    assert maps.pixelwise
    plain = filter_maps(part.stack, part.filters.wiener_weights())
    np.testing.assert_allclose(maps.wiener, plain, atol=1e-3)


def test_each_pixels_own_noise_gives_a_better_wiener_map():
    simulated = sky(pixels=128, uneven_noise=True, noise=2)
    exact, harmonic = (
        rms(miss(simulated, run(simulated, wiener=way), kind="wiener"))
        for way in ("auto", "harmonic")
    )
    assert exact < 0.99 * harmonic


def test_a_wiener_solve_that_stops_early_is_not_trusted(monkeypatch):
    monkeypatch.setattr("skysieve.maps.filtering.wiener.MOST_STEPS", 1)
    assert "Wiener" in run(sky(uneven_noise=True)).summary["problems"][0]


@pytest.mark.parametrize(
    ("preset", "options"),
    [
        ("patch", {}),
        ("patch", {"pixels": 128, "beams": True}),
        ("patch", {"stokes": "IQU", "uneven_noise": True}),
        ("planck", {"beams": True, "uneven_noise": True}),
        ("litebird", {}),
    ],
)
def test_maps_miss_the_truth_by_their_errors_and_wiener_maps_by_less(preset, options):
    simulated = sky(preset, **options)
    result = run(simulated)
    assert result.summary["trusted"]
    assert not result.summary["warnings"]
    assert np.all(np.abs(pulls(simulated, result)) < 3.5)
    for name in result.components:
        unit = miss(simulated, result, name)
        assert rms(unit / result.errors[name]) == pytest.approx(1, abs=0.25)
        assert rms(miss(simulated, result, name, kind="wiener")) < 1.02 * rms(unit)


def test_errors_carry_the_uncertainty_of_the_parameters():
    simulated = sky(pixels=32)
    results = [run(simulated, simulated.observe(draw)) for draw in range(40)]
    brightest = np.argsort(simulated.sources[0, 1])[-5:]
    misses = np.array([miss(simulated, each, "synchrotron")[0, brightest] for each in results])
    errors = np.array([each.errors["synchrotron"][0] for each in results])
    assert errors[:, brightest].mean() > 1.5 * np.median(errors)
    assert rms(misses / errors[:, brightest]) == pytest.approx(1, abs=0.25)


@pytest.mark.parametrize("beam", ["60 arcmin", 60])
def test_the_output_beam_is_the_one_asked_for(beam):
    simulated = sky(pixels=128, beams=True)
    result = run(simulated, output_beam=beam)
    assert {about.beam for about in result.descriptions.values()} == {60}
    assert rms(miss(simulated, result) / result.errors["cmb"]) == pytest.approx(1, abs=0.25)


def test_sharp_channels_keep_their_resolution():
    simulated = sky("litebird", nside=64, beams=True)
    widths = [beam.fwhm for beam in simulated.beams]
    assert min(widths) <= run(simulated).descriptions["cmb"].beam < max(widths)


@pytest.mark.parametrize("beams", [False, True])
def test_a_hole_in_one_channel_does_not_ring(beams):
    simulated = sky("planck", beams=beams)
    hole = np.abs(height(simulated.grid) - 0.1) < 0.06
    result = run(simulated, without(simulated.observe(), lambda index: hole & (index == 4)))
    pull = miss(simulated, result) / result.errors["cmb"]
    assert rms(pull, hole) < 1.15
    assert rms(pull, ~hole) == pytest.approx(1, abs=0.1)
    assert result.errors["cmb"][0, hole].min() > 1.1 * np.median(result.errors["cmb"])


def test_a_cut_sky_with_uneven_noise_is_solved_in_few_steps():
    simulated = sky("planck", beams=True, uneven_noise=True)
    z = height(simulated.grid)
    result = run(simulated, without(simulated.observe(), lambda _: z < 0.2))
    assert result.summary["trusted"]
    assert result.summary["quality"]["I"]["wiener_steps"] < 50
    np.testing.assert_array_equal(np.isnan(result.wiener["dust"][0]), z < 0.2)
    inside = z > 0.4
    unit, wiener = (miss(simulated, result, "synchrotron", inside, k) for k in ("maps", "wiener"))
    assert rms(wiener, inside) < rms(unit, inside) < 1.2 * rms(result.errors["synchrotron"], inside)


def test_a_patch_whose_edges_do_not_meet_still_fits_with_unequal_beams():
    simulated = sky(pixels=192, beams=True)
    grid = replace(simulated.grid, shape=(120, 110), wcs=None)

    def cut(values):
        return values.reshape(192, 192)[30:150, 20:130].reshape(1, -1)

    observation = changed(simulated.observe(), values=lambda _, c: cut(c.values), grid=grid)
    result = run(simulated, replace(observation, grid=grid))
    assert result.filters[0].layout.padded
    assert not result.summary["warnings"]
    assert np.all(np.abs(pulls(simulated, result)) < 3.5)
    difference = result.maps["cmb"] - cut(true_map(simulated, result, "cmb"))
    level = result.summary["quality"]["I"]["cmb_level_error"]
    assert abs(difference.mean()) < 3 * level
    errors = np.sqrt(result.errors["cmb"] ** 2 - level**2)
    pull = ((difference - difference.mean()) / errors).reshape(grid.shape)
    assert rms(pull[8:-8, 8:-8]) == pytest.approx(1, abs=0.15)
    assert rms(np.r_[pull[0], pull[-1], pull[:, 0], pull[:, -1]]) == pytest.approx(1, abs=0.35)


def test_posterior_means_are_closer_to_the_truth_than_unit_maps():
    simulated = sky(noise=8)
    result = run(simulated, posterior_mean=True)
    assert rms(miss(simulated, result, kind="posterior")) < 0.9 * rms(miss(simulated, result))
    assert not run(simulated).posterior


def test_oversampled_maps_give_the_same_result_on_a_coarser_grid(monkeypatch):
    sharp = sky("planck", nside=64, uneven_noise=True, noise=10)
    beams = tuple(Beam(fwhm) for fwhm in np.geomspace(1500, 900, 9))
    signal = [smooth(sharp.grid, *pair) for pair in zip(sharp.signal, beams, strict=True)]
    simulated = replace(sharp, signal=np.array(signal, np.float32), beams=beams)
    fine = run(simulated, output_beam=1500)
    monkeypatch.setattr("skysieve.maps.pixels.sphere.SMALLEST_NSIDE", 8)
    coarse = run(simulated, output_beam=1500)
    change = np.abs(pulls(simulated, coarse) - pulls(simulated, fine))
    assert np.all((change > 0) & (change < 0.1))
    change = rms(coarse.wiener["cmb"] - fine.wiener["cmb"])
    assert 0 < change < 0.1 * rms(miss(simulated, fine, kind="wiener"))


def test_a_partial_sky_keeps_its_own_gradient_and_loses_the_solar_dipole():
    simulated = sky("planck")
    z, response = height(simulated.grid), simulated.model.mixing(simulated.theta)[:, 0]
    observation = without(simulated.observe(), lambda _: z < 0.3)
    result = run(simulated, observation)
    assert rms(miss(simulated, result, where=z >= 0.3) / result.errors["cmb"], z >= 0.3) < 1.1
    moving = changed(observation, values=lambda i, c: c.values + np.float32(3362 * response[i] * z))
    assert rms(miss(simulated, run(simulated, moving), where=z >= 0.3), z >= 0.3) < 50
