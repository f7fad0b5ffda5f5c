import pytest
from astropy import units as u

from skysieve.core.errors import InputError
from skysieve.maps.inputs.units import Unit, is_quantity, parse_unit, pixel_noise, quantity
from skysieve.maps.model.emission import Bandpass


@pytest.mark.parametrize(
    ("texts", "power", "expected"),
    [
        (["K_CMB", "Kcmb", "K_{CMB}", "KCMB "], 1, Unit("cmb", 1e6)),
        (["Kcmb^2", "(K_CMB)^2", "K_CMB**2", "K2_CMB"], 2, Unit("cmb", 1e6)),
        (["mK,thermodynamic", "mK, thermodynamic"], 1, Unit("cmb", 1e3)),
        (["uK_RJ", "µK_RJ", "muK_antenna", "microK RJ"], 1, Unit("rj", 1)),
        (["MJy/sr", "MJY/SR", "MJy / sr", "MJy sr-1"], 1, Unit("flux", 1)),
        (["(Mjy/sr)^2", "MJy2 / sr2", "MJy^2 sr^-2"], 2, Unit("flux", 1)),
        (["mJy/sr"], 1, Unit("flux", 1e-9)),
        (["uK^-2", "1/uK^2", "uK-2", "1 / uK2"], -2, Unit("bare", 1)),
        (["", "counts", "Jy/beam", "K_CMB^2", "unknown"], 1, None),
    ],
)
def test_spellings(texts, power, expected):
    assert [parse_unit(text, power) for text in texts] == [expected] * len(texts)


@pytest.mark.parametrize("value", ["28.4 GHz", "28,4 ghz", " 28400MHz ", 2.84e10 * u.Hz])
def test_quantities(value):
    assert quantity(value, "GHz", "run.toml", "frequency") == pytest.approx(28.4)


@pytest.mark.parametrize(
    ("value", "cause"),
    [(30, "no unit"), ("30 K", "wrong unit"), ("1,420 MHz", "thousands"), ("GHz", "number")],
)
def test_unclear_quantities_are_refused(value, cause):
    with pytest.raises(InputError, match=cause):
        quantity(value, "GHz", "run.toml", "frequency")


@pytest.mark.parametrize(
    "value", ["5 uK_RJ", "10 uK arcmin", "10 uK_RJ.arcmin", "0.01 mK-arcmin", 10 * u.uK * u.arcmin]
)
def test_depths(value):
    assert pixel_noise(value, Unit("rj", 1), Bandpass(100), 2.0, "x", "noise") == pytest.approx(5)


def test_a_file_that_starts_with_digits_is_not_a_width():
    assert [is_quantity(text) for text in ("30.5 arcmin", "30.txt", "030/beam")] == [1, 0, 0]
