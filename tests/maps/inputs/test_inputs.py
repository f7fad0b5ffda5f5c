import os
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from map_files import NSIDE, SIZE, healpix, image, noise, read_one, run_file
from optional import healpy as hp

from skysieve.core.errors import InputError
from skysieve.core.journal import Journal
from skysieve.maps.data.channels import Channel
from skysieve.maps.inputs import instruments
from skysieve.maps.inputs.load import load_inputs, load_observation
from skysieve.maps.model.choice import choose_components
from skysieve.maps.model.emission import Bandpass
from skysieve.maps.simulate.output import write_sky
from skysieve.maps.simulate.settings import SkySimulation
from skysieve.maps.simulate.sky import simulate_sky


@pytest.fixture
def small_archives(monkeypatch):
    """The archives' own resolution is that of the test maps."""
    for name, channel in instruments.INSTRUMENTS.items():
        monkeypatch.setitem(instruments.INSTRUMENTS, name, replace(channel, nsides=(NSIDE,)))


def planck(path, ghz, sky=None, **cards):
    unit = "Kcmb" if ghz < 500 else "MJy/sr"
    columns = {"I_STOKES": noise() if sky is None else sky, "II_COV": np.ones(SIZE)}
    if ghz < 500:
        columns |= dict.fromkeys(["Q_STOKES", "U_STOKES"], noise(seed=1))
        columns |= dict.fromkeys(["QQ_COV", "UU_COV"], np.ones(SIZE))
    units = [f"({unit})^2" if "COV" in name else unit for name in columns]
    return healpix(path, columns, units, nest=True, TELESCOP="PLANCK", FREQ=f"{ghz:03}", **cards)


def test_archive_maps_need_no_run_file(tmp_path, small_archives):
    paths = [planck(tmp_path / f"{ghz}.fits", ghz, COORDSYS="GALACTIC") for ghz in (30, 143, 545)]
    wmap = tmp_path / "wmap_band_imap_r9_9yr_Ka_v5.fits"
    healpix(wmap, {"TEMPERATURE": noise(), "N_OBS": np.full(SIZE, 4)}, ["mK", "counts"], nest=True)
    journal = Journal()
    found, model, _ = load_inputs([*paths, wmap], journal=journal)
    assert list(model.frequencies) == [28.4, 143, 545, 33]
    assert "cmb, synchrotron, dust" in " ".join(journal.notes)
    assert [round(channel.beam.fwhm) for channel in found.channels] == [32, 7, 5, 37]
    assert found.automatic_mask and all(channel.pixel_window for channel in found.channels)
    rms = np.sqrt(found.channels[3].variance[0, 0])
    assert rms == pytest.approx(1466 / 2 * Bandpass(33).rj_per_cmb)

    assert len(load_observation(paths, stokes="QU").channels) == 2
    last = load_observation(paths, stokes="IQU").channels[2]
    assert not last.polarised and np.isnan(last.values).all(axis=1).tolist() == [0, 1, 1]


def test_a_native_beam_is_never_applied_to_a_smoothed_map(tmp_path, small_archives):
    stated = read_one(planck(tmp_path / "a.fits", 100, FWHM="60 arcmin"))
    assert (stated.beam.fwhm, stated.variance, stated.pixel_window) == (60, None, True)
    unstated = [
        planck(tmp_path / "b_smoothed.fits", 100),
        planck(tmp_path / "c.fits", 100, HISTORY="Smoothed with a Gaussian"),
        planck(tmp_path / "d.fits", 100, hp.smoothing(noise(), fwhm=0.5)),
        healpix(tmp_path / "HFI_SkyMap_100_2048_R3.01_full.fits", {"T": noise(48)}),
    ]
    for path in unstated:
        with pytest.raises(InputError, match="Set its beam"):
            read_one(path)
        assert read_one(path, beam="1 deg").beam.fwhm == pytest.approx(60)


def test_the_real_wmap_maps(shared):
    found, model, _ = load_inputs(shared / "data/wmap/run-full.toml")
    assert len(model.names) == 5 and 0.7 < found.mask.mean() < 0.8
    assert all(channel.pixel_window for channel in found.channels)
    bare = load_observation(sorted((shared / "data/wmap").glob("wmap_band_smth*.fits")))
    for channel, listed in zip(bare.channels, found.channels[1:], strict=False):
        np.testing.assert_array_equal(channel.values, listed.values)
        assert channel.beam.fwhm == 60


@pytest.mark.parametrize(
    ("name", "cards"),
    [
        ("a.fits", {"FREQ": 143}),
        ("a.fits", {"RESTFRQ": 1.43e11}),
        ("a.fits", {"FREQ": "143000 MHz"}),
        ("sky_143GHz.fits", {}),
    ],
)
def test_a_frequency_from_the_header_or_name(tmp_path, name, cards):
    path = healpix(tmp_path / name, {"T": noise()}, **cards)
    assert read_one(path, frequency=None).band.frequency == pytest.approx(143)


@pytest.mark.parametrize(
    ("ghz", "stokes", "expected"),
    [
        ([90, 150, 220], "I", "cmb dust"),
        ([30, 44, 70, 100, 143, 217, 353], "I", "cmb synchrotron dust"),
        ([0.4, 23, 33, 41, 61, 94, 545, 857], "I", "cmb synchrotron dust free_free spinning_dust"),
        ([0.4, 23, 33, 41, 61, 94, 545, 857], "QU", "cmb synchrotron dust"),
    ],
)
def test_components_follow_the_frequencies(ghz, stokes, expected):
    assert choose_components(ghz, stokes) == expected.split()


def test_mixed_nsides_keep_their_own_grids():
    channels = [Channel(noise(12 * n**2), f"{n} GHz", "uK_RJ") for n in (4, 16, 8)]
    found = load_observation(channels)
    assert [each.grid.nside for each in (found, *found.channels)] == [16, 4, 16, 8]


@pytest.mark.parametrize("nside", [NSIDE // 2, NSIDE, NSIDE * 2])
def test_a_uint8_mask_of_any_nside(tmp_path, nside):
    mask = noise(12 * nside**2) > -1
    healpix(tmp_path / "mask.fits", {"T": mask}, "", nest=True, dtype=np.uint8)
    found, *_ = load_inputs(run_file(tmp_path, 'mask = "mask.fits"'))
    np.testing.assert_array_equal(found.mask, hp.ud_grade(mask * 1.0, NSIDE) == 1)


def test_inputs_that_do_not_go_together_are_refused(tmp_path):
    def pair(first, second, **keys):
        return [Channel(first, "30 GHz", "uK_RJ"), Channel(second, "90 GHz", "uK_RJ", **keys)]

    flat, sphere = (
        image(tmp_path / "a.fits", noise(16, 16)),
        healpix(tmp_path / "s.fits", {"T": noise()}),
    )
    cases = {
        "its shape is": (pair(flat, image(tmp_path / "b.fits", noise(16, 20))), {}),
        "do not lie on": (pair(flat, image(tmp_path / "c.fits", noise(16, 16), CRVAL1=31)), {}),
        "HEALPix at nside 8": (pair(flat, sphere), {}),
        "two channels": (pair(sphere, sphere), {}),
        "beam is not known": (pair(sphere, noise(), beam="1 deg"), {}),
        "mask is empty": (pair(sphere, noise()), {"mask": np.zeros(SIZE, bool)}),
        "Did you mean 'lmax'": (pair(sphere, noise()), {"lmx": 3}),
        "limit is 100": ([sphere] * 101, {}),
    }
    for cause, (channels, options) in cases.items():
        with pytest.raises(InputError, match=cause):
            load_observation(channels, **options)


@pytest.mark.parametrize(
    ("name", "column", "cause"),
    [("rms_30GHz.fits", "RMS", "labelled as noise"), ("half1_30GHz.fits", "T", "a split of")],
)
def test_what_a_wildcard_takes_in_by_mistake_is_refused(tmp_path, name, column, cause):
    paths = [healpix(tmp_path / f"sky_{ghz}GHz.fits", {"T": noise()}) for ghz in (30, 100, 353)]
    with pytest.raises(InputError, match=f"{name}: .*{cause}"):
        load_inputs([*paths, healpix(tmp_path / name, {column: noise()})])


def test_a_plain_run_imports_nothing_slow(tmp_path):
    code = (
        "import sys; from skysieve.cli.main import run; run(sys.argv[1:]);"
        "print({'scipy', 'numba', 'jinja2', 'matplotlib'} & set(sys.modules))"
    )
    path = write_sky(simulate_sky(SkySimulation("planck", nside=8)), tmp_path)
    command = [sys.executable, "-c", code, "maps", path, "--no-report", "--out", tmp_path / "out"]
    found = subprocess.check_output(command, env=os.environ | {"OPENBLAS_NUM_THREADS": "1"})
    assert found.split()[-1] == b"set()"
    assert (tmp_path / "out" / "cmb.fits").exists()
