import numpy as np
import pytest
from optional import healpy

from skysieve.core.threads import use_threads
from skysieve.maps.pixels import healpix
from skysieve.maps.pixels.geometry import Flat, Sphere
from skysieve.maps.pixels.linear import invert, mix_modes, mix_pixels, unmix
from skysieve.maps.pixels.masks import Filler, apodise, grow, pixel_side
from skysieve.maps.pixels.offsets import LowOrders

GRIDS = [Sphere(16), Flat((24, 31), (1e-3, 1.3e-3))]


def random_coefficients(grid, shape, lmax=None, spin=0):
    maps = np.random.default_rng(0).standard_normal((*shape, grid.size))
    return grid.analyse(maps, lmax, spin)


@pytest.mark.parametrize("spin", [0, 2])
def test_synthesis_agrees_with_healpy(spin):
    grid = Sphere(16)
    ours = random_coefficients(grid, (2,), spin=spin)
    theirs = np.empty_like(ours)
    theirs[:, grid.modes().order] = ours
    if spin:
        expected = healpy.alm2map([0 * theirs[0], *theirs], 16)[1:]
    else:
        expected = [healpy.alm2map(each, 16) for each in theirs]
    np.testing.assert_allclose(grid.synthesise(ours, spin=spin), expected, atol=1e-10)


@pytest.mark.parametrize("spin", [0, 2])
@pytest.mark.parametrize("grid", GRIDS)
def test_the_adjoint_is_the_transpose_of_synthesis(grid, spin):
    coefficients = random_coefficients(grid, (2,), spin=spin)
    maps = np.random.default_rng(1).standard_normal((2, grid.size))
    back = grid.analyse(maps, spin=spin, adjoint=True)
    in_modes = np.sum((coefficients * back.conj()).real * grid.modes().count)
    in_pixels = np.sum(grid.synthesise(coefficients, spin=spin) * maps) * grid.pixel_area
    assert in_modes == pytest.approx(in_pixels, rel=1e-9)


@pytest.mark.parametrize("grid", GRIDS)
def test_white_noise_has_the_power_of_a_pixel(grid):
    modes = grid.modes()
    power = modes.power(random_coefficients(grid, (40,))).mean(0)
    assert np.average(power, weights=modes.per_ell) == pytest.approx(grid.pixel_area, rel=0.03)


def test_an_offset_and_a_dipole_stay_out_of_the_other_multipoles():
    grid = Sphere(32)
    values = 3 + 2 * grid.positions(np.arange(grid.size))[:, 2]
    coefficients = grid.analyse(values)
    assert coefficients[0].real == pytest.approx(3 * np.sqrt(4 * np.pi))
    assert np.abs(coefficients[3:]).max() < 1e-7


def test_the_pixel_window_is_that_of_averaged_pixels():
    fine, coarse = Sphere(128), Sphere(16)
    modes, coefficients = coarse.modes(), random_coefficients(coarse, (6,))
    averaged = healpy.ud_grade(fine.synthesise(coefficients), 16)
    kept = modes.power(coarse.analyse(averaged), coefficients).sum(0)
    kept /= modes.power(coefficients).sum(0)
    np.testing.assert_allclose(kept[2:], healpix.pixel_window(np.arange(2, 33) / 16), atol=0.006)


@pytest.mark.parametrize("grid", [Sphere(64), GRIDS[1]])
def test_mixing_modes_agrees_with_a_plain_sum(grid):
    modes, coefficients = grid.modes(), random_coefficients(grid, (3, 2))
    weights = np.random.default_rng(2).standard_normal((2, modes.lmax + 1, 4, 3))
    expected = np.einsum("fmoi,ifm->ofm", weights[:, modes.ell], coefficients)
    np.testing.assert_allclose(mix_modes(weights, coefficients, modes), expected, atol=1e-12)


def test_mixing_pixels_in_threads_agrees_with_a_plain_sum():
    rng = np.random.default_rng(3)
    maps, weights = rng.standard_normal((3, 2, 300_001)), rng.standard_normal((2, 3))
    with use_threads(2):
        found = mix_pixels(weights, list(maps))
    np.testing.assert_allclose(found, np.tensordot(weights, maps, 1), atol=1e-12)


def test_inverses_agree_with_numpy():
    rng = np.random.default_rng(4)
    mixing, noise = rng.standard_normal((20, 5, 3)), rng.uniform(0.5, 2, 5)
    normal = mixing.swapaxes(1, 2) / noise @ mixing
    found = invert(np.moveaxis(normal, 0, -1).copy())
    np.testing.assert_allclose(np.moveaxis(found, -1, 0), np.linalg.inv(normal))
    expected = np.linalg.solve(normal, mixing.swapaxes(1, 2) / noise)
    np.testing.assert_allclose(unmix(mixing, noise), expected, atol=1e-10)


@pytest.mark.parametrize("grid", GRIDS)
def test_margins_follow_the_true_distance(grid):
    positions, width = grid.positions(np.arange(grid.size)), 3.3 * pixel_side(grid)
    hole = grid.separation(positions, positions[400]) < 2 * pixel_side(grid)
    distance = grid.separation(positions[:, None], positions[hole]).min(1)
    np.testing.assert_array_equal(grow(grid, hole, width), distance < width)
    x = np.minimum(distance / width, 1)
    expected = x - np.sin(2 * np.pi * x) / (2 * np.pi)
    np.testing.assert_allclose(apodise(grid, ~hole, width), expected, atol=0.02)


def test_a_filled_hole_continues_a_smooth_map_whatever_it_held():
    grid = Sphere(32)
    positions = grid.positions(np.arange(grid.size))
    truth, hole = 5 + positions[:, 0], grid.separation(positions, positions[5000]) < 0.1
    values = np.where(hole, 1e30, truth)
    Filler(grid, hole, 16).fill(values)
    np.testing.assert_allclose(values, truth, atol=0.02)


@pytest.mark.parametrize("grid", GRIDS)
def test_low_orders_are_the_weighted_least_squares_fit(grid):
    rng = np.random.default_rng(5)
    weights, values = rng.uniform(size=grid.size) ** 3, rng.standard_normal(grid.size)
    basis = np.column_stack([np.ones(grid.size), grid.positions(np.arange(grid.size))])
    areas = 1
    if isinstance(grid, Sphere):
        areas = np.repeat(healpix.ring_weights(16), healpix.rings(16)["nphi"].astype(int))
    weighted = basis.T * weights * areas
    fitted = basis @ np.linalg.solve(weighted @ basis, weighted @ values)
    low_orders = LowOrders(grid, weights, gradient=True)
    np.testing.assert_allclose(low_orders.map(low_orders.fit(values)), fitted, atol=1e-5)


def test_averaging_agrees_with_healpy():
    values = np.random.default_rng(6).standard_normal((2, Sphere(128).size))
    found = Sphere(128).average(values, Sphere(128).coarser(40))
    np.testing.assert_allclose(found, healpy.ud_grade(values, 64), atol=1e-6)
