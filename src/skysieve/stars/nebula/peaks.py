"""Where and at what wavelength the residuals may hold a point source with a line."""

from operator import itemgetter
from threading import Lock

import numpy as np
from scipy import ndimage

from skysieve.core.arrays import Array
from skysieve.stars.solver.lanes import LANES

LINE = np.array([0.55, 1, 0.55])
"""An unresolved line, which a spectrograph spreads over two planes or a little more."""
FEWEST_PLANES = 12
"""Among fewer, a line cannot be told from the continuum."""
PEAK = np.dtype([("xy", float, 2), ("plane", int), ("strong", bool), ("on_gas", bool)])

_STRONG, _WEAK = 6.0, 4.0
"""Standard deviations. Noise reaches the first in one of some twenty whole MUSE cubes."""
_AROUND = 4
"""In FWHM."""
_ABOVE_MEDIAN = 3.0
"""A peak is so many times the median size around it."""
_GAS = 1.3
"""There is gas around a peak if half the places there reach this height in the busiest plane."""
_SAMPLE = 499
_MOST_PEAKS = 200
"""In one chunk."""


class Search:
    """For smoothed residuals of this `shape`, which are sampled at every `step`th pixel.

    `step` and `fwhm` are along y and x.
    """

    def __init__(self, shape: list[int], step: Array, fwhm: Array) -> None:
        self._step, self._apart, self._lock = step, np.round(fwhm / step).astype(int), Lock()
        self._reach = tuple(_AROUND * self._apart)
        self._busiest = (0.0, 0), np.zeros(shape)
        self._found: dict[int, list[tuple[int, int, int, bool]]] = {}

    def add(self, start: int, smooth: Array, variance: Array) -> None:
        """`smooth` [y, x, lane] would have `variance` [lane] if the noise were white."""
        if np.count_nonzero(variance) < FEWEST_PLANES // 2:
            return
        height = _filtered(smooth, variance)
        high = np.flatnonzero(height > _WEAK)
        high = high[np.argsort(-height.reshape(-1)[high], kind="stable")]
        if high.size and height.reshape(-1)[high[0]] > _STRONG:
            power = np.minimum(height**2, _STRONG**2).sum(axis=(0, 1))
            own = (float(power.max()), start), np.abs(height[..., power.argmax()])
            with self._lock:
                self._busiest = max(self._busiest, own, key=itemgetter(0))
        found = self._found[start] = []
        for y, x, lane in zip(
            *np.unravel_index(high[: 50 * _MOST_PEAKS], height.shape), strict=True
        ):
            top = height[y, x, lane]
            if top < height[_near((y, x, lane), (*self._apart, 3))].max():
                continue
            around = np.abs(height[..., lane][_near((y, x), self._reach)])
            if 2 * np.count_nonzero(around > top / _ABOVE_MEDIAN) < np.count_nonzero(around):
                found.append((y, x, start + lane, top > _STRONG))
        del found[_MOST_PEAKS:]

    def peaks(self) -> Array:
        """Records of `PEAK`."""

        def on_gas(y: int, x: int) -> bool:
            around = self._busiest[1][_near((y, x), self._reach)]
            return bool(2 * np.sum(around > _GAS) > np.count_nonzero(around))

        rows = [
            ((self._step[1] * x, self._step[0] * y), plane, strong, on_gas(y, x))
            for start in sorted(self._found)
            for y, x, plane, strong in self._found[start]
        ]
        return np.array(rows, PEAK)


def _filtered(smooth: Array, variance: Array) -> Array:
    """In standard deviations: a line, less the mean of the planes, in which every star cancels."""
    live = variance > 0
    along = ndimage.correlate1d(np.eye(LANES), LINE, mode="constant") * np.outer(live, live)
    along -= np.outer(live / (live.sum() or 1), along.sum(axis=0))
    along /= np.sqrt(variance @ along**2) + 1e-9
    flat = smooth.reshape(-1, LANES)
    sample = np.abs(flat[:: 1 + len(flat) // _SAMPLE] @ along)
    sample = sample[sample.any(axis=1)][:, live]
    # Resampling raises the noise on this scale, and fitted stars hide it where they stand.
    excess = max(1.0, np.median(np.quantile(sample, 0.9, axis=0)) / 1.645) if sample.size else 1
    return np.asarray((flat @ (along / excess).astype(np.float32)).reshape(smooth.shape))


def _near(centre: tuple[int, ...], reach: tuple[int, ...]) -> tuple[slice, ...]:
    return tuple(slice(max(at - n, 0), at + n + 1) for at, n in zip(centre, reach, strict=True))
