"""Channels that are wrong as a whole, and pixels that hold no sky."""

from dataclasses import replace

import numpy as np
import pytest
from astropy.io import fits
from astropy.table import Table
from map_files import SIZE, healpix, noise, read_one
from map_scenes import changed, height, rms, run, sky, without

import skysieve
from skysieve.core.errors import InputError
from skysieve.maps.data.channels import Beam
from skysieve.maps.inputs.junk import fill_values
from skysieve.maps.model.emission import Bandpass
from skysieve.maps.simulate.sky import smooth

PLANCK = sky("planck", nside=16)


def separate(values, noise=True, **options):
    """Through the readers, with values(index, map) for each of the simulation's channels."""
    channels = [
        skysieve.Channel(
            values(index, c.values[0].astype(float)),
            c.name,
            "uK_RJ",
            noise_rms=f"{c.variance[0, 0] ** 0.5} uK_RJ" if noise else None,
        )
        for index, c in enumerate(PLANCK.observe().channels)
    ]
    return skysieve.separate_maps(channels, PLANCK.model.names, threads=1, **options)


def cmb_pulls(result, where=True):
    return rms((result.maps["cmb"] - PLANCK.sources[:, 0]) / result.errors["cmb"], where)


@pytest.mark.parametrize(
    ("faults", "named"),
    [
        ({4: 1e-3}, "143 GHz"),
        ({3: 1.29}, "100 GHz"),
        ({1: 0.0}, "44"),
        ({2: 1e3, 5: 1e3}, "and 217 GHz"),
    ],
)
def test_the_channel_at_fault_is_named_and_left_out(faults, named):
    def values(index, own):
        return own * faults.get(index, 1) + noise(len(own)) * (faults.get(index) == 0)

    result = separate(values, noise=False)
    [warning] = (text for text in result.summary["warnings"] if "Left out" in text)
    assert named in warning.partition(", since")[0] and result.trusted
    assert len(result.summary["quality"]["I"]["channels"]) == 9 - len(faults)
    assert cmb_pulls(result) < 1.2


def test_a_channel_stays_and_is_named_if_the_rest_do_not_fit_the_model_either():
    varying = sky("planck", nside=16, index_spread=0.1).observe().channels
    with pytest.warns(skysieve.UntrustedWarning):
        result = separate(lambda index, _: varying[index].values[0] * (1e-3 if index == 4 else 1))
    [problem] = (text for text in result.summary["problems"] if "disagree" in text)
    assert "143 GHz" in problem and problem.count("GHz") == 1
    assert "cross-spectra" not in result.summary["seconds"]


def test_a_channel_that_is_left_out_of_intensity_still_serves_polarisation(tmp_path):
    simulated = sky("litebird", nside=16, stokes="IQU")
    mask = np.abs(height(simulated.grid)) > 0.2
    channels = [
        skysieve.Channel(
            c.values * np.float32([[1e3 if index == 6 else 1], [1], [1]]),
            f"{c.band.frequency} GHz",
            "uK_RJ",
        )
        for index, c in enumerate(simulated.observe().channels)
    ]
    result = skysieve.separate_maps(channels, simulated.model.names, stokes="IQU", mask=mask)
    assert [len(own["channels"]) for own in result.summary["quality"].values()] == [14, 15]
    arrays = [channel.map for channel in channels]
    again = skysieve.apply_filters(result.write(tmp_path / "result"), arrays, unit="uK_RJ")
    np.testing.assert_allclose(again.maps["cmb"], result.maps["cmb"], atol=0.01)


def test_true_channels_with_no_stated_noise_agree():
    assert separate(lambda _, own: own, noise=False).trusted


def test_a_copy_in_another_unit_is_refused():
    first = PLANCK.observe().channels[1].values[0]
    with pytest.raises(InputError, match=r"channel 3.*copy of those of channel 2"):
        separate(lambda index, own: 0.93 * first if index == 2 else own)


def test_fill_values_are_told_from_rounding():
    values = noise(20_000)
    assert fill_values(values) == fill_values(np.round(3 * values)) == []
    assert fill_values(np.repeat(values, 4)) == fill_values(0 * values) == []
    values[::500], values[100:140] = 0, -999
    assert fill_values(values) == [0, -999]


def test_zeros_give_what_unseen_pixels_do():
    south = height(PLANCK.grid) < -0.2
    zeros, gaps = (separate(lambda _, own, v=v: np.where(south, v, own)) for v in (0, np.nan))
    assert np.array_equal(zeros.maps["cmb"], gaps.maps["cmb"], equal_nan=True)


@pytest.mark.parametrize("junk", ["spike", "spike in all", "noise", "offset in all"])
def test_junk_under_the_mask_leaves_the_rest_alone(junk):
    kept = np.abs(height(PLANCK.grid)) > 0.25
    spike = 1e5 * (np.arange(len(kept)) == len(kept) // 2)

    def values(index, own):
        extra = {"spike": spike, "noise": 1e5 * noise(len(kept)), "offset": 300}[junk.split()[0]]
        cmb = PLANCK.model.bands[index].rj_per_cmb
        return own + ~kept * extra * (cmb if junk.endswith("all") else index == 3)

    result = separate(values, mask=kept)
    assert result.trusted and cmb_pulls(result, kept) < 2


def test_the_error_map_covers_the_lost_mean_and_dipole():
    pulls = []
    for seed in range(4):
        simulated = sky("planck", nside=16, seed=seed)
        x, _, z = simulated.grid.positions(np.arange(simulated.grid.size)).T
        dipole = np.float32(3360 * x * (seed % 2))
        moved = changed(
            simulated.observe(), values=lambda _, c, d=dipole: c.values + d * c.band.rj_per_cmb
        )
        result = run(simulated, without(moved, lambda _, z=z: z < 0.6))
        miss = result.maps["cmb"] - simulated.sources[:, 0]
        pulls.append(rms(miss / result.errors["cmb"], z >= 0.6))
    assert 0.5 < rms(pulls) < 1.6


@pytest.mark.parametrize("stokes", ["I", "QU"])
def test_the_automatic_mask_does_not_follow_noise(stokes):
    simulated = sky("planck", nside=16, stokes=stokes, foregrounds=0.0)
    result = run(simulated, replace(simulated.observe(), automatic_mask=True))
    assert result.summary["quality"][stokes]["fitted_fraction"] > 0.99


def test_a_monopole_costs_no_precision():
    bands = PLANCK.model.bands
    plain = separate(lambda _, own: own)
    raised = separate(lambda index, own: own + 2.7255e9 * bands[index].rj_per_cmb)
    for name, values in plain.maps.items():
        assert rms(raised.maps[name] - values) < 0.05 * plain.errors[name].min()


@pytest.mark.parametrize("second_table", [True, False])
def test_wmaps_polarisation_has_weights_of_its_own(tmp_path, second_table):
    hits = 1000 + 100 * noise()
    maps = dict(
        zip(["TEMPERATURE", "Q_POLARISATION", "U_POLARISATION"], noise(3, SIZE), strict=True)
    )
    path = healpix(tmp_path / "v.fits", maps | {"N_OBS": hits}, "mK", nest=True)
    expected = [1, 2, 2]
    if second_table:
        nested = fits.getdata(path)["N_OBS"]
        weights = Table(np.outer(nested, [1, 0.6, 0.2, 0.4]), names=["N_OBS", "QQ", "QU", "UU"])
        fits.append(path, weights.as_array())
        expected = [1, *np.diag(np.linalg.inv([[0.6, 0.2], [0.2, 0.4]]))]
    channel = read_one(path, "IQU", instrument="wmap-v", frequency=None)
    one_hit = (3131 * Bandpass(60.8).rj_per_cmb) ** 2
    assert channel.variance == pytest.approx(np.outer(expected, one_hit / hits), rel=1e-5)


def test_a_channel_whose_beam_lets_the_rest_cancel_the_cmb_is_left_out():
    simulated = sky("planck")
    wider = np.float32(smooth(simulated.grid, simulated.signal[3], Beam(90)) - simulated.signal[3])
    wrong = changed(simulated.observe(), values=lambda i, c: c.values + wider * (i == 3))
    result = run(simulated, wrong)
    assert "Left out of I: 100 GHz, since with" in result.summary["warnings"][0]
    assert result.summary["trusted"]
    assert rms((result.maps["cmb"] - simulated.sources[:, 0]) / result.errors["cmb"]) < 1.2


def test_a_cmb_that_four_channels_cancel_is_not_trusted():
    simulated = sky(pixels=48)
    wrong = changed(simulated.observe(), values=lambda i, c: c.values * (1.13 if i == 2 else 1))
    assert "cancel most of the CMB" in run(simulated, wrong).summary["problems"][0]


def test_the_error_map_covers_what_point_sources_leave():
    ghz, source = PLANCK.model.frequencies, 3e4 * (np.arange(PLANCK.grid.size) % 1000 == 500)
    assert cmb_pulls(separate(lambda i, own: own + source * (ghz[i] / 30) ** -2.2)) < 1.5
