from dataclasses import fields

import astropy.units as u
import numpy as np
import pytest
from astropy.io import fits
from astropy.table import Table
from astropy.wcs import WCS
from numpy.testing import assert_allclose, assert_array_equal, assert_equal
from star_samples import GRIDS, assert_conforms, sample_spectra, store

from skysieve.core.errors import InputError
from skysieve.stars.inputs.fsf import read_fsf
from skysieve.stars.outputs.convert import sky_wcs, to_nddata, to_spectrum, to_table
from skysieve.stars.outputs.result import read_spectra


@pytest.mark.parametrize("grid", GRIDS)
@pytest.mark.parametrize("ids", [(3, 2**62 + 1), ("ω Cen\\n", "a'b"), ("x\\y", "007")])
def test_a_result_reads_back_whole(tmp_path, grid, ids):
    spectra = sample_spectra(GRIDS[grid], ids)
    if grid == "log":
        spectra.skipped = spectra.skipped[:0]
    again = read_spectra(store(spectra, tmp_path))
    for field in fields(spectra):
        before, after = getattr(spectra, field.name), getattr(again, field.name)
        if isinstance(before, Table):
            assert before.colnames == after.colnames
            for key in before.colnames:
                assert_array_equal(before[key], after[key])
                assert before[key].unit == after[key].unit
        elif isinstance(before, fits.Header):
            assert dict(after) == pytest.approx(dict(before))
        else:
            assert_equal(after, before)
    with fits.open(tmp_path / "spectra.fits") as hdus:
        metres, _ = WCS(hdus["FLUX"].header, hdus, fix=False).wcs_pix2world(np.arange(60), 0, 0)
    assert_allclose(metres * (1 if grid == "table" else 1e10), GRIDS[grid])
    assert_conforms(tmp_path / "spectra.fits")


def test_fsf_keywords_describe_a_moffat_but_not_a_halo(tmp_path):
    spectra = sample_spectra()
    hint = read_fsf(
        fits.getheader(store(spectra, tmp_path / "a") / "spectra.fits"), spectra.wavelength
    )
    assert_allclose([hint.fwhm, hint.beta], [spectra.psf["fwhm"], spectra.psf["beta"]], rtol=1e-4)
    spectra.psf["halo_fraction"] = 0.4
    assert "FSFMODE" not in fits.getheader(store(spectra, tmp_path / "b") / "spectra.fits")


def test_a_damaged_result_is_refused(tmp_path):
    path = store(sample_spectra(), tmp_path) / "spectra.fits"
    path.write_bytes(path.read_bytes()[:2880])
    with pytest.raises(InputError, match="no FLUX"):
        read_spectra(tmp_path)


@pytest.mark.parametrize("grid", GRIDS)
def test_astropy_and_specutils_objects(grid):
    spectra = sample_spectra(GRIDS[grid])
    for convert in (to_spectrum, to_nddata):
        one, every = convert(spectra, "7"), convert(spectra)
        assert_array_equal(one.data, spectra.flux[2])
        assert_array_equal(every.uncertainty.array, spectra.error)
        assert every.mask.sum() == 1 and one.unit == 1e-20 * u.erg / u.s / u.cm**2 / u.AA
        assert_allclose(
            one.wcs.pixel_to_world_values(9) / one.wcs.pixel_to_world_values(0),
            GRIDS[grid][9] / GRIDS[grid][0],
        )
    assert_array_equal(to_table(spectra, 3)["dq"], spectra.dq[0])
    assert_allclose(sky_wcs(spectra).wcs_pix2world(0, 0, 0), [30, -0.5])
    for star, message in ((9999, "skipped .outside"), (1, "no such id")):
        with pytest.raises(InputError, match=message):
            to_table(spectra, star)
