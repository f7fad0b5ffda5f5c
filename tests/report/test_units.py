import pytest

from skysieve.report.units import unit_html, unit_text

MUSE = "10⁻²⁰ erg s⁻¹ cm⁻² Å⁻¹"


@pytest.mark.parametrize(
    ("written", "printed"),
    [
        ("10**(-20)*erg/s/cm**2/Angstrom", MUSE),
        ("10**(-20)erg.s**(-1).cm**(-2).Angstrom**(-1)", MUSE),
        ("W m-2 um-1", "W m⁻² \N{MICRO SIGN}m⁻¹"),
        ("Jy", "Jy"),
        ("", ""),
        ("my <b>own</b>", "my <b>own</b>"),
    ],
)
def test_units_are_typeset(written, printed):
    assert unit_text(written) == printed


def test_a_temperature_says_of_what_kind_it_is():
    assert unit_html("uK_RJ") == "\N{MICRO SIGN}K<sub>RJ</sub>"
