import gzip

import numpy as np
import pytest
from astropy import units as u
from map_files import noise, read_one
from optional import healpy as hp

from skysieve.core.errors import InputError
from skysieve.maps.data.channels import Beam, Channel
from skysieve.maps.inputs.bandpass import built_in_band, read_band
from skysieve.maps.inputs.beams import read_beam
from skysieve.maps.inputs.instruments import INSTRUMENTS
from skysieve.maps.inputs.load import load_observation

MJY_PER_KELVIN = {100: 244.0960, 143: 371.7327, 217: 483.6874, 353: 287.4517}
MJY_PER_KELVIN |= {545: 58.0356, 857: 2.2681, 28.4: 23.5099, 44.1: 55.7349, 70.4: 129.1869}
CLEAN = "90.5 0.25\n100 1\n110.5 0.5\n"


def factor(band):
    return 1e6 * band.rj_per_cmb / band.rj_per_mjy


@pytest.mark.parametrize("ghz", [100, 353, 545, 857])
def test_hfi_factors_from_text(shared, ghz):
    band = read_band(shared / f"data/planck/HFI_BANDPASS_F{ghz}_reformat.txt", ghz, "")
    assert factor(band) == pytest.approx(MJY_PER_KELVIN[ghz], rel=2e-4)


@pytest.mark.parametrize("ghz", MJY_PER_KELVIN)
def test_factors_from_the_rimos(shared, ghz):
    name = "LFI_RIMO_R3.31.fits" if ghz < 100 else "HFI_RIMO_R1.10_onlybandpasses.fits.gz"
    band = read_band(shared / "data/planck" / name, ghz, "")
    assert factor(band) == pytest.approx(MJY_PER_KELVIN[ghz], rel=1e-3)


def test_a_rimo_table_is_chosen_by_name_or_refused(shared):
    rimo = shared / "data/planck/LFI_RIMO_R3.31.fits"
    assert read_band(f"{rimo}[bandpass_044]", None, "").frequency == 44.1
    with pytest.raises(InputError, match="BANDPASS_030, BANDPASS_044"):
        read_band(rimo, 100, "")


def test_built_in_widths_agree_with_published_beams(shared):
    files = {
        "wmap-k": "wmap/wmap_ampl_bl_K1_9yr_v5p1.txt",
        "planck-30": "planck/LFI_RIMO_R3.31.fits",
    }
    files["planck-100"] = "planck/HFI_RIMO_R1.10_onlybandpasses.fits.gz"
    for name, file in files.items():
        beam = read_beam(shared / "data" / file, INSTRUMENTS[name].frequency, "")
        assert beam.fwhm == pytest.approx(INSTRUMENTS[name].fwhm, rel=0.08)


@pytest.mark.parametrize(
    "content",
    [
        b"\xef\xbb\xbf" + CLEAN.replace("\n", "\r\n").encode(),
        b"100 GHz channel\n\nfrequency;transmission\n90,5;0,25\n;\n100;1\n110,5;0,5\n",
        b'"Transmission","Frequency [MHz]"\n0.5,110500\n1,100000\n0.25,90500\n',
        b"# nu tau\n90,5\t0,25\n100\t1  # peak\n110,5\t0,5",
        gzip.compress(CLEAN.encode()),
    ],
)
def test_text_as_people_save_it(tmp_path, content):
    (tmp_path / "band.txt").write_bytes(content)
    band = read_band(tmp_path / "band.txt", 100, "")
    np.testing.assert_allclose([band.ghz, band.transmission], [[90.5, 100, 110.5], [0.25, 1, 0.5]])


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (CLEAN + "120 n/a\n", "line 4"),
        (CLEAN + "120\n", "line 4"),
        ("ghz,tau\nNaN,0.1\n100,1\n110,0.1\n", "line 2"),
        ("no numbers", "no table"),
        ("3 1\n3.5 1\n", "centres on 3.25 GHz"),
        ("90 -3\n100 0\n110 -3\n", "decibels"),
    ],
)
def test_bad_bandpasses_are_refused(tmp_path, text, cause):
    (tmp_path / "band.txt").write_text(text)
    with pytest.raises(InputError, match=cause):
        read_band(tmp_path / "band.txt", 100, "")


def test_a_bandpass_in_memory():
    assert read_band(([9e4, 11e4] * u.MHz, [1, 1]), None, "").frequency == pytest.approx(100)


def test_every_form_of_a_beam(tmp_path):
    ell, table = np.arange(801), hp.gauss_beam(np.radians(0.5), 800)
    np.savetxt(tmp_path / "one.txt", table)
    np.savetxt(tmp_path / "two.txt", np.c_[ell, table, 0 * ell][2::2])
    hp.write_cl(tmp_path / "beam.fits", [table] * 3)
    for given in ("0.5 deg", "30'", 30 * u.arcmin, table, *tmp_path.iterdir()):
        beam = read_beam(given, 100, "")
        np.testing.assert_allclose(beam(ell), table, atol=1e-4)
        assert beam.fwhm == pytest.approx(30, rel=0.01)
    assert Beam.from_table(table)(900) == 0


@pytest.mark.parametrize("given", ["-3 arcmin", 30, [5.0, 4, 3], "missing.txt"])
def test_bad_beams_are_refused(given):
    with pytest.raises(InputError):
        read_beam(given, 100, "")


@pytest.mark.parametrize("ghz", MJY_PER_KELVIN)
def test_the_built_in_bands_give_plancks_own_factors(ghz):
    [band] = (built_in_band(each) for each in INSTRUMENTS.values() if each.frequency == ghz)
    assert factor(band) == pytest.approx(MJY_PER_KELVIN[ghz], rel=1e-3)


def test_a_built_in_band_yields_to_what_is_given():
    def band(**keys):
        return read_one(noise(), unit="uK_RJ", instrument="planck-100", **keys).band

    assert band().ghz is not None
    assert band(bandpass="none").ghz is None and band(frequency="150 GHz").ghz is None


def test_wmaps_bandpasses_are_responses_to_antenna_temperature(tmp_path):
    ghz = np.linspace(20, 26, 601)
    np.savetxt(path := tmp_path / "wmap_bandpass_K11_v5.cbp", np.c_[ghz, ghz < 23, ghz > 23])
    nodes, weights = read_band(path, 22.8, "K").quadrature
    assert nodes @ weights == pytest.approx(23, abs=0.01)


def test_an_index_column_is_no_frequency(tmp_path):
    rows = [f"{n},{90 + 2 * n},{t}" for n, t in enumerate([0, 1, 1, 1, 1, 1, 0])]
    for header in (",freq,trans", ",a,b", ",0,1"):
        (path := tmp_path / "band.csv").write_text("\n".join([header, *rows]))
        assert read_band(path, None, "test").frequency == pytest.approx(96)


@pytest.mark.parametrize("frame", ["G", "C"])
def test_only_wmaps_own_maps_lose_the_doppler_quadrupole(tmp_path, frame):
    """The sky is a boosted black body, in the linear unit that a detector gives."""
    apex = hp.Rotator(coord=["G", frame])(hp.ang2vec(264.021, 48.253, lonlat=True))
    cosine, speed = np.dot(apex, hp.pix2vec(8, np.arange(768))), 369.82 / 299792.458
    x, boost = 0.04799243 * 93.5 / 2.7255, np.sqrt(1 - speed**2) / (1 - speed * cosine)
    sky = (1 / np.expm1(x / boost) - 1 / np.expm1(x)) * np.expm1(x) ** 2 / (x * np.exp(x))
    sky = 2.7255e3 * (sky - speed * cosine)
    hp.write_map(path := tmp_path / "wmap_band_imap_r9_9yr_W_v5.fits", sky, coord=frame)
    found, named = (
        load_observation([Channel(path, unit="mK_CMB", beam="0 deg", instrument=name)]).channels[0]
        for name in (None, "wmap-w")
    )
    assert found.values.std() < 0.01 < 1 < named.values.std()
