import pickle

import numpy as np
import pytest

from skysieve.core.errors import InputError
from skysieve.maps.model import emission
from skysieve.maps.model.components import BUILT_IN, component
from skysieve.maps.model.emission import Bandpass
from skysieve.maps.model.mixing import make_model

PLANCK = [28.4, 44.1, 70.4, 100, 143, 217, 353, 545, 857]
# Bedini et al., eqs. 19, 21 and 26: (n_s, m), then the synchrotron and dust columns below 100 GHz.
PAPER = [
    ((2.9, 1.8), [2.8133, 10.8140, 32.8359], [0.5485, 0.2464, 0.1260]),
    ((2.8985, 1.7957), [2.8118, 10.8009, 32.7775], [0.5494, 0.2473, 0.1267]),
    ((2.8885, 1.7881), [2.8018, 10.7128, 32.3861], [0.5509, 0.2488, 0.1279]),
]


@pytest.mark.parametrize(("indices", "synchrotron", "dust"), PAPER)
def test_the_papers_mixing_matrices(indices, synchrotron, dust):
    cold = component("dust").fix(temperature=18)
    model = make_model(["cmb", "synchrotron", cold], [100, 70, 44, 30])
    matrix = model.mixing([-indices[0], indices[1]])
    # Eq. 7 rounds kT/h to 56.8 GHz.
    rounded = emission.cmb(model.frequencies * emission.CMB_KELVIN / emission.H_OVER_K / 56.8)
    np.testing.assert_allclose(rounded / rounded[0], [1, 1.1353, 1.2241, 1.2570], atol=6e-5)
    np.testing.assert_allclose(matrix[:, 0], rounded, rtol=1e-4)
    np.testing.assert_allclose(matrix[:, 1], [1, *synchrotron], rtol=1e-4)
    np.testing.assert_allclose(matrix[:, 2], [1, *dust], atol=1e-4)


def top_hat(ghz):
    return Bandpass.from_bandpass(ghz * np.linspace(0.83, 1.17, 50), np.ones(50))


@pytest.mark.parametrize("band", [Bandpass, top_hat])
def test_batches_and_derivatives_of_every_law(band):
    model = pickle.loads(pickle.dumps(make_model(list(BUILT_IN), [band(ghz) for ghz in PLANCK])))
    theta = model.start * np.random.default_rng(0).uniform(0.9, 1.1, (2, 3, len(model.free)))
    np.testing.assert_allclose(model.mixing(theta)[1, 2], model.mixing(theta[1, 2]))
    step = 1e-6 * np.random.default_rng(1).normal(size=len(model.free))
    change = (model.mixing(theta + step) - model.mixing(theta - step)) / 2
    found = np.einsum("p,...pdc->...dc", step, model.derivatives(theta))
    np.testing.assert_allclose(found, change, rtol=1e-5, atol=1e-15)


def test_a_law_is_one_function():
    def haze(ghz, beta=-2.5):
        return 7 * ghz**beta

    model = make_model(["cmb", component(haze, reference=30)], [30, 60])
    assert [(p.name, p.start) for p in model.free] == [("haze.beta", -2.5)]
    np.testing.assert_allclose(model.mixing([-2.0])[:, 1], [1, 0.25])


def test_a_free_column_is_independent_and_anchored():
    model = make_model(["synchrotron", "dust", "free"], [30, 90, 200, 300])
    assert model.correlated.tolist() == [[1, 1, 0], [1, 1, 0], [0, 0, 1]]
    np.testing.assert_allclose(model.mixing([-3, 1.5, 20, 5, 6, 7])[:, 2], [5, 1, 6, 7])
    apart = make_model(["synchrotron", "dust"], [30, 90], uncorrelated=[("dust", "synchrotron")])
    assert not apart.correlated[0, 1]


def test_fixing_takes_a_parameter_out_of_theta():
    model = make_model(["cmb", "dust"], PLANCK)
    fixed = model.fix({"dust.beta": 1.7})
    np.testing.assert_array_equal(fixed.mixing([21.0]), model.mixing([1.7, 21.0]))


def test_the_start_moves_inside_new_bounds():
    assert 2 < component("dust").vary("beta", bounds=(2, 2.2)).parameters[0].start < 2.2


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: make_model(["cmb", "synchroton"], PLANCK), "Did you mean 'synchrotron'"),
        (lambda: make_model(["cmb", "dust", "sz"], [90, 150]), "3 components need as many"),
        (lambda: make_model(["cmb", "cmb"], PLANCK), "twice"),
        (lambda: make_model(["cmb", "co"], [30, 44]), "emits nothing"),
        (lambda: make_model([component(lambda ghz: ghz * np.nan, "x")], PLANCK), "evaluated"),
        (lambda: component(lambda ghz, beta: ghz, "x"), "no default"),
        (lambda: component("dust", "../dust"), "cannot name"),
        (lambda: component("dust", "cmb_wiener"), "cannot name"),
        (lambda: component("dust").fix(temperatur=3), "Did you mean 'temperature'"),
        (lambda: component("dust").fix(temperature=0), "outside"),
        (lambda: component("dust").vary("beta", bounds=(2, 1)), "empty"),
        (lambda: component("dust").vary("beta", prior=(2, 0)), "width"),
    ],
)
def test_bad_models_are_refused(build, message):
    with pytest.raises(InputError, match=message):
        build()
