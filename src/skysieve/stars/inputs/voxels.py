"""Stored data, noise and flags, turned into float32 data and variances with NaN for bad voxels."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from skysieve.core.arrays import Array, Flags

_CHUNK_VOXELS = 1 << 18
"""Converted at a time, so that the several passes over them stay in the processor's cache."""

_TYPICAL_NOISE = 6.0
"""Every cube is scaled to about this noise, so that no later step depends on its unit."""
_POWERS = {"variance": 2, "sigma": 1, "ivar": -2}
_SAMPLED_PLANES = 5


@dataclass(frozen=True, eq=False)
class Voxels:
    """`data`, `noise` and `flags` are [plane, y, x] and need only support slices of planes."""

    data: Any
    noise: Any
    noise_kind: str
    flags: tuple[Any, ...]
    fatal_bits: int | None
    """Those that spoil a voxel, or None if all do."""
    planes: range
    """The stored plane behind each plane of the cube."""
    gain: float = 1.0
    """A power of two, by which the data are multiplied."""
    padding: Flags | None = None
    """[y, x]: spaxels in which a zero means that there are no data."""
    outside: Flags | None = None
    """[y, x]: spaxels that the user left out."""

    def read(self, start: int, stop: int, room: Sequence[Array] = ()) -> tuple[Array, Array | None]:
        planes = self.planes[start:stop]
        shape = len(planes), *self.data.shape[1:]
        data, spare = (np.ndarray(shape, np.float32, each) for each in room or (None, None))
        variance = None if self.noise is None else spare
        step = max(1, _CHUNK_VOXELS // (data.shape[1] * data.shape[2]))
        with np.errstate(all="ignore"):
            for first in range(0, len(planes), step):
                part = slice(first, first + step)
                self._fill(planes[part], data[part], None if variance is None else variance[part])
        return data, variance

    def inspected(self) -> Voxels:
        """With what a few planes show: the gain, and any padding that is written as zeros."""
        planes = np.unique(np.linspace(0, len(self.planes) - 1, _SAMPLED_PLANES).astype(int))
        sizes, empty = [], np.ones(self.data.shape[1:], bool)
        for sample in (range(plane, plane + 1) for plane in planes):
            values = _take(self.data, sample)[0].astype(float)
            good = np.isfinite(values) & (values != 0) & ~self._flagged(sample)[0]
            empty &= ~good
            if self.noise is None:
                spread = np.abs(np.diff(values[good]))
            else:
                spread = _take(self.noise, sample)[0][good].astype(float)
                spread = spread[spread > 0] ** (1 / _POWERS[self.noise_kind])
            if (spread := spread[np.isfinite(spread) & (spread > 0)]).size:
                sizes.append(np.median(spread))
        if not sizes:
            return self
        gain = float(2 ** np.round(np.log2(_TYPICAL_NOISE / np.median(sizes))))
        # A variance of zero marks padding. Without variances, only the zeros themselves do.
        return replace(self, gain=gain, padding=empty if self.noise is None else None)

    def any_good(self) -> bool:
        """Whether any voxel can be used. The middle planes nearly always answer at once."""
        order = np.argsort(np.abs(np.arange(len(self.planes)) - len(self.planes) / 2))
        return any(np.isfinite(self.read(plane, plane + 1)[0]).any() for plane in order)

    def _fill(self, planes: range, data: Array, variance: Array | None) -> None:
        _convert(_take(self.data, planes), self.gain, data)
        good = np.isfinite(data)
        if variance is not None:
            _convert(_take(self.noise, planes), self.gain ** _POWERS[self.noise_kind], variance)
            if self.noise_kind == "sigma":
                variance *= np.abs(variance)
            elif self.noise_kind == "ivar":
                np.reciprocal(variance, out=variance)
            good &= variance > 0
            good &= variance < np.inf
        if self.flags:
            good &= ~self._flagged(planes)
        if self.padding is not None:
            good &= ~(self.padding & (data == 0))
        for plane in np.flatnonzero(~data[:, data.shape[1] // 2].any(axis=1)):
            good[plane] &= data[plane].any()  # a plane of zeros is blank
        if self.outside is not None:
            good &= ~self.outside
        if not good.all():
            np.copyto(data, np.nan, where=~good)

    def _flagged(self, planes: range) -> Flags:
        flagged = np.zeros((len(planes), *self.data.shape[1:]), bool)
        for stored in self.flags:
            flags = _take(stored, planes)
            if self.fatal_bits is not None and flags.dtype.kind in "iu" and flags.itemsize > 1:
                flags = flags & self.fatal_bits
            flagged |= flags != 0
        return flagged


def _take(stored: Any, planes: range) -> Array:
    low, high = sorted((planes[0], planes[-1]))
    return np.asarray(stored[low : high + 1])[:: planes.step]


def _convert(values: Array, factor: float, out: Array) -> None:
    if factor == 1:
        out[:] = values
    else:
        single = values.dtype.itemsize == 4 and 1e-30 < factor < 1e30
        np.multiply(values, factor, out=out, dtype=np.float32 if single else float)
