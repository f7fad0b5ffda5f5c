import shutil
import subprocess

import numpy as np
import pytest
from astropy.io import fits
from optional import healpy as hp

from skysieve.maps.inputs.resample import patch_grid
from skysieve.maps.outputs.write import read_written_map, write_map
from skysieve.maps.pixels.geometry import Flat, Sphere

GRIDS = [
    Sphere(8, "C"),
    Sphere(4, None),
    patch_grid("40 10", "5 deg", 16, Sphere(64)),
    Flat((8, 12), (1e-3, 2e-3), east_left=False),
]


def write_example(path, grid):
    rng = np.random.default_rng(1)
    layers = {
        "SIGNAL": rng.normal(size=(2, grid.size)).astype(np.float32),
        "ERROR": rng.random(grid.size).astype(np.float32),
        "FLAGS": rng.integers(0, 200, grid.size).astype(np.uint8),
    }
    layers["SIGNAL"][:, 3] = np.nan
    units = {"SIGNAL": "uK_CMB", "ERROR": "uK_CMB", "FLAGS": ""}
    write_map(path, grid, layers, units, {"FWHM": (30.0, "[arcmin]"), "NOTE": "poussière\n" * 12})
    return layers, units


@pytest.mark.parametrize("grid", GRIDS)
def test_everything_is_read_back(tmp_path, grid):
    layers, units = write_example(tmp_path / "map.fits", grid)
    found_grid, found, found_units, header = read_written_map(tmp_path / "map.fits")
    assert found_grid == grid
    assert (list(found), found_units, header["FWHM"]) == (list(layers), units, 30.0)
    for name, values in layers.items():
        np.testing.assert_array_equal(found[name], values, strict=True)


@pytest.mark.skipif(not shutil.which("fitsverify"), reason="fitsverify is not installed")
@pytest.mark.parametrize("grid", GRIDS)
def test_files_conform(tmp_path, grid):
    write_example(tmp_path / "map.fits", grid)
    run = subprocess.run(["fitsverify", tmp_path / "map.fits"], capture_output=True, text=True)
    assert "0 warning(s) and 0 error(s)" in run.stdout, run.stdout
    with fits.open(tmp_path / "map.fits") as hdus:
        assert all(hdu.verify_checksum() == 1 for hdu in hdus)


def test_healpy_opens_the_first_columns(tmp_path):
    layers, _ = write_example(tmp_path / "map.fits", GRIDS[0])
    found = hp.read_map(tmp_path / "map.fits", field=(0, 1))
    np.testing.assert_allclose(found, np.nan_to_num(layers["SIGNAL"], nan=hp.UNSEEN), rtol=1e-6)
