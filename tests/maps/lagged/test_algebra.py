import numpy as np
import pytest

from skysieve.maps.lagged import algebra
from skysieve.maps.lagged.minimise import minimise_alternating, minimise_fast
from skysieve.maps.model.components import component
from skysieve.maps.model.mixing import make_model

DUST = component("dust").fix(temperature=18)
MODEL = make_model(["cmb", "synchrotron", DUST], [100, 70, 44, 30])
TRUTH = np.array([-2.9, 1.8])
FULL = np.ones((3, 3), bool)


def paper_matrix(theta):
    mixing = MODEL.mixing(np.array(theta))
    return mixing / mixing[0]


def test_q_of_equations_22_and_26():
    variance = np.array([1, 1.33, 1.57, 1.55]) ** 2
    even, uneven = (
        algebra.quality_matrix(paper_matrix(theta), paper_matrix(TRUTH), variance)
        for theta in ([-2.8985, 1.7957], [-2.8885, 1.7881])
    )
    printed = [[1, -0.0074, -0.0013], [0, 1.0020, 0], [0, 0.0054, 1.0013]]
    np.testing.assert_allclose(even, printed, atol=3e-4)
    assert np.linalg.norm(even - np.eye(3)) == pytest.approx(0.0096, abs=2e-4)
    assert np.linalg.norm(uneven - np.eye(3)) == pytest.approx(0.0736, abs=2e-4)


def test_e_is_the_mean_relative_error():
    true = np.array([[[2.0, 0], [-1, 4]], [[1, 1], [-2, 4]]])
    estimated = true + np.array([[[0.2, 1], [0.1, 0]], [[-0.3, 1], [0.2, 0]]])
    np.testing.assert_allclose(
        algebra.covariance_errors(estimated, true), [[0.2, np.nan], [0.1, 0]]
    )


def test_correlations_keep_their_sign():
    found = algebra.correlation_coefficients(np.array([[4.0, -3, 1], [-3, 9, 1], [1, 1, -1]]))
    np.testing.assert_allclose(found[:2, :2], [[1, -0.5], [-0.5, 1]])
    assert np.isnan(found[2]).all()


def test_source_covariances_are_the_constrained_least_squares():
    rng, allowed = np.random.default_rng(0), MODEL.correlated
    mixing, data = MODEL.mixing(TRUTH), rng.standard_normal((5, 4, 4))
    found = algebra.source_covariances(mixing, data, allowed)
    dense = np.linalg.lstsq(np.kron(mixing, mixing)[:, allowed.ravel()], data.reshape(5, -1).T)[0]
    np.testing.assert_allclose(found[:, allowed], dense.T, rtol=1e-8)
    assert not found[:, ~allowed].any()
    inverse = np.linalg.pinv(mixing)
    np.testing.assert_allclose(algebra.source_covariances(mixing, data), inverse @ data @ inverse.T)


def exact_covariances(lags, allowed=FULL):
    roots = np.random.default_rng(1).standard_normal((lags, 3, 6)) * [[1], [0.5], [5]]
    sources = roots @ roots.swapaxes(1, 2) * allowed
    return MODEL.mixing(TRUTH) @ sources @ MODEL.mixing(TRUTH).T, sources


@pytest.mark.parametrize("lags", [1, 6])
@pytest.mark.parametrize("unit", [1e-12, 1.0, 1e12])
def test_exact_covariances_give_the_exact_model(lags, unit):
    covariances, sources = exact_covariances(lags)
    found = minimise_fast(MODEL, unit * covariances, FULL)
    assert found.converged
    np.testing.assert_allclose(found.theta, TRUTH, atol=1e-6)
    np.testing.assert_allclose(found.sources / unit, sources, atol=1e-3)


def test_both_minimisers_reach_one_minimum():
    covariances = exact_covariances(6)[0] + np.random.default_rng(2).normal(0, 0.02, (6, 4, 4))
    fast, slow = (each(MODEL, covariances, FULL) for each in (minimise_fast, minimise_alternating))
    assert fast.converged
    assert slow.converged
    np.testing.assert_allclose(slow.theta, fast.theta, atol=0.01 * np.abs(fast.theta - TRUTH).max())
    assert len(fast.history) < 12 < len(slow.history)
    literal = minimise_alternating(MODEL, covariances, FULL, iterations=100, extrapolate=False)
    assert len(literal.history) == 101
    assert np.all(np.diff(literal.history) < 0)
    assert not literal.converged


@pytest.mark.parametrize("minimiser", [minimise_fast, minimise_alternating])
def test_bounds_hold(minimiser):
    model = make_model(["cmb", "synchrotron", DUST.vary("beta", bounds=(1, 1.7))], MODEL.bands)
    found = minimiser(model, exact_covariances(3)[0], FULL)
    assert found.converged
    assert found.theta[1] == 1.7


@pytest.mark.parametrize(
    "components",
    [
        ["cmb", "synchrotron", "free"],
        ["cmb", component("free", "low"), component("free", "high")],
        [component("free", name) for name in ("low", "middle", "high")],
    ],
    ids=["one", "two", "blind"],
)
def test_free_columns_are_recovered(components):
    model = make_model(components, MODEL.bands)
    covariances = exact_covariances(6, np.eye(3))[0]
    found = minimise_fast(model, covariances, model.correlated)
    mixing = model.mixing(found.theta)
    mixing = (mixing / mixing[0])[:, np.argsort(mixing[-1] / mixing[0])]
    np.testing.assert_allclose(mixing, paper_matrix(TRUTH)[:, [2, 0, 1]], rtol=1e-5)
