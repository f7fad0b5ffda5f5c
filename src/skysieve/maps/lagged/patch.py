"""Eq. 13 on a flat patch, where a lag is a shift by whole pixels."""

from collections.abc import Iterator, Sequence
from itertools import pairwise, product

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from skysieve.core.arrays import Array, Flags
from skysieve.maps.pixels.geometry import Flat
from skysieve.maps.power.bands import cross_spectra

REGIONS_A_SIDE = 6
CHUNK_VALUES = 2**17
"""Shifted copies of the maps are made this many values at a time, to stay in the cache."""
SAMPLE_PIXELS = 2048
"""Enough to measure an error bar to a few per cent."""
SAMPLE_MODES = 3000


class PatchLags:
    """From maps[channel][stokes, pixel], whose values count only where inside[pixel].

    stokes       1 for I, and 2 for Q and U.
    lags         [lag, 2]: shifts (dy, dx) in pixels, the first of them zero.
    pairs        [lag]: how many pairs of usable pixels lie that far apart.
    covariances  [lag, channel, channel].
    areas        [region]: the usable pixels in each of a few dozen parts of the sky.
    """

    symmetric = False

    def __init__(self, grid: Flat, maps: Sequence[Array], inside: Flags, lags: Array) -> None:
        self.grid, self.inside, self.lags, self.stokes = grid, inside, lags, len(maps[0])
        self._margin = np.abs(lags).max(axis=0)
        limits = (np.unique(np.linspace(0, n, REGIONS_A_SIDE + 1).astype(int)) for n in grid.shape)
        self._regions = list(product(*map(pairwise, limits)))
        used = inside.reshape(grid.shape)
        self.areas = np.array(
            [np.count_nonzero(used[a:b, c:d]) for (a, b), (c, d) in self._regions]
        )
        self.pairs: Array = np.prod(grid.shape - np.abs(lags), axis=1)
        if not inside.all():
            self.pairs = self._sums(self._pad([inside[None]])[0]).sum(axis=(0, 2, 3))
        self._padded, self._images = self._pad(maps)
        self._images -= self._padded.sum(axis=(2, 3), keepdims=True) / int(self.areas.sum())
        if not inside.all():
            self._images *= used
        self._axes = self._rotate_to_principal_axes()
        self._shares = self._axes @ self._sums(self._padded) @ self._axes.T
        self._shares /= self.stokes * np.maximum(self.pairs, 1)[:, None, None]
        self.covariances: Array = self._shares.sum(axis=0)

    def noise_correlation(self, power: Array) -> Array:
        """[lag, channel]: the Cn of eq. 11, from power[channel, ell] as a pixel's variance."""
        grid = self.grid
        if not np.ptp(power, axis=1).any():
            return np.outer(~self.lags.any(axis=1), power[:, 0])
        images = grid.synthesise(power[:, grid.modes().ell] + 0j)
        at = np.ravel_multi_index(tuple(self.lags.T), grid.shape, mode="wrap")
        return np.asarray(images[:, at].T * np.sqrt(grid.pixel_area / grid.size))

    def sample_stride(self) -> int:
        """A step that samples the pixels evenly, and shares no period with the rows or the lags."""
        stride = max(int(self.areas.sum()) // SAMPLE_PIXELS, 1)
        periods = np.append(np.gcd.reduce(self.lags).clip(1), self.grid.shape[1])
        while np.any(np.gcd(stride, periods) > 1):
            stride -= 1
        return stride

    def influence(self, kernel: Array, stride: int = 1) -> Iterator[Array]:
        """For each channel, [sum, stokes, pixel]: how every `stride`th pixel moves the sums over
        lags and channels of kernel[sum, lag, channel, channel] times the covariances."""
        (stokes, channels, _, width), (dy, dx) = self._padded.shape, self._margin
        kernel = kernel / (stokes * self.pairs[:, None, None])
        both = np.concatenate([kernel, kernel.swapaxes(2, 3)], axis=1) @ self._axes
        both = both.transpose(2, 0, 3, 1)
        matrix = both.reshape(channels * len(kernel), -1).astype(self._padded.dtype)
        # With blank margins, a shift of the image is a shift of its flattened array.
        line = self._padded.reshape(stokes, channels, -1)
        row, column = np.divmod(np.arange(0, self.grid.size, stride), self.grid.shape[1])
        centres = (row + dy) * width + column + dx
        offsets = np.r_[self.lags, -self.lags] @ [[width], [1]]
        found = [
            matrix @ line.take(offsets + chunk, axis=2, mode="clip").reshape(stokes, -1, len(chunk))
            for chunk in np.array_split(centres, 1 + centres.size * matrix.shape[1] // CHUNK_VALUES)
        ]
        images = np.concatenate(found, axis=2).swapaxes(0, 1) * self.inside[::stride]
        yield from images.reshape(channels, len(kernel), stokes, -1)

    def regional_sums(self, kernel: Array, channel: int, influence: Array) -> Array:
        """[sum, region]: one channel's part in those sums, from each region."""
        return np.tensordot(kernel[:, :, channel], self._shares[:, :, channel], ((1, 2), (1, 2)))

    def spectra(self) -> Array:
        """[ell, channel, channel] of the masked maps, summed over Stokes."""
        found = self.grid.analyse(self._images.reshape(*self._images.shape[:2], -1))
        rotated = sum(cross_spectra(self.grid.modes(), own) for own in found)
        return np.asarray(self._axes @ rotated @ self._axes.T)

    def mode_sample(self) -> tuple[Array, Array, Array]:
        """A sample of modes: their multipoles, how many each stands for, and phases[lag, mode]."""
        modes, (ny, nx) = self.grid.modes(), self.grid.shape
        # Denser toward low multipoles, where the sources and smoothed noise are.
        limits = np.unique((np.linspace(0, 1, SAMPLE_MODES) ** 2 * len(modes.ell)).astype(int))
        chosen = np.random.default_rng(0).integers(limits[:-1], limits[1:])
        cycles = np.array(np.divmod(modes.order[chosen], nx // 2 + 1)) / [[ny], [nx]]
        counts = np.add.reduceat(modes.count, limits[:-1], dtype=float)
        return modes.ell[chosen], counts, np.exp(2j * np.pi * (self.lags @ cycles))

    def _pad(self, maps: Sequence[Array]) -> tuple[Array, Array]:
        """Masked images with blank margins as wide as the longest lags, and a view without them."""
        (ny, nx), (dy, dx) = self.grid.shape, self._margin
        shape = (len(maps[0]), len(maps), ny + 2 * dy, nx + 2 * dx)
        padded = np.zeros(shape, np.result_type(*maps, np.float32))
        images = padded[..., dy : dy + ny, dx : dx + nx]
        used = True if self.inside.all() else self.inside.reshape(ny, nx)
        for channel, values in enumerate(maps):
            np.copyto(images[:, channel], values.reshape(-1, ny, nx), where=used)
        return padded, images

    def _rotate_to_principal_axes(self) -> Array:
        """Mix the channels of the padded maps in place, and give the matrix that undoes it.

        What fixes the indices may be a millionth of the brightest foreground. Once that has a map
        of its own, sums in single precision lose nothing of the rest.
        """
        pixels = np.flatnonzero(self.inside)[:: self.sample_stride()]
        y, x = np.divmod(pixels, self.grid.shape[1])
        sample = np.concatenate(self._images[..., y, x], axis=1, dtype=float)
        variances, axes = np.linalg.eigh(sample @ sample.T / sample.shape[1])
        rotation = (axes.T / (np.sqrt(variances[-1]) or 1)).astype(self._padded.dtype)
        line = self._padded.reshape(self.stokes, len(axes), -1)
        step = CHUNK_VALUES // (2 * len(axes))
        for at in range(0, line.shape[2], step):
            line[..., at : at + step] = rotation @ line[..., at : at + step]
        return np.linalg.inv(rotation.astype(float))

    def _sums(self, padded: Array) -> Array:
        """[region, lag, map, map]: the sums of maps(p) maps(p + lag)' over pixels and Stokes.

        One of a pair lies beside some pixel, and the other above it. So the shifts along each
        axis, taken together, give every lag in one matrix product.
        """
        (stokes, count, *_), (dy, dx) = padded.shape, self._margin
        (ups, up), (lefts, left) = (np.unique(steps, return_inverse=True) for steps in self.lags.T)
        views = sliding_window_view(padded, self.grid.shape, (2, 3)).transpose(2, 3, 1, 0, 4, 5)
        sums = np.zeros((len(self._regions), len(self.lags), count, count))
        beside, above = dx - lefts, dy + ups
        for total, ((top, bottom), (first, last)) in zip(sums, self._regions, strict=True):
            step = 1 + CHUNK_VALUES // ((len(ups) + len(lefts)) * count * stokes * (last - first))
            for row in range(top, bottom, step):
                tile = views[..., row : min(row + step, bottom), first:last]
                early = tile[dy, beside].reshape(len(lefts) * count, -1)
                late = tile[above, dx].reshape(len(ups) * count, -1)
                total += (early @ late.T).reshape(len(lefts), count, -1, count)[left, :, up]
        return sums
