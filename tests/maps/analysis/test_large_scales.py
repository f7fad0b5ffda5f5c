"""Pooling the small scales, against a fit that transforms every channel."""

import numpy as np
import pytest
from map_scenes import changed, rms, run, sky

from skysieve.core.journal import Journal
from skysieve.maps.analysis import large_scales
from skysieve.maps.analysis.groups import estimate_group
from skysieve.maps.data.prepare import stokes_groups
from skysieve.maps.settings import MapSettings


@pytest.fixture
def pool(monkeypatch):
    """Called, it lets a small sphere be pooled."""

    def allow():
        monkeypatch.setattr(large_scales, "FEWEST_POOLED", 128)
        monkeypatch.setattr(large_scales, "LAST_OCTAVE", 0.5)

    return allow


@pytest.mark.parametrize("reconstruction", ["optimal", "pseudoinverse"])
def test_the_maps_and_spectra_are_those_of_the_whole_fit(pool, reconstruction):
    simulated = sky("planck", nside=128)
    whole = run(simulated, reconstruction=reconstruction)
    pool()
    pooled = run(simulated, reconstruction=reconstruction)
    assert list(pooled.goodness["ell_min", "ell_max"][-1]) == [65, 383]
    assert pooled.goodness["modes"].sum() == simulated.grid.size - 4
    assert whole.goodness["ell_max"][-1] == 256
    for name in whole.fitted:
        one, other = pooled.parameters[name], whole.parameters[name]
        assert one.value == pytest.approx(other.value, abs=0.5 * other.error)
        assert one.error == pytest.approx(other.error, rel=0.03)
    for name, errors in whole.errors.items():
        assert rms((pooled.maps[name] - whole.maps[name]) / errors) < 0.02
        assert rms((pooled.wiener[name] - whole.wiener[name]) / errors) < 0.02
        change = pooled.power.table[name] - whole.power.table[name]
        assert np.all(np.abs(change) < 0.02 * whole.power.table[f"{name}_error"])


def test_errors_are_honest_although_the_channels_have_offsets(pool):
    pool()
    simulated, found = sky("planck", nside=64), []
    offsets = 10 * simulated.rms[:, 0] * np.random.default_rng(0).standard_normal(9)
    for draw in range(40):
        observation = changed(simulated.observe(draw), values=lambda i, c: c.values + offsets[i])
        [group] = stokes_groups(observation, simulated.model)
        estimation = estimate_group(*group, MapSettings(), Journal())[1]
        if estimation.stack.components:
            found.append((estimation.fit.theta - simulated.theta) / estimation.fit.errors)
    assert len(found) > 35
    assert np.all(np.abs(np.mean(found, axis=0)) < 0.5)
    np.testing.assert_allclose(np.std(found, axis=0), 1, atol=0.3)


def test_a_misfit_on_small_scales_alone_is_still_placed(pool):
    pool()
    simulated, rng = sky("planck", nside=128), np.random.default_rng(0)
    grid, modes = simulated.grid, simulated.grid.modes()

    def spoilt(index, channel):
        noise = grid.analyse(simulated.rms[index, 0] * rng.standard_normal((1, grid.size)))
        return channel.values + grid.synthesise(noise * (np.abs(modes.ell - 130) < 15))

    goodness = run(simulated, changed(simulated.observe(), values=spoilt)).goodness
    worst = goodness[np.argmax(goodness["chi2"])]
    assert worst["ell_min"] < 130 < worst["ell_max"] < 160
    assert worst["chi2"] > 1.5
