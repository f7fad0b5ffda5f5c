"""Eq. 13 on the sphere, where a lag is an angular separation."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from skysieve.core.arrays import Array, Flags
from skysieve.maps.pixels import legendre
from skysieve.maps.pixels.geometry import Sphere
from skysieve.maps.pixels.linear import mix_modes
from skysieve.maps.power.bands import cross_spectra

REGIONS = 48


class SphereLags:
    """As `PatchLags`, for lags [lag] in degrees, the first of them zero.

    The sum over all pairs at a separation is a Legendre sum of the masked maps' spectra, so it
    holds the multipoles up to the grid's band limit.
    """

    symmetric = True

    def __init__(self, grid: Sphere, maps: Array, inside: Flags, lags: Array) -> None:
        self.grid, self.maps, self.inside, self.lags = grid, maps, inside, lags
        modes, self.stokes, self._spin = grid.modes(), len(maps), 2 * (len(maps) - 1)
        self._phases = legendre.wigner_table(grid.lmax, np.radians(lags), self._spin)
        self.pairs: Array = np.full(len(lags), float(grid.size))
        if not inside.all():
            spectrum = modes.power(grid.analyse(inside.astype(np.float32)))
            self.pairs *= legendre.to_angles(spectrum, np.radians(lags))[0]
        self._coefficients = grid.analyse(maps.swapaxes(0, 1), spin=self._spin)
        self._weights = self._phases / (len(maps) * np.maximum(self.pairs, 1)[:, None])
        weights = self._weights * modes.per_ell / grid.pixel_area
        self.covariances: Array = np.tensordot(weights, self.spectra(), 1)

    @property
    def areas(self) -> Array:
        return np.bincount(self._regions, self.inside)

    def noise_correlation(self, power: Array) -> Array:
        return np.asarray(self._phases * self.grid.modes().per_ell @ power.T / self.grid.size)

    def sample_stride(self) -> int:
        return 1

    def influence(self, kernel: Array, stride: int = 1) -> Iterator[Array]:
        modes = self.grid.modes()
        for row in np.einsum("ptde,tl->dlpe", kernel + kernel.swapaxes(2, 3), self._weights):
            mixed = mix_modes(row[None], self._coefficients, modes)
            yield (self.grid.synthesise(mixed, spin=self._spin) * self.inside)[..., ::stride]

    def regional_sums(self, kernel: Array, channel: int, influence: Array) -> Array:
        scores = (influence * self.maps[:, channel]).sum(axis=1) / 2
        return np.array([np.bincount(self._regions, each) for each in scores])

    def spectra(self) -> Array:
        fields = self._coefficients.swapaxes(0, 1)
        return np.asarray(sum(cross_spectra(self.grid.modes(), own) for own in fields))

    def mode_sample(self) -> tuple[Array, Array, Array]:
        return np.arange(self.grid.lmax + 1), self.grid.modes().per_ell, self._phases

    @cached_property
    def _regions(self) -> Array:
        """[pixel]."""
        fine = Sphere(1 << (self.grid.nside - 1).bit_length())  # only a power of two nests
        nested = fine.base.ring2nest(fine.pixels_at(self.grid.positions(np.arange(self.grid.size))))
        return np.asarray(nested * min(REGIONS, self.grid.size) // fine.size)
