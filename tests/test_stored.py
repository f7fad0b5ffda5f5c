"""Results of every released format keep opening. The folders in stored/ are never rewritten."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from astropy.io import fits
from comparing import assert_same

import skysieve
from skysieve.core.version import FORMAT_VERSION

STORED = Path(__file__).with_name("stored")
FORMATS = range(1, FORMAT_VERSION + 1)


@pytest.mark.parametrize("version", FORMATS)
@pytest.mark.parametrize("kind", ["stars", "combined"])
def test_stored_spectra_open_whole(version, kind, tmp_path):
    folder = STORED / str(version) / kind
    result = skysieve.read_result(folder)
    for name, values in (("FLUX", result.flux), ("ERR", result.error), ("DQ", result.dq)):
        np.testing.assert_array_equal(values, fits.getdata(folder / "spectra.fits", name))
    assert_same(skysieve.read_result(result.write(tmp_path / "again")), result)


@pytest.mark.parametrize("version", FORMATS)
def test_stored_maps_open_whole_and_their_filters_still_run(version, tmp_path):
    folder = STORED / str(version)
    result = skysieve.read_result(folder / "maps")
    assert_same(skysieve.read_result(result.write(tmp_path / "again", report=False)), result)
    applied = skysieve.apply_filters(result, folder / "sky/run.toml")
    for name in result.components:
        np.testing.assert_allclose(applied.maps[name], result.maps[name], rtol=1e-4, atol=0.01)


@pytest.mark.parametrize("version", FORMATS)
def test_a_stored_sphere_keeps_its_polarisation_measured_filter_and_index_maps(version, tmp_path):
    folder = STORED / str(version)
    result, applied = (skysieve.read_result(folder / kind) for kind in ("sphere", "applied"))
    assert_same(skysieve.read_result(result.write(tmp_path / "again", report=False)), result)
    assert [own.layout.stokes for own in result.filters if own.measured] == ["I", "QU"]
    assert set(result.variations) == {"I", "QU"}
    assert set(result.index_maps["dust.beta_polarised"]) == {"value", "error", "flag"}
    assert {"cmb", "cmb_bb", "cmb_te"} <= set(result.power.covariances)
    again = skysieve.apply_filters(result, folder / "sphere-sky/run.toml")
    for name in result.components:
        np.testing.assert_allclose(again.maps[name], applied.maps[name], rtol=1e-4, atol=0.01)


def test_a_later_format_is_refused(tmp_path):
    path = shutil.copytree(STORED / "1/stars", tmp_path / "later") / "summary.json"
    summary = json.loads(path.read_text()) | {"format_version": FORMAT_VERSION + 1}
    path.write_text(json.dumps(summary))
    with pytest.raises(skysieve.InputError, match="Upgrade skysieve"):
        skysieve.read_result(path.parent)
