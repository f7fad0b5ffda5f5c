import numpy as np
import pytest
from scipy.optimize import nnls
from solver_samples import SHAPE, dense_stamps, sample_stamps

from skysieve.core.errors import FitError
from skysieve.stars.solver.lanes import LANES, alone, blank, fill, in_all_lanes
from skysieve.stars.solver.nonnegative import solve_bounded
from skysieve.stars.solver.problem import Problem
from skysieve.stars.solver.surface import Surface
from skysieve.stars.solver.system import Background, Stars

Y, X = np.indices(SHAPE).reshape(2, -1)
PLANE = np.c_[np.ones(len(X)), X, Y]
PHASE = fill(np.linspace(-1, 1, LANES))


def sample_problem(flux, extra=0.0):
    """Every lane has its own PSF, sky noise and dead voxels. Data and weights are [pixel, lane]."""
    rng, stamps = np.random.default_rng(2), sample_stamps(len(flux), terms=3)
    light = np.transpose([dense_stamps(stamps, phase) @ flux for phase in PHASE])
    variance = rng.uniform(1, 4, LANES) + 0.1 * light
    data = light + (5 + 0.1 * X)[:, None] + extra + rng.normal(0, np.sqrt(variance))
    weights = (rng.random(data.shape) > 0.01) / variance
    stars = Stars(stamps, weights.mean(axis=1).reshape(SHAPE), np.zeros(len(flux)), flux)
    background = Background(stars, Surface(np.empty((0, *SHAPE), np.float32), 6.0))
    problem = Problem(stars, background, fill(data.reshape(*SHAPE, -1)), blank(*SHAPE), PHASE)
    problem.weigh(fill(weights.reshape(*SHAPE, -1)))
    problem.solve(1e-3)
    return problem, data, weights


def whitened(problem, data, weights, lane):
    root = np.sqrt(weights[:, lane])
    design = np.c_[dense_stamps(problem.stars.stamps, PHASE[lane]), PLANE]
    return design * root[:, None], data[:, lane] * root


@pytest.mark.parametrize("lane", [0, 17, LANES - 1])
def test_fluxes_and_errors_match_a_dense_solve(lane):
    problem, data, weights = sample_problem(np.geomspace(30, 3e4, 60))
    design, target = whitened(problem, data, weights, lane)
    exact = np.linalg.lstsq(design, target)[0]
    error = np.sqrt(np.diag(np.linalg.inv(design.T @ design)))[:-3]
    assert problem.converged.all()
    assert np.abs((problem.flux[:, lane] - exact[:-3]) / error).max() < 0.05
    assert np.quantile(np.abs(np.sqrt(problem.variance()[:, lane]) / error - 1), 0.9) < 0.06
    residual = problem.residual[..., lane].ravel() * np.sqrt(weights[:, lane])
    np.testing.assert_allclose(residual, target - design @ exact, atol=0.05)


def test_nonnegative_fluxes_match_scipy_and_not_clipping():
    problem, data, weights = sample_problem(np.geomspace(0.5, 300, 80))
    clipped, error = np.maximum(problem.flux, 0), np.sqrt(problem.variance())
    pinned = solve_bounded(problem, np.zeros_like(clipped), 1e-3)
    assert problem.converged.all()
    assert problem.flux.min() == 0
    assert np.array_equal(pinned, problem.flux == 0)
    for lane in range(0, LANES, 5):
        design, target = whitened(problem, data, weights, lane)
        sky = np.linalg.qr(design[:, -3:])[0]
        exact = nnls(design[:, :-3] - sky @ (sky.T @ design[:, :-3]), target)[0]
        assert np.abs((problem.flux[:, lane] - exact) / error[:, lane]).max() < 0.03
        assert np.abs((clipped[:, lane] - exact) / error[:, lane]).max() > 0.5


def test_only_planes_with_a_nebula_get_a_background_that_bends():
    nebula = np.outer(30 * np.exp(-((X - 20) ** 2 + (Y - 12) ** 2) / 90), np.arange(LANES) == 9)
    flux = np.geomspace(30, 3e3, 30)
    problem, _, _ = sample_problem(flux, nebula)

    def worst_pull():
        return np.abs((problem.flux[:, 9] - flux) / np.sqrt(problem.variance()[:, 9])).max()

    assert worst_pull() > 8
    problem.choose_stiffness(pooled=True)
    problem.solve()
    assert np.flatnonzero(problem.is_bent()).tolist() == [9]
    assert worst_pull() < 3.5


def test_a_system_that_breaks_down_is_a_fit_error():
    stamps = sample_stamps(3)
    stars = Stars(stamps, np.ones(SHAPE), np.zeros(3), np.ones(3))
    with pytest.raises(FitError, match="cannot be told"):
        Background(stars, Surface(np.full((1, *SHAPE), np.nan, np.float32), 9.0))


def test_borrowed_modes_and_a_single_lane_give_the_same_solution():
    flux = np.geomspace(30, 3e4, 60)
    problem, data, weights = sample_problem(flux)
    stars, surface = problem.stars, problem.background.surface

    def modes_for(weights):
        return Background(Stars(stars.stamps, weights, 0 * flux, flux), surface).modes

    unlike = modes_for(stars.weights * np.where(X < 15, 0.1, 1).reshape(SHAPE))
    assert Background(stars, surface, unlike).modes.bending is not unlike.bending
    other = modes_for(3 * stars.weights * (1 + 0.1 * np.sin(X).reshape(SHAPE)))
    background = Background(stars, surface, other)
    assert background.modes.bending is other.bending
    data, weights = (alone(each[:, 0].reshape(SHAPE)) for each in (data, weights))
    single = Problem(stars, background, data.copy(), 0 * data)
    wide = Problem(stars, problem.background, fill(data), blank(*SHAPE))
    single.weigh(weights)
    wide.weigh(in_all_lanes(weights[..., 0]))
    for each in (single, wide):
        each.solve(1e-3)
    error = np.sqrt(wide.variance()[:, 0])
    assert np.abs((single.flux - wide.flux)[:, 0] / error).max() < 0.05
    np.testing.assert_allclose(np.sqrt(single.variance()[:, 0]), error, rtol=0.05)


def test_random_backgrounds_give_nearly_the_exact_errors(monkeypatch):
    problem, data, _ = sample_problem(np.geomspace(30, 3e4, 60))
    image = alone(data[:, 0].reshape(SHAPE))
    single = Problem(problem.stars, problem.background, image, 0 * image)
    single.weigh(alone(problem.stars.weights))
    single.stiffness[:] = 0.01
    exact = single.variance()[:, 0]
    monkeypatch.setattr("skysieve.stars.solver.problem._MOST_EXACT", 0)
    share = (single.variance()[:, 0] - problem.stars.variance) / (exact - problem.stars.variance)
    assert share.mean() == pytest.approx(1, abs=0.1)
    assert 0.05 < share.std() < 0.25
