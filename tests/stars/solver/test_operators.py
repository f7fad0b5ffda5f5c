"""Each kernel against the dense matrix that it stands for."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import sparse
from solver_samples import SHAPE, dense_stamps, dense_surface, sample_stamps

from skysieve.core.threads import use_threads
from skysieve.stars.solver.inverse import NEIGHBOURS, inverse_factor, ranks
from skysieve.stars.solver.lanes import LANES, alone, blank, fill, interleave, weighted_squares
from skysieve.stars.solver.surface import Surface
from skysieve.stars.solver.system import Stars

RNG = np.random.default_rng(0)
IMAGE, WEIGHTS = fill(RNG.normal(size=(*SHAPE, LANES))), RNG.uniform(0.5, 2, SHAPE)


def assert_close(found, expected, precision=1e-5):
    np.testing.assert_allclose(found, expected, atol=precision * np.abs(expected).max())


@pytest.mark.parametrize("planes", [1, 7, LANES])
def test_interleave_transposes_and_zeroes_bad_voxels(planes):
    values = RNG.normal(size=(planes, *SHAPE)).astype(np.float32)
    marks, out = np.where(values > 1, np.nan, values), blank(*SHAPE) + 9
    interleave(values, marks, 2.0, out)
    assert np.array_equal(out, fill(2 * np.moveaxis(np.nan_to_num(marks), 0, 2)))


def test_draw_and_collect_follow_each_lanes_phase():
    stamps, phase = sample_stamps(terms=3), fill(np.linspace(-1, 1, LANES))
    flux, image = fill(RNG.normal(size=(len(stamps), LANES))), IMAGE.copy()
    stamps.draw(flux, image, phase)
    sums = stamps.collect(IMAGE, phase)
    for lane in (0, 13, LANES - 1):
        matrix = dense_stamps(stamps, phase[lane])
        assert_close((image - IMAGE)[..., lane].ravel(), matrix @ flux[:, lane])
        assert_close(sums[:, lane], matrix.T @ IMAGE[..., lane].ravel())


def test_a_single_image_is_drawn_and_collected():
    stamps, image = sample_stamps(), alone(IMAGE[..., 0])
    matrix, flux = dense_stamps(stamps), RNG.normal(size=len(stamps))
    assert_close(stamps.collect(image)[:, 0], matrix.T @ image.ravel())
    stamps.draw(alone(flux), image)
    assert_close((image - IMAGE[..., :1]).ravel(), matrix @ flux)


def test_only_negligible_terms_are_left_out():
    stamps, ones = sample_stamps(1, terms=3), fill(np.ones((1, LANES)))
    exact, rough = blank(*SHAPE), blank(*SHAPE)
    stamps.draw(ones, exact, ones[0])
    replace(stamps, negligible=1e-5).draw(ones, rough, ones[0])
    assert 1e-6 < np.abs(rough - exact).max() < 8e-5


def test_normal_matrix():
    stamps = sample_stamps()
    matrix = dense_stamps(stamps)
    assert_close(stamps.normal(WEIGHTS).toarray(), matrix.T @ (WEIGHTS.reshape(-1, 1) * matrix))


def test_surface_products():
    stamps, surface = sample_stamps(), Surface(RNG.random((2, *SHAPE), np.float32), 9.0)
    matrix = dense_surface(surface)
    weighted = WEIGHTS.reshape(-1, 1) * matrix
    assert_close(surface.normal(WEIGHTS), matrix.T @ weighted)
    assert_close(surface.coupling(stamps, WEIGHTS).toarray(), dense_stamps(stamps).T @ weighted)


@pytest.mark.parametrize(("lanes", "of_weights"), [(LANES, LANES), (LANES, 1), (1, 1)])
def test_a_surface_is_drawn_and_collected(lanes, of_weights):
    surface = Surface(RNG.random((2, *SHAPE), np.float32), 9.0)
    matrix, drawn = dense_surface(surface), blank(*SHAPE, lanes=lanes) + 1
    coefficients = RNG.standard_normal((len(surface), lanes), np.float32)
    surface.draw(coefficients, drawn, add=False)
    assert_close(drawn.reshape(-1, lanes), matrix @ coefficients)
    residual = IMAGE[..., :lanes].copy()
    moved, weights = residual + 2 * drawn, np.repeat(alone(WEIGHTS), of_weights, axis=2)
    sums = surface.weigh_and_collect(residual, np.full(lanes, 2, np.float32), weights, drawn)
    assert_close(residual, moved)
    assert_close(sums, matrix.T @ (weights * moved).reshape(-1, lanes))
    assert_close(weighted_squares(moved, weights), np.sum(weights * moved**2, axis=(0, 1)))


def test_a_tilted_plane_does_not_bend():
    surface = Surface(np.empty((0, *SHAPE), np.float32), 9.0)
    y, x = np.indices(surface.knots).reshape(2, -1)
    assert_close(1 + surface.bending() @ (3 + x - 2 * y), np.ones(len(x)))
    assert (x * x) @ surface.bending() @ (x * x) > 1


@pytest.mark.parametrize(("stars", "precision"), [(NEIGHBOURS, 0.003), (150, 0.05)])
def test_sparse_factor_gives_the_variances(stars, precision):
    """150 stars are one to a square FWHM."""
    matrix = dense_stamps(sample_stamps(stars))
    normal = matrix.T @ matrix
    factor = inverse_factor(sparse.csr_array(normal), ranks(RNG.random(stars))).toarray()
    ratio = np.sum(factor**2, axis=0) / np.diag(np.linalg.inv(normal))
    assert np.quantile(np.abs(np.sqrt(ratio) - 1), 0.9) < precision


def test_threads_share_the_sparse_algebra_without_changing_a_bit(monkeypatch):
    for name in ("stamps._STARS_A_THREAD", "inverse._STARS_A_THREAD", "lanes._VALUES_A_THREAD"):
        monkeypatch.setattr(f"skysieve.stars.solver.{name}", 1)
    stamps, right, found = sample_stamps(100), RNG.normal(size=(100, 2 * LANES)), []
    for threads in (1, 3):
        with use_threads(threads):
            stars = Stars(stamps, WEIGHTS, np.zeros(100), right[:, 0])
            found.append(np.c_[stars.normal.toarray(), stars.factor.toarray(), stars.invert(right)])
    assert np.array_equal(*found)
