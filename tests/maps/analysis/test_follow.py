from dataclasses import replace
from functools import cache

import numpy as np
import pytest

from skysieve.core.journal import Journal
from skysieve.core.summary import write_summary
from skysieve.maps.apply import apply_filters
from skysieve.maps.data.channels import Beam
from skysieve.maps.outputs.result import read_separation, write_separation
from skysieve.maps.pipeline import separate
from skysieve.maps.settings import MapSettings
from skysieve.maps.simulate.settings import SkySimulation
from skysieve.maps.simulate.sky import simulate_sky, smooth
from skysieve.maps.varying.fit import FELL_BACK

NAMES = ("synchrotron.beta", "dust.beta")


@cache
def simulated(preset="planck", **changes):
    options = {"nside": 32, "pixels": 128, "index_spread": 0.08, "seed": 11, "noise": 4.0}
    return simulate_sky(SkySimulation(preset, **options | changes))


@cache
def separated(**changes):
    sky = simulated(**changes)
    return sky, separate(sky.observe(), sky.model)


def changed(observation, change):
    channels = (replace(c, values=change(i, c.values)) for i, c in enumerate(observation.channels))
    return replace(observation, channels=tuple(channels))


def rms(values):
    return np.sqrt(np.mean(np.square(values)))


def pull(sky, result, name, where=slice(None)):
    layers = result.index_maps[name]
    return rms(((layers["value"] - sky.indices[:, NAMES.index(name)]) / layers["error"])[where])


def cmb_miss(sky, result):
    truth = sky.sources[:, 0]
    if sky.settings.beams:
        truth = smooth(sky.grid, truth, Beam(result.descriptions["cmb"].beam))
    return np.std(result.maps["cmb"] - truth)


@pytest.mark.parametrize(
    "changes",
    [{}, {"preset": "litebird", "noise": 1.0}, {"beams": True, "uneven_noise": True, "nside": 64}],
    ids=["intensity", "polarisation", "beams"],
)
def test_index_maps_match_the_truth_within_their_errors_and_clean_the_cmb(changes):
    sky, result = separated(**changes)
    for column, name in enumerate(NAMES):
        assert rms(result.index_maps[name]["value"] - sky.indices[:, column]) < 0.04
        assert 0.6 < pull(sky, result, name) < 1.6
    even = simulated(**changes, index_spread=1e-9)
    best = separate(even.observe(), even.model.fix(even.truth))
    if result.filters[0].layout.spin:  # its default filter pays in noise for less foreground
        result = separate(sky.observe(), sky.model, MapSettings(cmb_filter="model"))
    assert cmb_miss(sky, result) < 1.5 * cmb_miss(even, best)


def test_offsets_change_nothing():
    sky, result = separated()
    moved = changed(sky.observe(), lambda index, values: values + np.float32(300 * np.cos(index)))
    other = separate(moved, sky.model)
    for name in NAMES:
        first, second = result.index_maps[name], other.index_maps[name]
        assert rms((first["value"] - second["value"]) / first["error"]) < 0.05
    assert np.std(other.maps["cmb"] - result.maps["cmb"]) < 0.02 * cmb_miss(sky, result)


def test_masked_sky_is_flagged_and_its_values_play_no_part():
    sky = simulated()
    latitude = np.abs(sky.grid.positions(np.arange(sky.grid.size))[:, 2])
    observation = replace(sky.observe(), mask=latitude > 0.25)
    spoilt = changed(observation, lambda _, values: np.where(observation.mask, values, 2 * values))
    first, second = (separate(each, sky.model) for each in (observation, spoilt))
    layers = first.index_maps["dust.beta"]
    assert np.allclose(layers["value"], second.index_maps["dust.beta"]["value"], atol=1e-4)
    assert (layers["flag"][latitude < 0.08] == FELL_BACK).all()
    assert not layers["flag"][latitude > 0.3].any()
    assert 0.4 < pull(sky, first, "dust.beta", ~observation.mask) < 1.8


def test_holes_and_dipoles_do_little_harm():
    sky, whole = separated()
    place = sky.grid.positions(np.arange(sky.grid.size)).astype(np.float32)

    def spoil(index, values):
        hole = place @ place[1300 * index] > 0.99
        return np.where(hole, np.nan, values + 5 * place[:, index % 3])

    result = separate(changed(sky.observe(), spoil), sky.model)
    assert all(0.6 < pull(sky, result, name) < 1.6 for name in NAMES)
    assert cmb_miss(sky, result) < 1.4 * cmb_miss(sky, whole)


def test_a_faint_patch_keeps_the_wider_fit_and_says_so():
    sky, journal = simulated("faint-patch", noise=1.0), Journal()
    result = separate(sky.observe(), sky.model, journal=journal)
    for name in NAMES:
        assert np.mean(result.index_maps[name]["flag"] == FELL_BACK) > 0.9
        assert result.index_maps[name]["value"].std() < 0.1
        assert pull(sky, result, name) < 2
    assert any("too faint" in text for text in journal.warnings)
    assert not journal.problems


def test_one_index_may_vary_on_a_patch_while_the_other_is_fitted_as_one():
    sky = simulated("patch", noise=1.0)
    cmb, synchrotron, dust = sky.model.components
    indices = np.column_stack([sky.indices[:, 0], np.full(sky.grid.size, sky.theta[1])])
    signal = np.einsum("pdc,scp->dsp", sky.model.mixing(indices), sky.sources).astype(np.float32)
    model = replace(sky.model, components=(cmb, synchrotron, dust.vary("beta", patch_nside=None)))
    result = separate(replace(sky, signal=signal).observe(), model)
    assert list(result.index_maps) == ["synchrotron.beta"]
    assert 0.6 < pull(sky, result, "synchrotron.beta") < 1.6
    beta = result.parameters["dust.beta"]
    assert abs(beta.value - sky.theta[1]) < 3.5 * beta.error < 0.5


def test_a_stored_result_reads_back_and_applies_linearly(tmp_path):
    sky, result = separated()
    write_separation(result, tmp_path)
    write_summary(tmp_path, result.summary)
    for layer, values in read_separation(tmp_path).index_maps["dust.beta"].items():
        assert np.array_equal(values, result.index_maps["dust.beta"][layer])
    whole = sky.observe()
    signal = changed(whole, lambda index, _: sky.signal[index])
    noise = changed(whole, lambda index, values: values - sky.signal[index])
    both, first, second = (
        apply_filters(tmp_path, each, Journal()).maps["cmb"] for each in (whole, signal, noise)
    )
    assert np.allclose(both, result.maps["cmb"], atol=0.01)
    assert np.allclose(both, first + second, atol=0.01)
