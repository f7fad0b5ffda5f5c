"""The part of the sky, and the bands of multipoles, over which spectra are measured."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from skysieve.core.arrays import Array, Flags
from skysieve.core.errors import InputError
from skysieve.maps.pixels.coupling import Coupling
from skysieve.maps.pixels.geometry import Grid
from skysieve.maps.pixels.masks import apodise, sample_of
from skysieve.maps.pixels.offsets import LowOrders
from skysieve.maps.power import pure
from skysieve.maps.power.edges import band_edges

TAPER_SHARE = {False: 0.25, True: 0.6}
"""The share of the unmasked sky that the default taper spans, without and with purification,
which needs a mask with small second derivatives."""
WIDEST_TAPER = {False: 2.0, True: 12.0}  # degrees
COVARIANCE_LMAX = 1024
"""Finer structure in the weights only joins distant bands, and very weakly."""
SAMPLE_PIXELS = 200_000
"""Enough to measure a mask's perimeter."""


@dataclass(frozen=True, eq=False)
class Window:
    """Made by `make_window`. One window serves any number of maps.

    weights  [pixel]: the apodised mask, or None for a whole sphere or a whole periodic patch.
    edges    [band + 1]: band b holds edges[b] <= ell < edges[b + 1]. Only the bands in `shown` were
             asked for; the others take up the power that the mask brings in from outside them.
    e_subtracted  whether the caller takes out of B what the mask makes of E.
    """

    grid: Grid
    weights: Array | None
    edges: Array
    shown: slice
    apodisation: float = 0.0
    purify: bool = False
    e_subtracted: bool = False

    def with_edges(self, edges: Array) -> Window:
        """Other bands, all shown, under the same mask."""
        changed = replace(self, edges=edges, shown=slice(None))
        for name in vars(self).keys() & {"_coefficients", "_derivatives", "_low_orders"}:
            vars(changed)[name] = vars(self)[name]
        return changed

    def without_e(self) -> Window:
        """For maps whose B has had the leak of E subtracted: it needs no wide taper."""
        assert self.weights is not None
        inside = self.weights > 0
        width = min(self.apodisation, _default_taper(self.grid, inside, purify=False))
        weights = apodise(self.grid, inside, np.radians(width))
        return Window(self.grid, weights, self.edges, self.shown, width, e_subtracted=True)

    @property
    def needs_maps(self) -> bool:
        return self.weights is not None

    @cached_property
    def lmax(self) -> int:
        return self.grid.modes(int(self.edges[-1]) - 1).lmax

    @cached_property
    def mode_counts(self) -> Array:
        """[ell]."""
        return self.grid.modes(self.lmax).per_ell

    @cached_property
    def members(self) -> Array:
        """[band, ell]: 1 where the multipole is in the band."""
        ell = np.arange(self.lmax + 1)
        return np.asarray((self.edges[:-1, None] <= ell) & (ell < self.edges[1:, None]), float)

    @cached_property
    def averaging(self) -> Array:
        """[band, ell]: the weights of a mean over each band's modes."""
        counts = self.members * self.mode_counts
        return np.asarray(counts / counts.sum(axis=1, keepdims=True))

    @cached_property
    def mean_square(self) -> float:
        return 1.0 if self.weights is None else float(np.mean(self.weights**2, dtype=float))

    def rows(self, gain: Array, spins: tuple[int, int] = (0, 0)) -> Array:
        """[part, band, ell]: the response of the band means of gain * (masked C) to the true C.

        The parts are those of `Coupling`. Results are kept, since components often share a beam.
        """
        key = (gain.tobytes(), spins)
        if key not in self._rows:
            if self.weights is None:
                found = np.array([self.averaging * gain, 0 * self.averaging])[: 1 + spins[0] // 2]
            else:
                found = self._coupled_rows(self._coupling, gain, spins)
            self._rows[key] = found
        return self._rows[key]

    @cached_property
    def band_coupling(self) -> Array:
        """[band, band]: half the covariance of the masked band means, for a flat unit spectrum."""
        if self.weights is None:
            return np.diag(1 / (self.members @ self.mode_counts))
        return self._covariance_for(self.weights**2)

    def noise_coupling(self, variance: Array) -> Array:
        """As `band_coupling`, for white noise whose variance follows variance[pixel]."""
        squares = _finite(np.broadcast_to(variance, self.grid.size))
        if self.weights is not None:
            squares *= self.weights
            squares *= self.weights
        squares *= np.float32(self.mean_square / squares.mean(dtype=float))
        return self._covariance_for(squares)

    def analyse(self, maps: Array) -> Array:
        """[field, map, mode]: T, E and B of masked maps[stokes, map, pixel]. NaN counts as masked.

        The monopole and dipole of the unmasked sky (on a patch, its mean) are removed first.
        """
        grid, weights = self.grid, self.weights
        found = np.empty((*maps.shape[:2], len(grid.modes(self.lmax).ell)), np.complex64)
        for index in range(maps.shape[1]):
            kept = _finite(maps[:, index])
            if weights is not None:
                kept[:, weights == 0] = 0
                if len(scalars := kept if grid.has_border else kept[: len(kept) % 2]):
                    self._low_orders.remove(scalars)
            masked = kept.copy() if self.purify else kept
            if weights is not None:
                masked *= weights
            if len(maps) % 2:
                found[0, index] = grid.analyse(masked[0], self.lmax)
            if len(maps) > 1:
                found[-2:, index] = grid.analyse(masked[-2:], self.lmax, 2)
                if self.purify and weights is not None:
                    found[-1, index] += pure.pure_b(
                        grid, kept[-2:], weights, self._derivatives, self.lmax
                    )
        return found

    def emphasis(self, field: str) -> Array:
        """[ell]: the weight of each multipole of "T", "E" or "B" within its band, as an amplitude.

        Purification makes the lowest ones so noisy that they would otherwise rule their band.
        """
        return self._pure_noise**-0.5 if self.purify and field == "B" else np.ones(self.lmax + 1)

    def pure_noise_ratio(self, variance: Array) -> Array:
        """[band]: the factor by which an uneven variance[pixel] changes the noise in pure B."""
        return np.asarray(self.averaging @ (self._noise_growth(variance) / self._pure_noise))

    def _noise_growth(self, variance: Array | None) -> Array:
        assert self.weights is not None
        at = _sample(self.weights > 0)
        own = 1.0 if variance is None else variance[at]
        return pure.noise_growth(
            self.grid, self.weights[at], self._derivatives[:, at], self.lmax, own
        )

    def _covariance_for(self, squares: Array) -> Array:
        grid, finest = self.grid, min(self.grid.lmax, COVARIANCE_LMAX)
        coefficients = None if grid.has_border else grid.analyse(squares, finest)
        coupling = grid.coupling(squares, self.lmax, coefficients)
        rows = self._coupled_rows(coupling, np.ones(self.lmax + 1), (0, 0))[0]
        return np.asarray(rows @ self.members.T / (self.members @ self.mode_counts))

    def _coupled_rows(self, coupling: Coupling, gain: Array, spins: tuple[int, int]) -> Array:
        # The coupling matrix is symmetric but for the mode counts, so its rows cost as its columns.
        share = self.members * gain / (self.members @ self.mode_counts)[:, None]
        return np.asarray(coupling(share, spins) * self.mode_counts)

    @cached_property
    def _pure_noise(self) -> Array:
        return self._noise_growth(None)

    @cached_property
    def _low_orders(self) -> LowOrders:
        return LowOrders(self.grid, self.weights)

    @cached_property
    def _rows(self) -> dict[tuple[bytes, tuple[int, int]], Array]:
        return {}

    @cached_property
    def _coefficients(self) -> Array:
        assert self.weights is not None
        if not self.purify:
            return self.grid.analyse(self.weights)
        lmax = pure.taper_lmax(self.grid, np.radians(self.apodisation))
        return self.grid.analyse(self.weights.astype(float), lmax)

    @cached_property
    def _coupling(self) -> Coupling:
        assert self.weights is not None
        return self.grid.coupling(self.weights, self.lmax, self._coefficients)

    @cached_property
    def _derivatives(self) -> Array:
        return self.grid.raised(self._coefficients)


def make_window(
    grid: Grid,
    mask: Array | None = None,
    *,
    apodisation: float | None = None,
    lmax: int | None = None,
    bins: int | Sequence[int] | None = None,
    purify: bool = True,
    polarised: bool = False,
    periodic: bool = False,
) -> Window:
    """The window for maps on `grid` that are good where mask[pixel] is positive.

    The mask, and the border of a patch that is not `periodic`, are tapered over `apodisation`
    degrees. `bins` is one width or a list of edges. Each has a default that suits the mask.
    """
    if apodisation is not None and not 0 <= apodisation <= 90:
        raise InputError("apodisation", f"{apodisation} is out of range", "Give 0 to 90 degrees")
    inside = np.ones(grid.size, bool) if mask is None else np.ravel(mask) > 0
    if grid.has_border and not periodic:
        image = inside.reshape(grid.shape)
        image[[0, -1]] = image[:, [0, -1]] = False
    if not inside.any():
        raise InputError("mask", "it leaves no pixel for the power spectra", "Mask less of the sky")
    weights, purify = None, purify and polarised and not inside.all()
    if inside.all():
        apodisation = 0.0
    else:
        apodisation = _default_taper(grid, inside, purify) if apodisation is None else apodisation
        purify = purify and apodisation > 0
        taper = pure.smooth_taper if purify else apodise
        weights = taper(grid, inside, np.radians(apodisation)) if apodisation else inside
    if mask is not None and mask.dtype != bool and np.any((mask > 0) & (mask != 1)):
        weights = np.where(inside, np.ravel(mask), 0) * (1 if weights is None else weights)
    weights = None if weights is None else np.asarray(weights, np.float32)
    edges, shown = band_edges(grid, weights, lmax, bins)
    return Window(grid, weights, edges, shown, float(apodisation), purify)


def _finite(values: Array) -> Array:
    """A copy with zero for NaN and infinity."""
    return np.where(np.isfinite(values), values, 0)


def _sample(inside: Flags) -> Array:
    """Evenly spread pixels among those inside."""
    return sample_of(inside, len(inside), SAMPLE_PIXELS)


def _default_taper(grid: Grid, inside: Flags, purify: bool) -> float:
    """In degrees: narrow for a mask of many holes, which a wide taper would leave little of."""
    pixel = np.degrees(np.sqrt(grid.pixel_area))
    on_border = np.mean(~inside[grid.neighbours(_sample(inside))].all(axis=1))
    width = TAPER_SHARE[purify] * pixel / max(on_border, 1 / SAMPLE_PIXELS)
    return float(max(min(width, WIDEST_TAPER[purify]), 2 * pixel))
