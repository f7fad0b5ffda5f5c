import gzip

import numpy as np
import pytest
from astropy.io import fits

from skysieve.core.errors import InputError
from skysieve.core.fits import StreamedHdu, header_text, open_fits, write_fits


@pytest.fixture
def whole(tmp_path):
    noise = np.random.default_rng(0).normal(size=(50, 50))
    path = tmp_path / "whole.fits"
    write_fits(path, [fits.PrimaryHDU(), fits.ImageHDU(noise), fits.ImageHDU(noise)])
    return path


def test_files_carry_checksums_and_provenance(whole):
    with open_fits(whole) as hdus:
        assert hdus[0].header["CREATOR"].startswith("skysieve")
        assert [hdu.verify_checksum() for hdu in hdus] == [1, 1, 1]


@pytest.mark.parametrize("kept", [0, 0.002, 0.08, 0.25, 0.6, 0.9])
@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_a_cut_file_is_named_as_such(whole, kept, pack):
    content = pack(whole.read_bytes())
    whole.write_bytes(content[: int(kept * len(content))])
    with pytest.raises(InputError, match=r"whole\.fits.*truncated"), open_fits(whole):
        pass


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(InputError, match="no such file"), open_fits(tmp_path / "none.fits"):
        pass


def test_any_text_stays_one_header_value(tmp_path):
    text = header_text("\u03c9 Cen's\nEND" + " core" * 30)
    write_fits(tmp_path / "a.fits", [fits.PrimaryHDU(header=fits.Header({"OBJECT": text}))])
    assert fits.getval(tmp_path / "a.fits", "OBJECT") == text
    assert text.startswith(r"\u03c9 Cen's\nEND")


def test_an_hdu_streamed_in_any_order_is_the_one_that_astropy_writes(whole):
    values = np.arange(35, dtype="u1")
    with StreamedHdu(whole, fits.ImageHDU(values).header) as hdu:
        hdu.write(values[:12], 0)
        hdu.write(values[12:], 12)
        hdu.write(values[:12], 0)
    with open_fits(whole) as hdus:
        assert hdus[-1].verify_checksum() == hdus[-1].verify_datasum() == 1
        np.testing.assert_array_equal(hdus[-1].data, values)
