"""What the residuals show on the scale of a star: nebulae, and sources with lines alone."""

import numpy as np
from scipy import ndimage, special

from skysieve.core.arrays import Array, Flags
from skysieve.core.jit import kernel
from skysieve.stars.nebula.peaks import FEWEST_PLANES, Search
from skysieve.stars.solver.lanes import LANES, blank, load, multiply_add, spread, store

SIGMA_PER_FWHM = 0.48
"""Of the Gaussian that best matches a Moffat profile."""
_REGION, _MOST_REGIONS = 8.0, 16
"""In FWHM, and along each axis."""
_BROAD = 2.0
"""In FWHM: the reach of the mean that is a source's background."""
_LEAST_EXCESS, _CHANCE = 1.5, 1e-9
_LEAST_GAP = 6
"""Fewer planes between two lines are no continuum."""
_AROUND, _CLEAN = 80, 0.25
"""A plane is compared with this quantile of so many on each side."""


class Survey:
    """Each chunk writes its own planes. `fwhm` is in spaxels, along y and x."""

    def __init__(self, shape: tuple[int, ...], fwhm: Array, planes: int) -> None:
        sigma, sampled = SIGMA_PER_FWHM * np.maximum(fwhm, 1.2), np.maximum(fwhm, 2)
        self._step = (sampled / 2 + 0.25).astype(int)
        self._taps = [_gaussian(width) for width in sigma]
        self._cells = (-(-np.array(shape) // self._step)).tolist()
        counts = np.clip(np.round(shape / (_REGION * sampled)), 1, _MOST_REGIONS).astype(int)
        self._regions = [np.arange(n) * k // n for n, k in zip(self._cells, counts, strict=True)]
        self._samples = np.prod(shape / sigma) / (2 * np.pi)
        """Independent ones in a smoothed plane."""
        self._power = np.full((planes, counts.prod()), np.nan, np.float32)
        self._broad = 2 * np.round(_BROAD * sampled / self._step).astype(int) + 1
        self.search = Search(self._cells, self._step, sampled)

    def add(self, planes: range, whitened: Array, variance: Array, bends: Array | None) -> None:
        """`whitened` [y, x, lane] is the residual over its noise, and has `variance` [lane].

        `bends`, in the same units, is what the background has taken up by bending, if anything.
        """
        smooth, sums = self._smoothed(whitened)
        power = sums.reshape(-1, LANES) / np.where(variance > 0, variance, np.nan)
        self._power[planes] = power.T[: len(planes)] * len(power) / np.prod(self._cells)
        if bends is not None:
            # A source draws the background up, which must not hide it or its neighbours.
            taken = self._smoothed(bends)[0]
            smooth += taken - ndimage.uniform_filter(taken, (*self._broad, 1))
        self.search.add(planes.start, smooth, variance)

    def _smoothed(self, image: Array) -> tuple[Array, Array]:
        rows, columns = self._regions
        smooth, sums = blank(*self._cells), blank(rows[-1] + 1, columns[-1] + 1)
        (down, across), line = self._taps, blank(image.shape[1])
        _smooth(image, down, across, self._step, rows, columns, line, smooth, sums)
        return smooth, sums

    def structure(self) -> Array:
        """[plane]: the variance of the smoothed residual, which is 1 for white noise."""
        return np.asarray(self._power.mean(axis=1))

    def nebular(self) -> Flags:
        """[plane]: those with far more structure than their neighbours, anywhere in the field."""
        live = np.flatnonzero(np.isfinite(self._power[:, 0]))
        found = np.zeros(len(self._power), bool)
        if len(live) < FEWEST_PLANES:
            return found
        local = self._power[live]
        # A crowd of fitted stars takes most of the smoothed noise, and independent samples with it.
        left = min(float(np.median(local)), 1) ** 0.5
        for power in (local, local.mean(axis=1, keepdims=True)):
            samples = max(left * self._samples / power.shape[1], 1)
            limit = max(special.chdtri(samples, _CHANCE) / samples, _LEAST_EXCESS)
            limit *= samples / special.chdtri(samples, 1 - _CLEAN)
            for start in range(0, len(live), _AROUND // 2):
                stop = start + _AROUND // 2
                usual = np.quantile(power[max(start - _AROUND, 0) : stop + _AROUND], _CLEAN, axis=0)
                usual = np.maximum(usual, np.median(usual))
                found[live[start:stop]] |= np.any(power[start:stop] > limit * usual, axis=1)
        found |= ndimage.binary_closing(found, np.ones(_LEAST_GAP))
        return np.asarray(ndimage.binary_dilation(found) & np.isfinite(self._power[:, 0]))


def _gaussian(sigma: float) -> Array:
    """Taps that keep the variance of white noise."""
    taps = np.exp(-0.5 * (np.arange(-round(2 * sigma), round(2 * sigma) + 1) / sigma) ** 2)
    return np.asarray(taps / np.linalg.norm(taps), np.float32)


@kernel
def _smooth(
    image: Array,
    down: Array,
    across: Array,
    step: Array,
    rows: Array,
    columns: Array,
    line: Array,
    smooth: Array,
    sums: Array,
) -> None:
    """Filter at every `step`th pixel, and sum the squares in the regions `rows` by `columns`."""
    height, width, _ = image.shape
    for row in range(len(rows)):
        top = row * step[0] - len(down) // 2
        for x in range(width):
            total = spread(0)
            for tap in range(max(-top, 0), min(len(down), height - top)):
                total = multiply_add(spread(down[tap]), load(image, (top + tap) * width + x), total)
            store(line, x, total)
        for column in range(len(columns)):
            total, left = spread(0), column * step[1] - len(across) // 2
            for tap in range(max(-left, 0), min(len(across), width - left)):
                total = multiply_add(spread(across[tap]), load(line, left + tap), total)
            store(smooth, row * len(columns) + column, total)
            region = rows[row] * sums.shape[1] + columns[column]
            store(sums, region, multiply_add(total, total, load(sums, region)))
