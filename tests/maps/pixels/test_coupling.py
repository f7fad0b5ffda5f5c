import ducc0
import numpy as np

from skysieve.maps.pixels.geometry import Flat, Sphere
from skysieve.maps.power.bands import cross_spectra

SPINS = [(0, 0), (0, 2), (2, 2)]


def test_the_sphere_matches_the_matrices_of_3j_symbols():
    grid, rng = Sphere(16), np.random.default_rng(0)
    weights, spectrum = rng.random(grid.size), np.r_[0, 0, rng.random(31)]
    of_mask = np.tile(grid.modes().power(grid.analyse(weights)), (3, 1))
    matrices = ducc0.misc.experimental.coupling_matrix_rect(
        of_mask, [0, 1, 4], np.zeros((4, 33, 33))
    )
    coupling = grid.coupling(weights, 32)
    found = np.concatenate([coupling(spectrum[None], spins)[:, 0] for spins in SPINS])
    np.testing.assert_allclose(found, matrices @ (spectrum * grid.modes().per_ell), atol=1e-12)


def test_a_patch_matches_the_dense_expectation():
    grid, rng = Flat((9, 11), (0.02, 0.03)), np.random.default_rng(1)
    modes, weights = grid.modes(), rng.random(grid.size)
    spectrum = np.r_[0, rng.random(modes.lmax)]
    # Each row is one independent unit of a field, so their spectra add up to the expectation.
    units = modes.scale(grid.analyse(np.eye(grid.size) / grid.pixel_area**0.5), spectrum**0.5)
    t = grid.analyse(weights * grid.synthesise(units))
    masked = weights * grid.synthesise(np.stack([units, 0 * units], axis=1), spin=2)
    e, b = grid.analyse(masked, spin=2).swapaxes(0, 1)
    dense = [modes.power(x, y).sum(axis=0) for x, y in [(t, t), (t, e), (e, e), (b, b)]]
    coupling = grid.coupling(weights, modes.lmax)
    found = np.concatenate([coupling(spectrum[None], spins)[:, 0] for spins in SPINS])
    np.testing.assert_allclose(found[:, 1:], np.array(dense)[:, 1:], atol=1e-12)


def test_cross_spectra_agree_on_both_paths():
    grid = Sphere(64)
    coefficients = grid.analyse(np.random.default_rng(2).standard_normal((3, grid.size)))
    plain = grid.modes().power(coefficients[:, None], coefficients).transpose(2, 0, 1)
    np.testing.assert_allclose(cross_spectra(grid.modes(), coefficients), plain, atol=1e-15)
    np.testing.assert_allclose(cross_spectra(grid.modes(20), coefficients), plain[:21], atol=1e-15)
