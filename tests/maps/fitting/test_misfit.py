"""Skies that the model does not describe."""

import json
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from map_scenes import changed, height, miss, rms, run, sky

import skysieve
from skysieve.core.journal import Journal
from skysieve.maps.apply import apply_filters
from skysieve.maps.data.channels import Beam
from skysieve.maps.model.emission import Bandpass
from skysieve.maps.model.mixing import make_model
from skysieve.maps.power.theory import cmb_spectra
from skysieve.maps.simulate.sky import smooth


def varied(beams=False, gains=0.0):
    """A sky whose indices vary, its masked observation, and a model in which they do not."""
    simulated = sky("planck", nside=64, index_spread=0.1, beams=beams)
    if beams:  # unequal ones
        widths = [Beam(fwhm) for fwhm in np.geomspace(300, 150, 9)]
        sharp = sky("planck", nside=64, index_spread=0.1)
        signal = [smooth(sharp.grid, *pair) for pair in zip(sharp.signal, widths, strict=True)]
        simulated = replace(sharp, signal=np.array(signal, np.float32), beams=tuple(widths))
    errors = np.random.default_rng(0).normal(1, gains, 9).astype(np.float32)
    observation = changed(simulated.observe(), values=lambda i, c: c.values * errors[i])
    observation = replace(observation, mask=np.abs(height(simulated.grid)) > 0.2)
    return simulated, observation, make_model(["cmb", "synchrotron", "dust"], observation.bands)


@pytest.mark.parametrize("beams", [False, True])
def test_measured_weights_beat_the_models_and_keep_a_unit_response(beams):
    simulated, observation, model = varied(beams)
    beam = 200 if beams else None
    result, plain = (
        run(simulated, observation, model, cmb_filter=way, output_beam=beam)
        for way in ("auto", "model")
    )
    assert result.summary["quality"]["I"]["cmb_filter"] == "measured"
    assert "does not fit" in result.summary["warnings"][0]
    for where, factor in ((observation.mask, 0.8), (~observation.mask, 0.3)):
        errors = [rms(miss(simulated, each, where=where), where) for each in (result, plain)]
        assert errors[0] < factor * errors[1]

    mixing, cmb = result.filters[0].mixing, simulated.sources[:, 0]
    alone = changed(
        observation,
        values=lambda i, c: (
            (smooth(c.grid, cmb, c.beam) if beams else cmb) * np.float32(mixing[i, 0])
        ),
    )
    passed = [apply_filters(each, alone, Journal()).maps for each in (result, plain)]
    basis = np.column_stack([np.ones(cmb.size), simulated.grid.positions(np.arange(cmb.size))])
    difference = (passed[0]["cmb"] - passed[1]["cmb"])[0]
    assert rms(difference - basis @ np.linalg.lstsq(basis, difference)[0]) < 2e-3 * rms(cmb)
    assert rms(passed[0]["dust"]) < 1e-3 * rms(cmb)


def test_calibration_errors_do_not_let_the_weights_cancel_the_cmb():
    simulated, observation, model = varied(gains=0.005)
    result, cmb = run(simulated, observation, model), simulated.sources[0, 0, observation.mask]
    assert result.summary["quality"]["I"]["cmb_filter"] == "measured"
    assert np.polyfit(cmb, result.maps["cmb"][0, observation.mask], 1)[0] == pytest.approx(
        1, abs=0.02
    )


def test_errors_grow_with_the_misfit_and_where_it_is():
    simulated, observation, model = varied()
    result, inside = run(simulated, observation, model), observation.mask
    for name in ("cmb", "synchrotron"):
        ratio = rms(miss(simulated, result, name, inside), inside) / rms(
            result.errors[name], inside
        )
        assert 0.3 < ratio < 3
        assert rms(result.errors[name], ~inside) > 1.5 * rms(result.errors[name], inside)
    exact = run(sky("planck", nside=64), model=model).parameters["dust.beta"]
    found = result.parameters["dust.beta"]
    assert found.error > 100 * exact.error
    assert abs(found.value - simulated.truth["dust.beta"]) < 4 * found.error
    assert result.goodness["chi2"][0] > 10 * result.goodness["chi2"][-1]


def test_understated_noise_is_corrected_and_keeps_the_models_filter():
    simulated = sky("planck")
    result = run(simulated, changed(simulated.observe(), variance=lambda _, c: c.variance / 2))
    quality = result.summary["quality"]["I"]
    assert (quality["cmb_filter"], quality["noise"]) == ("model", "corrected")
    assert quality["reduced_chi2"] == pytest.approx(1, rel=0.05)
    assert rms(miss(simulated, result) / result.errors["cmb"]) == pytest.approx(1, abs=0.05)


def test_overstated_noise_is_corrected():
    result = run(sky(), changed(sky().observe(), variance=lambda _, c: c.variance * 3))
    assert "seems too high" in result.summary["warnings"][0]
    right = run(sky()).power.table
    assert np.all(np.abs(result.power.table["cmb"] - right["cmb"]) < right["cmb_error"])


def test_a_wrong_frequency_that_the_indices_absorb_stays_out_of_the_cmb():
    simulated = sky()
    bands = (Bandpass(28.7), *simulated.model.bands[1:])
    observation = changed(simulated.observe(), band=lambda i, _: bands[i])
    model = make_model(simulated.model.components, bands)
    plain, result = (
        run(simulated, observation, model, cmb_filter=own) for own in ("model", "auto")
    )
    assert plain.summary["quality"]["I"]["model_fits"]
    before, after = (np.std(own.maps["cmb"] - simulated.sources[:, 0]) for own in (plain, result))
    assert after < before / 2
    assert "leaves foregrounds in the CMB" in " ".join(result.summary["warnings"])


def test_a_channel_in_the_wrong_unit_is_not_trusted_if_it_cannot_be_spared():
    simulated = sky()
    wrong = changed(simulated.observe(), values=lambda i, c: c.values * (1000 if i == 2 else 1))
    assert "Check every channel's unit" in " ".join(run(simulated, wrong).summary["problems"])


def test_a_missing_component_is_not_passed_off_as_estimated_noise():
    simulated = sky("planck")
    model = make_model(["synchrotron", "dust"], simulated.model.bands)
    result = run(simulated, changed(simulated.observe(), variance=None), model)
    assert "share what was taken for noise" in " ".join(result.summary["warnings"])


def test_noise_cannot_be_estimated_with_no_channel_to_spare():
    simulated = sky()
    observation = changed(simulated.observe(), variance=None)
    observation = replace(observation, channels=observation.channels[1:])
    result = run(simulated, observation)
    assert "to measure the noise" in " ".join(result.summary["problems"])


@pytest.mark.parametrize(("name", "limit"), [("run.toml", 5.5), ("run-full.toml", 4.8)])
def test_the_real_sky_is_close_to_plancks_map(shared, tmp_path, name, limit):
    pytest.importorskip("healpy", reason="the referee needs healpy, which has no build for 3.15")
    result = skysieve.separate_maps(shared / "data" / "wmap" / name)
    assert result.trusted
    line = [
        sys.executable,
        shared / "referee" / "wmap.py",
        result.write(tmp_path / "out", report=False),
    ]
    figures = json.loads(subprocess.run(line, capture_output=True, check=True).stdout)
    assert figures["rms_from_smica"] <= limit
    assert figures["gain"] == pytest.approx(1, abs=0.02)


def power_pulls(result):
    """The CMB's bandpowers over the standard ones, and their misses in errors."""
    table, windows = result.power.table, result.power.windows["cmb"]
    theory = windows @ cmb_spectra(np.arange(windows.shape[1]))[0]
    return table["cmb"].value / theory, (table["cmb"].value - theory) / table["cmb_error"].value


def test_small_gain_errors_and_unknown_noise_do_not_let_the_weights_cancel_the_cmb():
    simulated, gains = sky("planck", noise=0.4), np.random.default_rng(1).normal(1, 0.005, 9)
    observation = changed(
        simulated.observe(), values=lambda i, c: c.values * np.float32(gains[i]), variance=None
    )
    result = run(simulated, observation)
    ratio, misses = power_pulls(result)
    assert result.summary["quality"]["I"]["cmb_filter"] == "measured"
    assert np.median(ratio) > 0.8 and rms(misses) < 2


def test_what_a_wrong_beam_lets_the_weights_cancel_is_in_the_errors():
    simulated = sky(foregrounds=0.3, noise=2.0)
    wider = smooth(simulated.grid, simulated.signal[2], Beam(12.0)) - simulated.signal[2]
    observation = changed(
        simulated.observe(), values=lambda i, c: c.values + np.float32(wider * (i == 2))
    )
    ratio, misses = power_pulls(run(simulated, observation))
    assert ratio[-1] < 0.6 and rms(misses) < 3
