import gzip

import numpy as np
import pytest
from map_files import run_file

from skysieve.core.errors import InputError
from skysieve.maps.inputs.load import load_inputs


def test_parameters_are_fixed_bounded_or_given_priors(tmp_path):
    tables = """
    [dust]
    reference = "353 GHz"
    temperature = {prior = ["20 K", "2 K"], bounds = ["10 K", "30 K"], patch_nside = 0}
    beta = 1.5
    [synchrotron]
    curvature = "free"
    beta = {start = -2.8, patch_nside = 2}
    """
    _, model, _ = load_inputs(run_file(tmp_path, "patch_nside = 4", tables))
    beta, curvature, temperature = model.free
    assert (beta.start, beta.patch_nside) == (-2.8, 2)
    assert (curvature.status, curvature.patch_nside) == ("free", 4)
    assert (temperature.prior, temperature.bounds) == ((20, 2), (10, 30))
    assert temperature.patch_nside is None
    assert model.mixing(model.start)[3, 2] == pytest.approx(1)


def test_components_of_ones_own(tmp_path):
    (tmp_path / "haze.txt").write_text("10 100\n1000 0.01\n")
    tables = '[haze]\nspectrum = "haze.txt"\n[cib]\nlaw = "dust"\nindependent = true'
    _, model, _ = load_inputs(run_file(tmp_path, 'components = ["cmb", "haze", "cib"]', tables))
    np.testing.assert_allclose(model.mixing(model.start)[:, 1], (model.frequencies / 100) ** -2)
    assert [p.name for p in model.free] == ["cib.beta", "cib.temperature"]
    assert not model.correlated[1, 2]


def test_options_win_over_the_file(tmp_path):
    path = run_file(tmp_path, 'lmax = 10\nbins = [2, 5, 9]\nmethod = "Lagged"')
    *_, settings = load_inputs(path, lmax=12, method=None)
    assert (settings.lmax, settings.bins, settings.method) == (12, (2, 5, 9), "lagged")


@pytest.mark.parametrize(
    "save",
    [
        lambda text: b"\xef\xbb\xbf" + text.replace("\n", "\r\n\r\n").encode(),
        lambda text: gzip.compress(text.encode()),
        lambda text: text.upper().replace(".FITS", ".fits").encode(),
        lambda text: (
            text.replace("19.5", "19,5")
            .replace('map = "', "map = '.\\")
            .replace('.fits"', ".fits'")
            .encode()
        ),
    ],
)
def test_the_file_as_people_save_it(tmp_path, save):
    path = run_file(tmp_path, tables='[dust]\ntemperature = "19.5 K"')
    clean, clean_model, _ = load_inputs(path)
    path.write_bytes(save(path.read_text()))
    found, model, _ = load_inputs(path)
    assert model.parameters == clean_model.parameters
    np.testing.assert_array_equal(found.channels[2].values, clean.channels[2].values)


@pytest.mark.parametrize(
    ("parts", "message"),
    [
        ({"top": 'outptu_beam = "1 deg"'}, "Did you mean 'output_beam'"),
        ({"channel": 'noise_rsm = "1 uK"'}, "in channel 4.*Did you mean 'noise_rms'"),
        ({"channel": 'mask = "a.fits"'}, "Move it to the top"),
        ({"tables": "[dust]\ntemperatur = 3"}, "Did you mean 'temperature'"),
        ({"tables": "[dust]\ntemperature = 19"}, "no unit"),
        ({"tables": "[dust]\nbeta = {prio = [1, 1]}"}, "Did you mean 'prior'"),
        ({"tables": "[dsut]\nbeta = 1"}, "Did you mean 'dust'"),
        ({"tables": "[co]"}, "Add it to components"),
        ({"top": 'components = ["cmb", "dsut"]'}, "Did you mean 'dust'"),
        ({"top": 'components = ["cmb", "dust", "sz", "co", "synchrotron"]'}, "5 components need"),
        ({"top": 'stokes = "V"'}, "I, QU, IQU"),
        ({"top": "My first run"}, "line 2.*My first run"),
        ({"top": "mask = “a.fits”"}, "straight quotes"),
        ({"top": "lmax = 4\nLMAX = 5"}, "twice"),
    ],
)
def test_mistakes_are_named(tmp_path, parts, message):
    with pytest.raises(InputError, match=f"run.toml: .*{message}"):
        load_inputs(run_file(tmp_path, **parts))
