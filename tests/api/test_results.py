import shutil
import subprocess

import astropy.units as u
import numpy as np
import pytest
from astropy.io import fits
from astropy.table import Table
from comparing import assert_same
from matplotlib.figure import Figure

import skysieve


@pytest.fixture(params=["stars", "maps", "applied"])
def result(request, patch_files):
    if request.param == "stars":
        return request.getfixturevalue("star_result")
    maps = request.getfixturevalue("map_result")
    return (
        maps if request.param == "maps" else skysieve.apply_filters(maps, patch_files / "run.toml")
    )


def test_a_result_is_read_back_whole(result, tmp_path):
    again = skysieve.read_result(result.write(tmp_path / "out", report=False))
    assert type(again) is type(result)
    assert_same(again, result)


def test_a_result_shows_itself_in_a_notebook(result):
    shown = result._repr_html_()
    assert "can be trusted" in shown
    assert shown.count("<img") == 1
    assert "<script" not in shown
    assert len(repr(result)) < 100


def test_files_are_standard_and_carry_checksums_and_provenance(result, tmp_path):
    if not shutil.which("fitsverify"):
        pytest.skip("needs fitsverify")
    files = sorted(result.write(tmp_path / "out", report=False).glob("*.fits"))
    assert files
    verdict = subprocess.run(["fitsverify", "-q", *files], capture_output=True, text=True)
    assert verdict.stdout.count("verification OK") == len(files), verdict.stdout
    for path in files:
        with fits.open(path) as hdus:
            assert hdus[0].header["CREATOR"] == f"skysieve {skysieve.__version__}"
            assert all(hdu.verify_checksum() == 1 for hdu in hdus)


def test_figures_are_drawn_by_name(star_result):
    assert isinstance(star_result.figure("psf"), Figure)
    with pytest.raises(skysieve.InputError, match="Did you mean 'residual'"):
        star_result.figure("residuals")
    [flux, _] = star_result.plot_spectrum(star_result.stars["id"][2]).axes[0].lines
    np.testing.assert_array_equal(flux.get_ydata(), star_result.flux[2])


def test_a_filter_adds_a_panel_of_magnitudes(field_files, tmp_path):
    (tmp_path / "v.txt").write_text("5000 0\n5500 1\n6500 1\n7000 0\n")
    files = field_files / "cube.fits", field_files / "catalog.csv"
    result = skysieve.extract_spectra(*files, filter=str(tmp_path / "v.txt"))
    assert "synthetic" in result.figure("signal_to_noise").axes[1].get_ylabel()


def test_objects_in_memory_give_what_their_files_give(field_files, star_result):
    with fits.open(field_files / "cube.fits") as cube:
        found = skysieve.extract_spectra(cube, Table.read(field_files / "catalog.csv"), threads=1)
    np.testing.assert_allclose((found.flux - star_result.flux) / found.error, 0, atol=0.01)


def test_a_spectrum_converts_to_specutils(star_result):
    spectrum = star_result.to_spectrum(star_result.stars["id"][1])
    np.testing.assert_array_equal(spectrum.uncertainty.array, star_result.error[1])
    assert spectrum.flux.unit.is_equivalent(u.erg / u.s / u.cm**2 / u.AA)
    assert star_result.wcs.has_celestial


def test_a_map_converts_to_nddata(map_result):
    image = map_result.to_nddata("cmb")
    assert (image.data.shape, image.unit, image.meta["unit"]) == ((64, 64), u.uK, "uK_CMB")
    assert image.wcs.has_celestial
    np.testing.assert_array_equal(image.uncertainty.array.ravel(), map_result.errors["cmb"][0])


def test_a_misspelt_option_gets_a_suggestion(field_files, patch_files):
    with pytest.raises(skysieve.InputError, match="Did you mean 'nonnegative'"):
        skysieve.extract_spectra(field_files / "cube.fits", non_negative=True)
    with pytest.raises(skysieve.InputError, match="Did you mean 'output_beam'"):
        skysieve.separate_maps(patch_files / "run.toml", outputbeam=60)


def test_every_public_name_exists():
    assert all(getattr(skysieve, name) for name in dir(skysieve))
    assert not hasattr(skysieve, "extract")


def test_edits_to_the_table_that_a_user_holds_are_not_stored(map_result, tmp_path):
    mine = skysieve.read_result(map_result.write(tmp_path / "first", report=False))
    mine.power.table["cmb"] *= 10
    again = skysieve.read_result(mine.write(tmp_path / "second", report=False))
    np.testing.assert_array_equal(again.power.table["cmb"], map_result.power.table["cmb"])
