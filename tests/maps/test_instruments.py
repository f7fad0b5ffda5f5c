"""Noise spectra, filters and calibration, as real instruments have them."""

from dataclasses import replace

import numpy as np
import pytest
from map_scenes import changed, pulls, run, sky

import skysieve
from skysieve import Channel, InputError
from skysieve.maps.data.noise import channel_noise
from skysieve.maps.inputs.load import load_observation

ELL = np.arange(100)


def scaled(grid, values, factor):
    modes = grid.modes(grid.highest_ell)
    return grid.synthesise(modes.scale(grid.analyse(values, modes.lmax), factor))


def described(values, **keys):
    return Channel(values, "100 GHz", "uK_RJ", ordering="ring", **keys)


def noise_of(channel):
    return channel.variance.mean() * channel.grid.pixel_area * channel.noise_beam(ELL[:24]) ** 2


def test_a_knee_and_a_spectrum_state_the_same_noise(tmp_path):
    values, area = np.random.default_rng(0).normal(size=768), 4 * np.pi / 768
    spectrum = 4 * area * (1 + (np.maximum(ELL, 2) / 10) ** -2)
    np.savetxt(path := tmp_path / "noise.txt", np.c_[ELL, spectrum][2:], header="ell N_l")
    for keys in (
        {"noise_rms": "2 uK_RJ", "noise_knee": 10, "noise_slope": -2},
        {"noise_spectrum": path},
        {"noise_spectrum": spectrum, "noise_rms_map": np.linspace(0.5, 1, 768)},
    ):
        [channel] = load_observation([described(values, **keys)]).channels
        np.testing.assert_allclose(noise_of(channel), spectrum[:24], rtol=1e-5)


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"noise_rms": "1 uK_RJ", "noise_knee": 10}, "only one of"),
        ({"noise_knee": 10, "noise_slope": -2}, "white level"),
        ({"noise_rms": "1 uK_RJ", "noise_knee": 10, "noise_slope": 2}, "slope of 2"),
        ({"noise_rms": "1 uK_RJ", "noise_spectrum": np.ones(9)}, "also noise_rms"),
        ({"noise_spectrum": np.zeros(9)}, "not positive"),
        ({"filter_transfer": np.full(9, 80.0)}, "rises to 80"),
        ({"noise_spectrum": np.arange(2, 9)}, "only multipoles"),
        ({"gain_error": 2}, "0 to 0.3"),
        ({"angle_error": 0.2}, "no unit"),
    ],
)
def test_a_doubtful_response_is_refused(keys, cause):
    with pytest.raises(InputError, match=cause):
        load_observation([described(np.arange(768.0), **keys)])


def test_spectra_are_corrected_for_each_channels_filter():
    simulated = sky("planck")
    grid, channels = simulated.grid, []
    for index, each in enumerate(simulated.observe().channels):
        transfer = 1 - 0.9 / (1 + (ELL / (10 + 2 * index)) ** 2)
        values = each.values - scaled(grid, each.values.astype(float), 1 - np.sqrt(transfer))
        keys = {"noise_rms": f"{np.sqrt(each.variance.item())} uK_RJ", "filter_transfer": transfer}
        channels.append(
            replace(described(values[0], **keys), frequency=f"{each.band.frequency} GHz")
        )
    found = skysieve.separate_maps(channels, simulated.model.components)
    expected = run(simulated).power.table
    miss = (found.power.table["cmb"] - expected["cmb"]) / expected["cmb_error"]
    assert np.abs(miss).max() < 0.5
    assert (
        abs(found.parameters["synchrotron.beta"].value - simulated.truth["synchrotron.beta"]) < 0.01
    )


@pytest.mark.parametrize("method", ["likelihood", "lagged"])
def test_the_calibration_error_is_how_far_a_wrong_gain_moves_an_index(method):
    simulated = sky()
    observation = changed(
        simulated.observe(), tolerances=lambda i, c: {"gain_error": 0.002 * (i == 0)}
    )
    wrong = changed(observation, values=lambda i, c: c.values * np.float32(1 + 0.002 * (i == 0)))
    right, moved = (
        run(simulated, o, method=method, frequency_error=0) for o in (observation, wrong)
    )
    assert np.abs(pulls(simulated, right)).max() < 3
    for name in right.fitted:
        shift = abs(moved.parameters[name].value - right.parameters[name].value)
        assert right.parameters[name].calibration_error == pytest.approx(shift, rel=0.1)
    assert right.parameters["dust.temperature"].calibration_error == 0


@pytest.mark.parametrize("red", [0, 1])
def test_splits_correct_the_spectrum_of_a_noise_map_only_if_they_disagree(red):
    simulated = sky("planck", uneven_noise=True, splits=True)
    grid, channel = simulated.grid, simulated.observe().channels[0]
    white = np.random.default_rng(0).normal(size=(1, grid.size))
    extra = scaled(grid, white, red * 30 / np.maximum(ELL, 15)) * np.sqrt(channel.variance)
    channel = replace(channel, splits=(channel.splits[0] + extra, channel.splits[1] - extra))
    spectrum, pattern = channel_noise(channel, grid, grid, 64, 0)
    ratio = spectrum / (channel.variance.mean(dtype=float) * grid.pixel_area)
    np.testing.assert_allclose(
        ratio[[10, 30, 60]], 1 + red * np.array([4, 1, 0.25]), rtol=0.2 * red + 1e-6
    )
    assert pattern.std() > 0.1
