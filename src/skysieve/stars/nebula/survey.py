"""What the residuals show on the scale of a star: nebulae, and sources with lines alone."""

import numpy as np
from scipy import ndimage, special

from skysieve.core.arrays import Array, Flags
from skysieve.core.jit import kernel
from skysieve.stars.solver.lanes import LANES, blank, load, multiply_add, spread, store

THRESHOLD = 6.0
"""Standard deviations. Noise reaches it in one of some twenty whole MUSE cubes."""
LINE = np.array([0.55, 1, 0.55])
"""An unresolved line, which a spectrograph spreads over two planes or a little more."""
SIGMA_PER_FWHM = 0.48
"""Of the Gaussian that best matches a Moffat profile."""
_REGION, _MOST_REGIONS = 8.0, 16
"""In FWHM, and along each axis."""
_LEAST_EXCESS, _CHANCE = 1.5, 1e-9
_AROUND, _CLEAN = 80, 0.25
"""A plane is compared with this quantile of so many on each side."""
_RING, _ABOVE_RING = (1.5, 4.0), 2.5
"""In FWHM: a peak must be so many times the scatter in this ring to be worth examining."""
_MOST_PEAKS = 200
"""In one chunk."""


class Survey:
    """Each chunk writes its own planes."""

    def __init__(self, shape: tuple[int, ...], fwhm: float, planes: int) -> None:
        self.step, sigma = max(1, int(fwhm / 2 + 0.25)), SIGMA_PER_FWHM * max(fwhm, 1.5)
        taps = np.exp(-0.5 * (np.arange(-round(2 * sigma), round(2 * sigma) + 1) / sigma) ** 2)
        self._taps = (taps / np.linalg.norm(taps)).astype(np.float32)
        self._cells = [-(-size // self.step) for size in shape]
        counts = np.clip(np.round(np.divide(shape, _REGION * fwhm)), 1, _MOST_REGIONS).astype(int)
        self._regions = [np.arange(n) * k // n for n, k in zip(self._cells, counts, strict=True)]
        self._samples = np.prod(shape) / (2 * np.pi * sigma**2)
        """Independent ones in a smoothed plane."""
        self._power = np.full((planes, counts.prod()), np.nan, np.float32)
        self._ring = np.multiply(_RING, max(fwhm, 2) / self.step)
        self._peaks: dict[int, Array] = {}

    def add(self, planes: range, whitened: Array, variance: Array) -> None:
        """`whitened` [y, x, lane] is the residual over its noise, and has `variance` [lane]."""
        rows, columns = self._regions
        smooth, sums = blank(*self._cells), blank(rows[-1] + 1, columns[-1] + 1)
        line = blank(whitened.shape[1])
        _smooth(whitened, self._taps, self.step, rows, columns, line, smooth, sums)
        power = sums.reshape(-1, LANES) / np.where(variance > 0, variance, np.nan)
        self._power[planes] = power.T[: len(planes)] * len(power) / np.prod(self._cells)
        self._peaks[planes.start] = self._find_peaks(smooth, variance > 0, planes.start)

    def peaks(self) -> Array:
        """[peak, (x, y, plane)]: where there may be a source with a line."""
        return np.vstack([self._peaks[start] for start in sorted(self._peaks)])

    def _find_peaks(self, smooth: Array, live: Flags, start: int) -> Array:
        along = ndimage.correlate1d(np.eye(LANES), LINE, mode="constant") * np.outer(live, live)
        along -= np.outer(live / max(live.sum(), 1), along.sum(axis=0))
        flat, along = smooth.reshape(-1, LANES), along.astype(np.float32)
        sample = flat[:: 1 + len(flat) // 499]
        sample = np.abs(sample[sample.any(axis=1)] @ along)
        # A small sample can make the noise too low, but it is never below that of the whitening.
        scatter = 1.4826 * np.median(sample, axis=0) if len(sample) else np.zeros(LANES)
        scatter = np.maximum(scatter, np.median(scatter[live]) if live.any() else 0)
        significance = (flat @ (along / np.maximum(scatter, 1e-3, dtype="f4"))).reshape(
            smooth.shape
        )
        peaks: list[tuple[int, int, int]] = []
        if significance.max() > THRESHOLD - 1:
            high = np.flatnonzero(significance > THRESHOLD - 0.5)
            high = high[np.argsort(-significance.reshape(-1)[high], kind="stable")]
            taken = np.zeros(smooth.shape, bool)
            for y, x, lane in zip(*np.unravel_index(high, smooth.shape), strict=True):
                if not taken[y, x, lane] and len(peaks) < _MOST_PEAKS:
                    taken[_near((y, x, lane), (round(self._ring[0]),) * 2 + (3,))] = True
                    if self._stands_out(significance[..., lane], y, x):
                        peaks.append((x * self.step, y * self.step, start + lane))
        return np.array(peaks, int).reshape(-1, 3)

    def _stands_out(self, image: Array, y: int, x: int) -> bool:
        window = _near((y, x), (round(self._ring[1]),) * 2)
        around = image[window]
        rows, columns = np.indices(around.shape)
        ring = np.hypot(rows + window[0].start - y, columns + window[1].start - x) > self._ring[0]
        return bool(image[y, x] ** 2 * ring.sum() > _ABOVE_RING**2 * np.sum(around[ring] ** 2))

    def strength(self, planes: Array) -> float:
        """How much structure these planes have, to compare with others."""
        return float(self._power[planes].sum())

    def nebular(self) -> Flags:
        """[plane]: those with far more structure than their neighbours, anywhere in the field."""
        live = np.flatnonzero(np.isfinite(self._power[:, 0]))
        found = np.zeros(len(self._power), bool)
        local = self._power[live]
        for power in (local, local.mean(axis=1, keepdims=True)):
            samples = max(self._samples / power.shape[1], 1)
            limit = max(special.chdtri(samples, _CHANCE) / samples, _LEAST_EXCESS)
            limit *= samples / special.chdtri(samples, 1 - _CLEAN)
            for start in range(0, len(live), _AROUND // 2):
                stop = start + _AROUND // 2
                usual = np.quantile(power[max(start - _AROUND, 0) : stop + _AROUND], _CLEAN, axis=0)
                usual = np.maximum(usual, np.median(usual))
                found[live[start:stop]] |= np.any(power[start:stop] > limit * usual, axis=1)
        return np.asarray(ndimage.binary_dilation(found) & np.isfinite(self._power[:, 0]))


def _near(centre: tuple[int, ...], reach: tuple[int, ...]) -> tuple[slice, ...]:
    return tuple(slice(max(at - n, 0), at + n + 1) for at, n in zip(centre, reach, strict=True))


@kernel
def _smooth(
    image: Array,
    taps: Array,
    step: int,
    rows: Array,
    columns: Array,
    line: Array,
    smooth: Array,
    sums: Array,
) -> None:
    """Filter at every `step`th pixel, and sum the squares in the regions `rows` by `columns`."""
    (height, width, _), half = image.shape, len(taps) // 2
    for row in range(len(rows)):
        top = row * step - half
        for x in range(width):
            total = spread(0)
            for tap in range(max(-top, 0), min(len(taps), height - top)):
                total = multiply_add(spread(taps[tap]), load(image, (top + tap) * width + x), total)
            store(line, x, total)
        for column in range(len(columns)):
            total, left = spread(0), column * step - half
            for tap in range(max(-left, 0), min(len(taps), width - left)):
                total = multiply_add(spread(taps[tap]), load(line, left + tap), total)
            store(smooth, row * len(columns) + column, total)
            region = rows[row] * sums.shape[1] + columns[column]
            store(sums, region, multiply_add(total, total, load(sums, region)))
