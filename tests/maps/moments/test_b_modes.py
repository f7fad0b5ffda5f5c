"""r is not found where there is none, whatever else the channels hold."""

from dataclasses import replace

import numpy as np
import pytest
from map_scenes import changed, height, run, sky, without

from skysieve.maps.power.theory import b_templates
from skysieve.maps.simulate.settings import SkySimulation
from skysieve.maps.simulate.sky import simulate_sky


def gaussian(grid, spectra, seed):
    """[stokes, pixel] with exactly the spectra[field, ell] of E and B."""
    white = np.random.default_rng(seed).normal(size=(2, grid.size)) / np.sqrt(grid.pixel_area)
    modes = grid.modes()
    found = grid.analyse(white, spin=2)
    return grid.synthesise(
        modes.scale(found, np.sqrt(spectra / (modes.power(found) + 1e-30))), spin=2
    )


def masked(observation):
    return replace(observation, mask=np.abs(height(observation.grid)) > 0.25)


def assert_r(result, true=0.0):
    r = result.b_modes.r
    assert abs(r.value - true) < 3 * r.error
    assert r.interval[0] <= true <= r.interval[1]
    assert not result.summary["problems"]


def test_varying_indices_call_for_moments_and_give_no_r():
    simulated = simulate_sky(SkySimulation("litebird", nside=16, index_spread=0.1, seed=3))
    model = simulated.model
    single = tuple(
        replace(entry, parameters=tuple(replace(p, patch_nside=None) for p in entry.parameters))
        for entry in model.components
    )
    result = run(simulated, masked(simulated.observe()), replace(model, components=single))
    assert any("dust" in name for name in result.summary["quality"]["QU"]["moments"])
    assert result.power.table["cmb_bb_foregrounds"][0] > 0
    assert_r(result)


def test_gravitational_waves_are_found_and_the_largest_scales_count():
    simulated = sky("litebird", nside=16)
    waves = gaussian(simulated.grid, [[0], [0.05]] * b_templates(np.arange(33))[0], 0)
    observation = changed(
        simulated.observe(), values=lambda i, c: np.float32(c.values + c.band.rj_per_cmb * waves)
    )
    result = run(simulated, masked(observation))
    assert_r(result, 0.05)
    assert result.b_modes.r.interval[0] > 0
    assert not result.summary["quality"]["QU"]["moments"]
    first = result.power.windows["cmb_bb"][0]
    assert first[2:5].sum() > 0.1 * first.sum()


def test_red_noise_that_is_not_stated_is_fitted():
    simulated = sky("litebird", nside=16)
    grid, red = simulated.grid, np.tile((np.maximum(np.arange(33), 2) / 20) ** -2.0, (2, 1))

    def noisier(index, channel):
        level = channel.variance.mean() * grid.pixel_area
        return np.float32(channel.values + gaussian(grid, level * red, index))

    result = run(simulated, changed(simulated.observe(), values=noisier))
    assert result.summary["quality"]["QU"]["noise"] == "corrected"
    assert_r(result)


def test_a_wrong_angle_is_measured_and_turned_back():
    simulated = sky("litebird", nside=16)
    cos, sin = np.cos(np.radians(2)), np.sin(np.radians(2))
    turn = np.array([[cos, -sin], [sin, cos]], np.float32)
    observation = changed(
        simulated.observe(), values=lambda i, c: turn @ c.values if i == 4 else c.values
    )
    result = run(simulated, observation)
    angles = result.summary["calibration"]["QU"]["angle"]["value"]
    assert angles[4] - np.median(angles) == pytest.approx(1, abs=0.15)
    assert result.summary["quality"]["QU"]["model_fits"]
    assert_r(result)


@pytest.mark.parametrize(("preset", "stokes"), [("litebird", "QU"), ("planck", "I")])
def test_a_wrong_gain_is_measured_and_no_longer_moves_the_indices(preset, stokes):
    simulated = sky(preset, nside=16)
    observation = changed(
        simulated.observe(), values=lambda i, c: c.values * np.float32(1 + 0.02 * (i == 4))
    )
    result = run(simulated, observation, frequency_error=0)
    gains = result.summary["calibration"][stokes]["gain"]["value"]
    assert gains[4] - (gains[3] + gains[5]) / 2 == pytest.approx(0.02, abs=0.004)
    for name in result.fitted:
        found = result.parameters[name]
        assert abs(found.value - simulated.truth[name]) < 3 * np.hypot(
            found.error, found.calibration_error
        )


def test_the_edge_of_a_hole_turns_no_e_into_b_where_the_beam_is_faint():
    simulated = sky("litebird", beams=True)
    result = run(simulated, without(simulated.observe(), lambda _: height(simulated.grid) < 0.2))
    assert result.b_modes.fit
    assert_r(result)
