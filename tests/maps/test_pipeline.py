from dataclasses import replace
from pathlib import Path

import astropy.units as u
import numpy as np
import pytest
from astropy.io import fits
from comparing import assert_same
from map_scenes import changed, height, miss, rms, run, sky, without
from optional import healpy

from skysieve.core.errors import FitError, InputError
from skysieve.core.journal import Journal
from skysieve.core.summary import write_summary
from skysieve.core.threads import use_threads
from skysieve.maps.apply import apply_filters
from skysieve.maps.model.mixing import make_model
from skysieve.maps.outputs.result import (
    read_component_maps,
    read_separation,
    write_component_maps,
    write_separation,
)
from skysieve.maps.pixels.geometry import Sphere
from skysieve.maps.settings import MapSettings

SKIES = {
    "patch": ("patch", {"uneven_noise": True, "beams": True}),
    "sphere": ("planck", {"nside": 16, "stokes": "IQU", "uneven_noise": True, "noise": 20}),
}


def spoilt(kind):
    """A sky, and its observation with a mask and a hole."""
    simulated = sky(SKIES[kind][0], **SKIES[kind][1])
    z = height(simulated.grid)
    observation = without(simulated.observe(), lambda index: (abs(z - 0.6) < 0.05) & (index == 1))
    return simulated, replace(observation, mask=z > -0.7)


def assert_close(found, expected, tolerance, scale=1.0):
    """To within `tolerance` times the errors."""
    for name in expected.fitted:
        one, other = found.parameters[name], expected.parameters[name]
        assert one.value == pytest.approx(other.value, abs=tolerance * other.error)
    for name, errors in expected.errors.items():
        for kind in ("maps", "wiener", "errors"):
            change = getattr(found, kind)[name] / scale - getattr(expected, kind)[name]
            assert np.nanmax(np.abs(change / errors)) < tolerance, (name, kind)


def stored(result, folder):
    write_separation(result, folder)
    write_summary(folder, result.summary)
    return folder


@pytest.mark.parametrize("kind", SKIES)
@pytest.mark.parametrize("scale", [2.0**-20, 2.0**20])
def test_the_size_of_the_numbers_does_not_matter(kind, scale):
    simulated, observation = spoilt(kind)
    scaled = changed(
        observation,
        values=lambda _, c: c.values * scale,
        variance=lambda _, c: c.variance * scale**2,
    )
    assert_close(run(simulated, scaled), run(simulated, observation), 0.05, scale)


@pytest.mark.parametrize("kind", SKIES)
def test_the_order_of_the_channels_does_not_matter(kind):
    simulated, observation = spoilt(kind)
    order = np.random.default_rng(1).permutation(len(observation.channels))
    shuffled = replace(observation, channels=tuple(observation.channels[i] for i in order))
    assert_close(run(simulated, shuffled), run(simulated, observation), 0.05)


@pytest.mark.parametrize("preset", ["patch", "planck"])
def test_values_outside_the_mask_do_not_move_the_fit(preset):
    simulated, rng = sky(preset), np.random.default_rng(2)
    observation = replace(simulated.observe(), mask=np.abs(height(simulated.grid)) > 0.3)
    junk = rng.normal(0, 1e4, (9, simulated.grid.size)).astype(np.float32) * ~observation.mask
    first = run(simulated, observation)
    second = run(simulated, changed(observation, values=lambda i, c: c.values + junk[i]))
    for name in first.fitted:
        one, other = first.parameters[name], second.parameters[name]
        assert other.value == pytest.approx(one.value, abs=0.02 * one.error)


def test_large_offsets_and_dipoles_do_no_harm_to_the_cmb():
    simulated, rng = sky("planck"), np.random.default_rng(3)
    positions = simulated.grid.positions(np.arange(simulated.grid.size))
    low = (rng.normal(0, 100, (9, 1)) + rng.normal(0, 30, (9, 3)) @ positions.T).astype(np.float32)
    result = run(simulated, changed(simulated.observe(), values=lambda i, c: c.values + low[i]))
    assert not result.summary["warnings"]
    assert rms(miss(simulated, result)) < 1.02 * rms(miss(simulated, run(simulated)))


@pytest.mark.parametrize("whole", [False, True])
def test_the_number_of_threads_does_not_matter(monkeypatch, whole):
    monkeypatch.setattr("skysieve.maps.pixels.linear.BLOCK", 128)
    results = []
    for count in (1, 2):
        with use_threads(count):
            results.append(run(sky("planck")) if whole else run(*spoilt("sphere")))
    assert_close(*results, 0.01)


def test_the_inputs_are_left_as_they_were():
    simulated, observation = spoilt("patch")
    for channel in observation.channels:
        channel.values.flags.writeable = channel.variance.flags.writeable = False
    assert run(simulated, observation).summary["trusted"]


@pytest.mark.parametrize("kind", SKIES)
def test_a_result_is_read_back_whole(kind, tmp_path):
    result = run(*spoilt(kind), posterior_mean=True, cmb_filter="measured")
    assert_same(read_separation(stored(result, tmp_path)), result)


def test_the_files_open_in_healpy_and_astropy(tmp_path):
    result = run(*spoilt("sphere"))
    maps, header = healpy.read_map(stored(result, tmp_path) / "dust.fits", field=None, h=True)
    np.testing.assert_array_equal(
        maps, np.concatenate([result.maps["dust"], result.errors["dust"]])
    )
    assert (dict(header)["TUNIT1"], dict(header)["FREQ"]) == ("uK_RJ", 100)
    flat = run(*spoilt("patch"))
    (tmp_path / "flat").mkdir()
    image, header = fits.getdata(stored(flat, tmp_path / "flat") / "cmb_wiener.fits", header=True)
    np.testing.assert_array_equal(image.ravel(), flat.wiener["cmb"][0])
    assert (header["BUNIT"], header["FWHM"]) == (
        "uK_CMB",
        pytest.approx(flat.descriptions["cmb"].beam),
    )


def test_damaged_filters_are_refused(tmp_path):
    stored(run(sky()), tmp_path)
    fits.writeto(tmp_path / "filters.fits", np.zeros(9, np.uint8), overwrite=True)
    with pytest.raises(InputError, match="damaged"):
        read_separation(tmp_path)


@pytest.mark.parametrize("cmb_filter", ["model", "measured"])
@pytest.mark.parametrize("kind", SKIES)
def test_stored_filters_repeat_the_result_and_are_linear(kind, cmb_filter, tmp_path):
    simulated, observation = spoilt(kind)
    result = run(simulated, observation, cmb_filter=cmb_filter)
    backward = replace(observation, channels=observation.channels[::-1])
    again = apply_filters(stored(result, tmp_path), backward, Journal())
    signal = changed(observation, values=lambda i, _: simulated.signal[i].astype(np.float32))
    noise = changed(observation, values=lambda i, c: c.values - signal.channels[i].values)
    parts = [apply_filters(result, each, Journal()).maps for each in (signal, noise)]
    for name, errors in result.errors.items():
        np.testing.assert_array_equal(again.maps[name], result.maps[name])
        np.testing.assert_array_equal(again.wiener[name], result.wiener[name])
        assert np.nanmax(np.abs(parts[0][name] + parts[1][name] - result.maps[name]) / errors) < 0.2

    (folder := tmp_path / "applied").mkdir()
    write_component_maps(again, folder)
    write_summary(folder, again.summary)
    assert_same(read_component_maps(folder), again)


def test_filters_refuse_maps_of_other_channels_or_grids():
    result, observation = run(sky()), sky().observe()
    with pytest.raises(InputError, match="no map at 30 GHz"):
        apply_filters(result, replace(observation, channels=observation.channels[1:]), Journal())
    with pytest.raises(InputError, match="result's grid"):
        apply_filters(result, sky(pixels=32).observe(), Journal())


def test_polarisation_has_its_own_indices_and_components():
    simulated = sky("planck", nside=16, stokes="IQU")
    model = make_model([*simulated.model.components, "free_free"], simulated.model.bands)
    result = run(simulated, model=model)
    assert {name: len(each) for name, each in result.maps.items()} == {
        "cmb": 3,
        "synchrotron": 3,
        "dust": 3,
        "free_free": 1,
    }
    assert result.parameters["dust.beta_polarised"].error > result.parameters["dust.beta"].error
    assert set(result.goodness["field"]) == {"T", "E", "B"}


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda o: changed(o, values=lambda i, c: c.values * (i != 1)), "same value everywhere"),
        (lambda o: replace(o, mask=np.arange(o.grid.size) < 5), "almost no pixel"),
        (lambda o: replace(o, channels=o.channels[:2]), "2 channels for 3 components"),
        (lambda o: replace(o, grid=Sphere(1)), "only 12 pixels"),
        (lambda o: changed(o, variance=None, splits=lambda _, c: (c.values,) * 2), "are equal"),
    ],
)
def test_maps_that_cannot_be_separated_are_refused(spoil, message):
    with pytest.raises(InputError, match=message):
        run(sky(), spoil(sky().observe()))


def test_a_beam_finer_than_the_sharpest_channel_is_refused():
    with pytest.raises(InputError, match="finer than the sharpest"):
        run(sky(beams=True), output_beam="1 arcmin")


def test_settings_take_what_python_callers_pass():
    given = MapSettings(
        mask="m.fits",
        bins=np.array([2, 9]),
        lags=[0, 30 * u.arcmin],
        apodisation=60 * u.arcmin,
        output_beam=1 * u.deg,
        lmax=np.int64(8),
    )
    assert given == MapSettings(
        mask=Path("m.fits"),
        bins=(2, 9),
        lags=(0, 0.5),
        apodisation=1,
        output_beam="1.0 deg",
        lmax=8,
    )


@pytest.mark.parametrize(
    "options", [{"method": "laged"}, {"lmax": 1}, {"lmax": "many"}, {"bins": 2.5}, {"lags": 3}]
)
def test_bad_settings_are_refused_by_name(options):
    with pytest.raises(InputError, match=next(iter(options))):
        MapSettings(**options)


def test_lags_may_be_pairs_of_shifts():
    result = run(sky(), method="lagged", lags=[(0, 0), (0, 2), (3, -1)])
    assert [3, -1] in result.summary["quality"]["I"]["lags"]


def test_a_singular_covariance_is_explained(monkeypatch):
    monkeypatch.setattr(
        "skysieve.maps.analysis.groups.binned_sources", lambda *_: np.linalg.inv(np.zeros((2, 2)))
    )
    with pytest.raises(FitError, match="singular"):
        run(sky())
