"""What has hurt the users of other tools, from the files to the result."""

import socket
from functools import cache

import numpy as np
import pytest
from astropy import units as u
from astropy.io import fits
from astropy.nddata import NDData, StdDevUncertainty
from map_files import healpix, image
from optional import healpy as hp

from skysieve import separate_maps
from skysieve.core.errors import InputError
from skysieve.maps.data.channels import Beam, Channel
from skysieve.maps.simulate.settings import SkySimulation
from skysieve.maps.simulate.sky import simulate_sky, smooth

COMPONENTS = ["cmb", "synchrotron", "dust"]


@cache
def simulated(preset="planck", **changes):
    options = {"nside": 32, "pixels": 96, "seed": 5, "noise": 3.0}
    return simulate_sky(SkySimulation(preset, **options | changes))


def separate(sky, write, **options):
    """`write(index, values)` gives what each Channel has other than the simulation's own."""
    channels = []
    for index, own in enumerate(sky.observe().channels):
        keys = {"map": own.values, "frequency": own.name, "beam": f"{own.beam.fwhm} arcmin"}
        keys |= {"unit": "uK_RJ", "noise_rms": f"{sky.rms[index, 0]} uK_RJ"}
        channels.append(Channel(**keys | write(index, own.values.copy())))
    return separate_maps(channels, sky.model.components, stokes=sky.stokes, **options)


@cache
def plain(**changes):
    return separate(simulated(**changes), lambda *_: {})


def shifts(result, other):
    """The change in each fitted parameter, in errors."""
    pairs = [(result.parameters[name], other.parameters[name]) for name in result.fitted]
    return np.array([abs(first.value - second.value) / first.error for first, second in pairs])


def assert_true(sky, result, where=slice(None), slack=1.3):
    assert result.trusted
    for name, value in sky.truth.items():
        assert abs(result.parameters[name].value - value) < 4 * result.parameters[name].error
    truth = sky.sources[:, 0]
    if beam := result.descriptions["cmb"].beam:
        truth = smooth(sky.grid, truth, Beam(beam))
    miss = (result.maps["cmb"] - truth)[:, where]
    place = sky.grid.positions(np.arange(sky.grid.size))[where]
    low = np.c_[np.ones(len(place)), place]  # the CMB's map has no monopole or dipole
    level = next(iter(result.summary["quality"].values())).get("cmb_level_error", 0)
    errors = np.sqrt(result.errors["cmb"][:, where] ** 2 - level**2)
    pulls = (miss - (low @ np.linalg.lstsq(low, miss.T)[0]).T) / errors
    assert 1 / slack < pulls.std() < slack


def test_the_same_sky_in_any_unit_gives_the_same_answer(tmp_path):
    sky = simulated()

    def write(index, values):
        band = sky.model.bands[index]
        units = {"K_CMB": 1e6 * band.rj_per_cmb, "MJy/sr": band.rj_per_mjy, "mK_RJ": 1e3}
        unit = list(units)[index % 3]
        path = healpix(tmp_path / f"{index}.fits", {"T": values[0] / units[unit]}, unit)
        return {"map": path, "unit": None}

    result = separate(sky, write, mask=np.ones(sky.grid.size))
    assert shifts(result, plain()).max() < 0.02
    assert np.abs((result.maps["cmb"] - plain().maps["cmb"]) / result.errors["cmb"]).max() < 0.02
    with pytest.raises(InputError, match="has no unit"):
        separate(sky, lambda *_: {"unit": None})


def test_an_offset_and_a_dipole_in_one_channel_leave_the_indices():
    sky = simulated()
    extra = np.float32(2000 + 500 * sky.grid.positions(np.arange(sky.grid.size))[:, 0])
    result = separate(sky, lambda index, values: {"map": values + extra * (index == 1)})
    assert shifts(result, plain()).max() < 0.05


def test_bad_pixels_have_no_weight_whatever_they_hold(tmp_path):
    sky = simulated()
    hole = hp.query_disc(32, (0.6, 0.0, 0.8), 0.12)

    def spoilt(value, variance):
        def write(index, values):
            columns = {
                "I_STOKES": values[0],
                "II_COV": np.full(len(values[0]), sky.rms[index] ** 2),
            }
            if index == 2:
                columns["I_STOKES"][hole], columns["II_COV"][hole] = value, variance
            path = healpix(tmp_path / f"{index}.fits", columns, ["uK_RJ", "uK_RJ^2"])
            return {"map": path, "noise_rms": None}

        return separate(sky, write)

    first = spoilt(np.nan, 1.0)
    assert_true(sky, first)
    for marks in ((hp.UNSEEN, 1.0), (1e9, 0.0), (-3.0, -1.0), (7.0, hp.UNSEEN)):
        assert np.array_equal(spoilt(*marks).maps["cmb"], first.maps["cmb"])


@pytest.mark.parametrize("stokes", ["I", "QU"])
def test_orderings_frames_nsides_byte_orders_and_conventions_may_be_mixed(tmp_path, stokes):
    sky = simulated(nside=64, beams=True, stokes=stokes)
    names = [f"{letter}_STOKES" for letter in stokes]

    def write(index, values):
        keys, cards = {}, {"COORDSYS": "G"}
        if index == 0:
            return {"map": values.astype(">f8"), "frame": "galactic"}
        if index in (1, 2):
            whole = values if stokes == "I" else np.vstack([0 * values[:1], values])
            alm = np.atleast_2d(hp.map2alm(whole.squeeze(), 128, iter=2))
            if index == 1:
                alm, cards = hp.Rotator(coord="GC").rotate_alm(alm), {"COORDSYS": "C"}
            else:
                keys = {"noise_rms": f"{sky.rms[index, 0] / 2} uK_RJ"}
                alm = np.array([hp.almxfl(row, np.arange(129) < 96) for row in alm])
            values = np.atleast_2d(hp.alm2map(alm.squeeze(), 64 // index))[-len(stokes) :]
        if index == 3 and stokes == "QU":
            values[1] *= -1
            cards["POLCCONV"] = "IAU"
        columns = dict(zip(names, values, strict=True))
        path = healpix(tmp_path / f"{index}.fits", columns, nest=index % 2 == 0, **cards)
        return {"map": path, **keys}

    keep = np.abs(hp.pix2vec(16, np.arange(3072))[2]) > 0.1
    mask = healpix(tmp_path / "mask.fits", {"MASK": keep}, "", nest=True, dtype=np.uint8)
    result = separate(sky, write, mask=mask)
    assert (result.grid.nside, result.grid.frame) == (64, "G")
    assert_true(sky, result)


def test_a_partial_sky(tmp_path):
    sky = simulated(nside=64)
    seen = sky.grid.positions(np.arange(sky.grid.size))[:, 0] > 0.5

    def write(index, values):
        path = tmp_path / f"{index}.fits"
        hp.write_map(path, np.where(seen, values[0], hp.UNSEEN), partial=True, dtype=np.float32)
        return {"map": path}

    result = separate(sky, write)
    assert np.array_equal(np.isfinite(result.maps["cmb"][0]), seen)
    assert_true(sky, result, seen)


def test_car_images_with_inverse_variance_and_iau_polarisation(tmp_path):
    sky = simulated("patch", stokes="QU", noise=0.1, uneven_noise=True)
    steps = {"CDELT1": -15 / 96, "CDELT2": 15 / 96}

    def write(index, values):
        planes = np.vstack([values[:1], values * [[1], [-1]]]).reshape(3, 96, 96)
        weight = ((sky.rms[index, 0] * sky.pattern) ** -2).reshape(96, 96)
        return {
            "map": image(
                tmp_path / f"{index}.fits", planes, "uK_RJ", "CAR", POLCCONV="IAU", **steps
            ),
            "noise_inverse_variance_map": image(
                tmp_path / f"w{index}.fits", weight, "", "CAR", **steps
            ),
            "noise_rms": None,
        }

    result = separate(sky, write)
    assert_true(sky, result)
    result.write(tmp_path / "result", report=False)
    assert fits.getval(tmp_path / "result" / "cmb.fits", "CTYPE1") == "RA---CAR"


def test_nddata_with_units_wcs_and_errors():
    sky = simulated("patch")

    def write(index, values):
        error = StdDevUncertainty(np.full((96, 96), sky.rms[index, 0] / 1000))
        data = NDData(values.reshape(96, 96) / 1000, error, wcs=sky.grid.wcs, unit=u.mK)
        frequency = sky.model.frequencies[index] * 1000 * u.MHz
        return {"map": data, "unit": "K_RJ", "noise_rms": None, "frequency": frequency}

    result = separate(sky, write)
    assert_true(sky, result)
    assert result.to_nddata("dust").wcs.wcs.compare(sky.grid.wcs.wcs)


def test_a_patch_cut_from_all_sky_maps():
    sky = simulated(nside=128, beams=True)
    options = {"patch_centre": "40 5", "patch_size": "35 deg"}
    result = separate(sky, lambda *_: {"frame": "galactic"}, **options)
    assert result.trusted
    for name, value in sky.truth.items():
        assert abs(result.parameters[name].value - value) < 4 * result.parameters[name].error
    y, x = np.indices(result.grid.shape).reshape(2, -1)
    truth = smooth(sky.grid, sky.sources[:, 0], Beam(result.descriptions["cmb"].beam))[0]
    truth = hp.get_interp_val(truth, *result.grid.wcs.wcs_pix2world(x, y, 0), lonlat=True)
    assert np.std(result.maps["cmb"][0] - truth) < 0.12 * truth.std()


def test_a_patch_too_faint_for_an_index_gets_a_prior_and_a_flag():
    sky = simulated("faint-patch", foregrounds=0.01)
    result = separate(sky, lambda _, own: {"map": own.reshape(96, 96), "pixel_size": "9 arcmin"})
    beta = result.parameters["dust.beta"]
    assert beta.status == "prior"
    assert abs(beta.value - 1.6) < 0.3


def test_no_network_is_needed(monkeypatch):
    monkeypatch.delattr(socket, "socket")
    assert separate(simulated(beams=True), lambda *_: {}, pixel_window=True).maps


def test_the_real_wmap_maps_need_no_run_file(shared):
    folder = shared / "data" / "wmap"
    result = separate_maps(sorted(folder.glob("wmap_band_smth*.fits")))
    notes = " ".join(result.summary["notes"])
    assert result.trusted
    assert "cmb, synchrotron, dust" in notes
    assert "leaves out the brightest" in notes
    assert -3.2 < result.parameters["synchrotron.beta"].value < -2.2
    clean = hp.read_map(folder / "com_mask_cutoff_0.9_nside_128.fits") > 0.5
    miss = result.maps["cmb"][0] - hp.read_map(folder / "map_smica_nside_128.fits")
    assert miss[clean].std() < 12
