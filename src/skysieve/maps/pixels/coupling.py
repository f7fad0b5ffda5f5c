"""How a mask mixes multipoles (Hivon et al. 2002), applied without forming the matrix.

A mask multiplies a map's correlation function by its own. So the coupling of a spectrum is a
transform to separations, a product and a transform back: O(lmax^2) on the sphere, where the
matrix of 3j symbols takes O(lmax^3).
"""

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING

import numpy as np

from skysieve.core.arrays import Array
from skysieve.core.threads import thread_map
from skysieve.maps.pixels import legendre

if TYPE_CHECKING:
    from skysieve.maps.pixels.flat import Flat

type Spins = tuple[int, int]


class Coupling(ABC):
    """The expected spectrum, up to `lmax`, of a field that was multiplied by weights[pixel].

    A grid's `coupling` makes it.
    """

    lmax: int

    def __call__(self, spectra: Array, spins: Spins = (0, 0)) -> Array:
        """[part, spectrum, ell] from spectra[spectrum, ell] of two fields with these spins.

        For spins (2, 2) the parts are the power that stays in E (or B) and that which crosses over.
        """
        return np.stack(thread_map(lambda spectrum: self._couple(spectrum, spins), spectra), axis=1)

    @abstractmethod
    def _couple(self, spectrum: Array, spins: Spins) -> Array: ...


class SphereCoupling(Coupling):
    def __init__(self, weights_spectrum: Array, lmax: int) -> None:
        self.lmax = lmax
        self._angles, areas = legendre.quadrature(2 * lmax + len(weights_spectrum))
        self._correlation = legendre.to_angles(weights_spectrum, self._angles)[0] * areas

    def _couple(self, spectrum: Array, spins: Spins) -> Array:
        masked = legendre.to_angles(spectrum, self._angles, spins) * self._correlation
        return legendre.to_multipoles(masked, self._angles, self.lmax, spins)


class FlatCoupling(Coupling):
    def __init__(self, grid: Flat, weights: Array, lmax: int) -> None:
        self.grid, self.lmax = grid, lmax
        power = np.abs(grid.analyse(weights)).astype(float) ** 2
        self._correlation = grid.synthesise(power + 0j) / np.sqrt(grid.size * grid.pixel_area)

    def _couple(self, spectrum: Array, spins: Spins) -> Array:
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
