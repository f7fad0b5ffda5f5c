"""The words and figures of a separation's report."""

from dataclasses import replace

import numpy as np
import pytest

import skysieve
from skysieve.report.residuals import significance

FREQUENCIES = np.array([30, 44, 70, 100, 143])


def separated(shape, stokes, *, uneven=False, spot=0.0, mask=None):
    """A CMB in five channels with noise, and a spot in one of them."""
    random = np.random.default_rng(3)
    size = (len(stokes), *shape)[len(stokes) == 1 :]
    ramp = np.linspace(0.3, 3, np.prod(shape)).reshape(shape) if uneven else np.ones(shape)
    sky, channels = random.normal(0, 30, size), []
    for number, frequency in enumerate(FREQUENCIES):
        rms = np.broadcast_to((1 + number) * ramp, size)
        values = sky + random.normal(0, rms)
        values.flat[: values.size // 10] += spot * (number == 1)
        options = {"pixel_size": "5 arcmin"} if len(shape) == 2 else {}
        channels.append(
            skysieve.Channel(
                values, f"{frequency} GHz", unit="uK_CMB", noise_rms_map=rms.copy(), **options
            )
        )
    return skysieve.separate_maps(channels, ["cmb"], stokes=stokes, mask=mask)


@pytest.mark.parametrize(
    ("shape", "stokes", "uneven"),
    [((12 * 32**2,), "I", True), ((12 * 32**2,), "QU", False), ((96, 96), "I", True)],
)
def test_residuals_that_are_noise_have_a_sigma_of_one(shape, stokes, uneven):
    result = separated(shape, stokes, uneven=uneven)
    sigmas = significance(result.previews[0], result.filters[0])
    for half in np.split(sigmas, 2, axis=-1):
        np.testing.assert_allclose(np.sqrt(np.mean(half**2, axis=(1, 2))), 1, atol=0.08)


def test_misfit_under_the_mask_stays_there():
    size = 12 * 32**2
    result = separated((size,), "I", spot=20, mask=np.arange(size) > size // 5)
    sigmas = significance(result.previews[0], result.filters[0])[1, 0]
    assert np.median(sigmas[: size // 12]) > 10
    assert np.sqrt(np.mean(sigmas[size // 4 :] ** 2)) < 1.5
    share = result.summary["quality"]["I"]["fitted_fraction"]
    assert 0.7 < share <= 0.8
    assert f"{100 * share:.3g}%" in result.figure("misfit").axes[0].get_title()


def test_what_is_unknown_is_not_shown_as_a_number_or_a_yes(map_result):
    fit = map_result.summary["quality"]["I"] | {"model_fits": None}
    page = replace(map_result, summary=map_result.summary | {"quality": {"I": fit}}).page()
    rows = {listing.title: listing.rows[0] for listing in page.listings if listing.rows}
    assert rows["The fit"]["fits within the noise"] == "not tested"
    assert rows["Maps"]["beam (arcmin)"] == "not given"


@pytest.mark.parametrize("first", [1, 30, 3e4, -3e4])
def test_every_bandpower_is_on_its_axis_in_its_own_unit(map_result, first):
    values = map_result.power.columns.copy()
    factor = values["ell"] * (values["ell"] + 1) / (2 * np.pi)
    heights = np.r_[first, np.ones(len(factor) - 1)]
    values["dust"], values["dust_error"] = heights / factor, 0.1 / factor
    values["dust_error"][0] = abs(values["dust"][0])
    result = replace(map_result, power=replace(map_result.power, columns=values))
    axes = {axis.get_title(): axis for axis in result.figure("power").axes}
    low, high = axes["dust, TT"].get_ylim()
    assert low < heights.min() <= heights.max() < high
    assert "RJ" in axes["dust, TT"].get_ylabel()
    assert "CMB" in axes["cmb, TT"].get_ylabel()


def test_b_modes_moments_and_gains_are_shown_as_stored(tmp_path):
    sky = skysieve.simulate_maps(preset="planck", nside=16, stokes="IQU").write(tmp_path / "sky")
    result = skysieve.separate_maps(sky / "run.toml")
    gains = {"channels": ["a", "$b"], "value": [0.01, -0.02], "error": [0.001, None]}
    result.summary["calibration"] = {"QU": {"gain": gains}}
    result.summary["quality"]["QU"]["moments"] = ["dust.beta x dust.beta"]
    page, fit = result.page(), result.b_modes
    assert f"{fit.r.interval[1]:.2g} at 95%" in page.headline
    assert page.listings[-1].rows[-1]["order"] == 2
    np.testing.assert_allclose(result.figure("calibration").axes[0].lines[1].get_ydata(), [1, -2])

    [axis], table = result.figure("b_modes").axes, result.power.table
    ell, measured = axis.containers[0].lines[0].get_data()
    np.testing.assert_allclose(measured, ell * (ell + 1) / (2 * np.pi) * table["cmb_bb"])
    assert axis.get_ylim()[0] <= measured.min() <= measured.max() < axis.get_ylim()[1]
    best, lensing, waves = (line.get_ydata() for line in axis.lines[:3])
    expected = fit.lensing_amplitude.value * lensing + fit.r.value / fit.r.interval[1] * waves
    np.testing.assert_allclose(best, expected)
    assert lensing[18] == pytest.approx(1.25e-4, rel=0.1)  # white noise of 4.7 uK arcmin at l = 20
    assert result.figure("densities").axes[-1].get_xlabel().endswith("{RJ}$")
