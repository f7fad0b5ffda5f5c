import numpy as np
import pytest
from astropy.io import fits
from astropy.table import Table
from numpy.testing import assert_allclose, assert_array_equal
from specutils import Spectrum
from star_samples import GRIDS, assert_conforms, sample_spectra

from skysieve.core.errors import InputError
from skysieve.stars.model.flags import StarFlag
from skysieve.stars.outputs.convert import to_nddata, to_spectrum, to_table
from skysieve.stars.outputs.export import export_spectra


def test_pampelmuse_style(tmp_path):
    spectra = sample_spectra()
    index = export_spectra(spectra, tmp_path)
    assert index["file"][0] == "ngc6397id000000003jd2456865p5826f008.fits"
    for row, name in enumerate(Table.read(tmp_path / "index.ecsv")["file"]):
        with fits.open(tmp_path / name) as hdus:
            header = hdus[0].header
            assert_array_equal(hdus[0].data, spectra.flux[row])
            assert_array_equal(hdus["SIGMA"].data, spectra.error[row])
        assert_allclose(header["CRVAL1"] + header["CDELT1"] * np.arange(60), spectra.wavelength)
        assert header["CUNIT1"] == "Angstrom" and header["STAR ID"] == spectra.stars["id"][row]
        assert header["RA"] == pytest.approx(spectra.stars["ra"][row], abs=1e-9)
        assert all(header[key] == spectra.header[key] for key in ("DATE-OBS", "EXPTIME", "SPECSYS"))
    assert_conforms(*tmp_path.glob("*.fits"))


def test_the_keywords_are_those_of_a_real_pampelmuse_file(tmp_path, shared):
    real = fits.getheader(next((shared / "data/muse").glob("ngc6397id*")))
    spectra = sample_spectra(TELESCOP="ESO-VLT-U4", INSTRUME="MUSE")
    ours = fits.getheader(tmp_path / export_spectra(spectra, tmp_path)["file"][0])
    assert {key for key in real if " " not in key or "STAR" in key.split()} - set(ours) == {
        "DATE-GEN"
    }


@pytest.mark.parametrize("grid", GRIDS)
def test_specutils_reads_a_table_with_its_errors(tmp_path, grid):
    spectra = sample_spectra(GRIDS[grid], error=2.5)
    (name,) = export_spectra(spectra, tmp_path, style="table", ids=["3"])["file"]
    read = Spectrum.read(tmp_path / name)
    assert_array_equal(read.flux.to_value("1e-20 erg / (s cm2 AA)"), spectra.flux[0])
    assert_array_equal(read.uncertainty.array, spectra.error[0])
    assert_allclose(read.spectral_axis.to_value("AA"), spectra.wavelength)
    assert read.meta["header"]["SPECSYS"] == "BARYCENT" and read.meta["header"]["EXPTIME"] == 25
    assert_conforms(tmp_path / name)


@pytest.mark.parametrize("style", ["pampelmuse", "table"])
def test_any_id_gives_a_file_of_its_own_in_the_folder(tmp_path, style):
    ids = (
        "../up",
        "a/b",
        "a\\b",
        "V1",
        "v1",
        "ω",
        "é",
        "it's " * 80 + "long",
        "-rf",
        "'" * 29,
        "x" * 59,
    )
    spectra = sample_spectra(ids=ids, OBJECT="../../etc")
    spectra.stars["mag"][0] = np.nan
    names = export_spectra(spectra, tmp_path, style=style)["file"]
    assert len({name.lower() for name in names}) == len(list(tmp_path.glob("*.fits"))) == len(ids)
    assert fits.getval(tmp_path / names[7], "OBJNAME") == ids[7]
    assert_conforms(*tmp_path.glob("*.fits"))


def test_choosing_stars(tmp_path):
    assert export_spectra(sample_spectra(), tmp_path, min_snr=12)["id"].tolist() == [7]
    for options, message in [
        ({"min_snr": 50}, "no star"),
        ({"ids": [4]}, "no such id"),
        ({"style": "tabel"}, "Did you mean"),
        ({}, "--style table"),
    ]:
        with pytest.raises(InputError, match=message):
            export_spectra(sample_spectra(GRIDS["log"]), tmp_path, **options)


def test_pampelmuse_flags_and_the_truncated_date(tmp_path):
    spectra = sample_spectra(ids=(1, 2, 3, 4), **{"MJD-OBS": 56865.08268})
    spectra.stars["x"], spectra.stars["y"] = [3, 6.4, 3, -2], 2
    spectra.stars["flags"][1], spectra.stars["snr"][2] = StarFlag.MERGED, -50
    spectra.flux[2] *= -1
    names = export_spectra(spectra, tmp_path)["file"]
    assert [name[-14:-5] for name in names] == [f"p5826f{flag:03}" for flag in (0, 1, 6, 8)]
    headers = [fits.getheader(tmp_path / name) for name in names]
    assert [header["SPECTRUM QLTFLAG"] for header in headers] == [0, 1, 6, 8]
    assert_allclose([header["SPECTRUM EDGEDIST"] for header in headers], [2.5, 0.1, 2.5, -1.5])


def test_every_form_carries_the_errors_that_planes_share(tmp_path):
    spectra = sample_spectra()
    spectra.scale_error = np.linspace(0.01, 0.05, 60, dtype=np.float32)
    spectra.stars["continuum_error"] = [0.02, 0.03, 0.04]
    spectra.calibration["plane_correlation"] = spectra.summary["quality"]["plane_correlation"] = (
        0.25
    )
    image, table = (
        tmp_path / export_spectra(spectra, tmp_path, style=style, ids=7)["file"][0]
        for style in ("pampelmuse", "table")
    )
    for path in (image, table):
        header = fits.getheader(path)
        assert_allclose(
            [header[key] for key in ("SCALEERR", "CONTERR", "PLANECOR")], [0.05, 0.04, 0.25], 1e-6
        )
    with fits.open(image) as hdus:
        images = {hdu.name.lower().replace("_err", "_error"): hdu.data.copy() for hdu in hdus}
    metas = to_spectrum(spectra, id=7).meta, to_nddata(spectra, id=7).meta
    for form in (images, fits.getdata(table), to_table(spectra, id=7), *metas):
        assert_array_equal(form["scale_error"], spectra.scale_error)
        assert_array_equal(form["plane_correlation"], 0.25)
