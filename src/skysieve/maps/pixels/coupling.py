"""How a mask mixes multipoles (Hivon et al. 2002), applied without forming the matrix.

A mask multiplies a map's correlation function by its own. So the coupling of a spectrum is a
transform to separations, a product and a transform back: O(lmax^2) on the sphere, where the
matrix of 3j symbols takes O(lmax^3).
"""

import numpy as np

from skysieve.core.arrays import Array
from skysieve.core.threads import thread_map
from skysieve.maps.pixels import legendre
from skysieve.maps.pixels.geometry import Flat, Grid

type Spins = tuple[int, int]


class Coupling:
    """The expected spectrum, up to `lmax`, of a field that was multiplied by `weights` [pixel].

    `coefficients` are those of the weights, if they are at hand.
    """

    def __init__(
        self, grid: Grid, weights: Array, lmax: int, coefficients: Array | None = None
    ) -> None:
        self.grid, self.lmax = grid, lmax
        if isinstance(grid, Flat):
            power = np.abs(grid.analyse(weights)).astype(float) ** 2
            self._correlation = grid.synthesise(power + 0j) / np.sqrt(grid.size * grid.pixel_area)
        else:
            coefficients = grid.analyse(weights) if coefficients is None else coefficients
            spectrum = grid.modes(int(np.sqrt(2 * coefficients.size)) - 1).power(coefficients)
            self._angles, areas = legendre.quadrature(2 * lmax + len(spectrum))
            self._correlation = legendre.to_angles(spectrum, self._angles)[0] * areas

    def __call__(self, spectra: Array, spins: Spins = (0, 0)) -> Array:
        """[part, spectrum, ell] from spectra[spectrum, ell] of two fields with these spins.

        For spins (2, 2) the parts are the power that stays in E (or B) and that which crosses over.
        """
        couple = self._on_patch if isinstance(self.grid, Flat) else self._on_sphere
        return np.stack(thread_map(lambda spectrum: couple(spectrum, spins), spectra), axis=1)

    def _on_sphere(self, spectrum: Array, spins: Spins) -> Array:
        masked = legendre.to_angles(spectrum, self._angles, spins) * self._correlation
        return legendre.to_multipoles(masked, self._angles, self.lmax, spins)

    def _on_patch(self, spectrum: Array, spins: Spins) -> Array:
        grid, modes = self.grid, self.grid.modes(self.lmax)
        power = spectrum[modes.ell] + 0j

        def convolve(values: Array) -> Array:
            return grid.analyse(grid.synthesise(values) * self._correlation, self.lmax).real

        if spins == (0, 0):
            parts = convolve(power)[None]
        else:
            # A mode's polarisation is turned by the angle between the two wave vectors.
            impulse = np.zeros((2, grid.size))
            impulse[0, 0] = np.sqrt(grid.size / grid.pixel_area)
            cos, sin = grid.analyse(impulse, self.lmax, 2).real
            turn = np.array([cos, sin] if spins == (0, 2) else [cos**2 - sin**2, 2 * sin * cos])
            parts = (convolve(power * turn) * turn).sum(axis=0, keepdims=True)
            if spins == (2, 2):
                parts = (convolve(power) + np.array([[1], [-1]]) * parts) / 2
        return np.asarray(modes.total(parts * modes.count) / np.maximum(modes.per_ell, 1))
