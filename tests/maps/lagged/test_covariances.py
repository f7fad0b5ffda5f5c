import numpy as np
import pytest

from skysieve.core.errors import InputError
from skysieve.maps.lagged.covariances import lagged_covariances
from skysieve.maps.pixels.geometry import Flat, Sphere
from skysieve.maps.power.bands import cross_spectra
from skysieve.maps.simulate.fields import white_modes

PATCH, SPHERE = Flat((20, 17), (0.01, 0.01)), Sphere(16)
SHIFTS = np.array([[0, 0], [0, 3], [2, -4], [-5, 1]])


def test_a_patch_matches_a_sum_over_pairs():
    rng = np.random.default_rng(0)
    maps, mask = rng.normal(5, 1, (3, 20, 17)), rng.random((20, 17)) > 0.2
    maps[1, 4, 4], maps[:, ~mask] = np.nan, 1e30
    found = lagged_covariances(PATCH, maps.reshape(3, -1), SHIFTS, mask.ravel())
    mask[4, 4] = False
    centred, used = (
        maps - maps[:, mask].mean(axis=1)[:, None, None],
        set(map(tuple, np.argwhere(mask))),
    )
    for (dy, dx), covariance in zip(SHIFTS, found.covariances, strict=True):
        pairs = [(y, x) for y, x in used if (y + dy, x + dx) in used]
        products = [np.outer(centred[:, y, x], centred[:, y + dy, x + dx]) for y, x in pairs]
        np.testing.assert_allclose(covariance, np.mean(products, axis=0), atol=1e-6)


@pytest.mark.parametrize(("unit", "masked"), [(1e-25, 0), (1.0, 7000), (1e15, 0)])
def test_single_precision_keeps_what_lies_under_a_bright_foreground(unit, masked):
    rng, grid = np.random.default_rng(4), Flat((96, 80), (0.01, 0.01))
    law, blind = np.array([1.0, 2.0, 3.0]), np.array([1.0, 1.0, -1.0])
    maps = 1e4 * np.outer(law, rng.standard_normal(grid.size)) + rng.standard_normal((3, grid.size))
    maps = (unit * maps).astype(np.float32)
    maps[:, :masked] = np.nan
    found = lagged_covariances(grid, maps, SHIFTS).covariances / unit**2
    faint = lagged_covariances(grid, blind[None] @ maps / unit, SHIFTS).covariances[:, 0, 0]
    assert found[0, 0, 0] > 1e7 * faint[0]
    np.testing.assert_allclose(blind @ found @ blind, faint, atol=1e-3 * faint[0])


def test_a_patch_has_the_spectra_of_its_maps():
    rng = np.random.default_rng(5)
    maps = rng.standard_normal((3, 3)) @ rng.standard_normal((3, PATCH.size))
    plain = cross_spectra(PATCH.modes(), PATCH.analyse(maps - maps.mean(axis=1, keepdims=True)))
    found = lagged_covariances(PATCH, maps, SHIFTS).spectra()
    np.testing.assert_allclose(found, plain, atol=1e-6 * plain.max())


def test_the_sphere_matches_a_sum_over_pairs():
    modes, places = SPHERE.modes(), SPHERE.positions(np.arange(SPHERE.size))
    maps = SPHERE.synthesise(white_modes(SPHERE, np.random.default_rng(1), 2) * (modes.ell < 6))
    mask = places[:, 2] > -0.4
    found = lagged_covariances(SPHERE, maps, [20, 45], mask)
    centred = found.maps[0][:, mask]
    separation = np.degrees(np.arccos(np.clip(places[mask] @ places[mask].T, -1, 1)))
    for angle, covariance in zip([0, 20, 45], found.covariances, strict=True):
        ring = np.abs(separation - angle) < 1
        dense = centred @ ring @ centred.T / ring.sum()
        np.testing.assert_allclose(covariance, dense, atol=0.02 * centred.var())


@pytest.mark.parametrize("stokes", [1, 2])
@pytest.mark.parametrize(("grid", "lags"), [(PATCH, SHIFTS), (SPHERE, [5, 10, 20])])
def test_influence_is_the_gradient_of_the_covariances(grid, lags, stokes):
    rng = np.random.default_rng(2)
    maps, mask = rng.standard_normal((stokes, 3, grid.size)), np.arange(grid.size) > 40
    found, kernel = lagged_covariances(grid, maps, lags, mask), rng.standard_normal((2, 4, 3, 3))
    step = (maps + rng.standard_normal(maps.shape)) * mask
    if grid is SPHERE:
        step = lagged_covariances(grid, step, lags, mask).maps
    else:
        step -= step[..., mask].mean(axis=-1, keepdims=True) * mask
    above, below = (lagged_covariances(grid, maps + s * step, lags, mask) for s in (1, -1))
    change = np.tensordot(kernel, above.covariances - below.covariances, 3) / 2
    influence = np.array(list(found.influence(kernel)))
    np.testing.assert_allclose(np.einsum("dpsx,sdx->p", influence, step), change, rtol=5e-3)


def test_lags_are_put_in_a_standard_form():
    grid = Flat((256, 256), (0.001, 0.001))
    maps = np.random.default_rng(3).standard_normal((1, grid.size))
    paper = [[y, x] for y in range(0, 21, 5) for x in range(0, 21, 5)]
    assert lagged_covariances(grid, maps).lags.tolist() == paper
    assert lagged_covariances(grid, maps, [0]).lags.tolist() == [[0, 0]]
    assert lagged_covariances(grid, maps, [[1, 2], [-1, -2]]).lags.tolist() == [[0, 0], [1, 2]]


@pytest.mark.parametrize(
    ("grid", "lags", "mask", "message"),
    [
        (PATCH, [2.5], None, "whole numbers"),
        (PATCH, [30], None, "smaller than the image"),
        (PATCH, [10], np.arange(PATCH.size) < 50, "that far apart"),
        (PATCH, np.arange(1000), None, "the limit is 2,500"),
        (PATCH, None, np.zeros(PATCH.size), "no pixel"),
        (SPHERE, [200], None, "0 to 180"),
        (SPHERE, [(1, 2)], None, "not pairs"),
    ],
)
def test_bad_lags_are_refused(grid, lags, mask, message):
    with pytest.raises(InputError, match=message):
        lagged_covariances(grid, np.ones((2, grid.size)), lags, mask)
