"""Offsets and dipoles: the part of a map that real channels do not measure."""

import numpy as np

from skysieve.core.arrays import Array
from skysieve.maps.pixels.geometry import Grid


class LowOrders:
    """The weighted least-squares monopole and dipole of maps[..., pixel].

    On a patch the dipole is a gradient, and is fitted only with `gradient`.
    """

    def __init__(self, grid: Grid, weights: Array | None = None, gradient: bool = False) -> None:
        self._grid, self._weights = grid, weights
        self.count = grid.low_order_counts[gradient]
        self._inverse = grid.low_order_inverse(weights, self.count)

    def fit(self, maps: Array) -> Array:
        """[..., order]."""
        weighted = maps if self._weights is None else maps * self._weights
        return np.asarray(self._grid.low_order_sums(weighted, self.count) @ self._inverse)

    def map(self, amplitudes: Array) -> Array:
        """[..., pixel] float32."""
        return self._grid.low_order_map(amplitudes)

    def remove(self, maps: Array) -> Array:
        """Subtract the fit from `maps` in place, and return its amplitudes."""
        amplitudes = self.fit(maps)
        maps -= self.map(amplitudes)
        return amplitudes
