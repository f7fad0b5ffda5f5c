import numpy as np
import pytest

from skysieve.core.errors import InputError
from skysieve.maps.identifiability import Count, check_identifiable, count_unknowns
from skysieve.maps.model.components import component
from skysieve.maps.model.mixing import make_model

GHZ = [30, 44, 70, 100]
PLANCK = [28.4, 44.1, 70.4, 100, 143, 217, 353, 545, 857]
FULL = np.ones((3, 3), bool)


def blind(count, **changes):
    return [component("free", f"s{index}", **changes) for index in range(count)]


@pytest.mark.parametrize("shifts", [0, 1, 24])
def test_the_counts_of_section_4(shifts):
    one_pair = np.eye(4, dtype=bool)
    one_pair[2, 3] = one_pair[3, 2] = True
    assert count_unknowns(4, 4, one_pair, shifts) == Count(10 + 16 * shifts, 9 + 6 * shifts)
    worst = count_unknowns(3, 9, FULL, shifts)
    assert worst.unknowns - worst.equations == 9
    assert count_unknowns(4, 2, FULL, shifts, symmetric=True).equations == 10 * (shifts + 1)


def test_the_papers_model_needs_only_zero_lag():
    model = make_model(["cmb", "synchrotron", component("dust").fix(temperature=18)], GHZ)
    assert check_identifiable(model, 0, correlated=FULL) == ()


def test_a_temperature_gives_way_before_an_index():
    components = ["cmb", "synchrotron", "dust"]
    assert check_identifiable(make_model(components, GHZ), correlated=FULL) == ("dust.temperature",)
    assert check_identifiable(make_model(components, PLANCK), correlated=FULL) == ()


def test_the_rank_refuses_what_the_count_allows():
    dust = component("dust").vary("beta").vary("temperature")
    model = make_model(["cmb", component("synchrotron").vary("beta"), dust], GHZ)
    count = count_unknowns(4, 3, FULL, 24)
    assert count.equations > count.unknowns
    with pytest.raises(InputError, match=r"394 equations for 225 unknowns.*dust.temperature"):
        check_identifiable(model, 24, symmetric=False, correlated=FULL)


def test_blind_separation_needs_lags_and_uncorrelated_sources():
    assert check_identifiable(make_model(blind(3), GHZ[:3])) == ()
    with pytest.raises(InputError, match="Use lags other than zero"):
        check_identifiable(make_model(blind(3), GHZ), 0)
    with pytest.raises(InputError, match="to be uncorrelated"):
        check_identifiable(make_model(blind(2, independent=False), GHZ))


def test_equal_spectra_are_refused():
    model = make_model(["cmb", "dust", component("dust", "twin")], PLANCK)
    with pytest.raises(InputError, match="cannot tell 'twin'"):
        check_identifiable(model)
