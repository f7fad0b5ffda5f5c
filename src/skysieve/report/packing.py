"""Arrays as text for a page. `templates/explorer/data.js` reads them back.

Noise does not compress, so a spectrum is rounded to a fraction of its own error, which leaves
about five bits a plane. Blocks of stars are deflated apart: the page inflates one at a time.
"""

import base64
import zlib
from dataclasses import dataclass
from itertools import count

import numpy as np

from skysieve.core.arrays import Array
from skysieve.core.threads import thread_map

BLOCK = 16
"""Stars."""
_SAMPLE = 64
"""Stars from which the size of the whole is foreseen."""
_LUXURY_BYTES = 4_000_000
"""Digits that no eye can see are kept only while they fit in this."""
_ESCAPE = -128
_MOST_SIGNAL_TO_NOISE = 1e7
"""Beyond it, an error is lost in the flux's own rounding, and counts as unknown."""


@dataclass(frozen=True)
class Precision:
    """A flux is kept in `steps` to its error, and the error to `bits` of its mantissa."""

    steps: int
    bits: int
    binning: int = 1

    @property
    def flux_tolerance(self) -> float:
        """The most that a flux is off, in units of its error."""
        return (1 + self.error_tolerance) / (2 * self.steps)

    @property
    def error_tolerance(self) -> float:
        """The most that an error is off, as a share of it."""
        return 0.5 ** (self.bits + 1)


def encoded(values: Array, kind: str = "f4") -> dict[str, str]:
    """An array of floats ("f4" or "f8"), exactly."""
    return {"floats": kind, "bytes": _text(np.asarray(values, f"<{kind}").tobytes())}


def binned(values: Array, width: int, axis: int = -1) -> Array:
    """The mean of each `width` values that are finite; the last bin may be shorter."""
    if width == 1:
        return values
    known = np.isfinite(values)
    number = _over_bins(np.add, known.astype(values.dtype), width, axis)
    number[number == 0] = np.nan
    return np.asarray(_over_bins(np.add, np.where(known, values, 0), width, axis) / number)


def pack_spectra(flux: Array, error: Array, dq: Array, room: int) -> tuple[Precision, list[str]]:
    """Blocks of [star, plane] arrays, as finely as `room` characters allow."""

    def pack(rows: slice, precision: Precision) -> str:
        return _block(flux[rows], error[rows], dq[rows], precision)

    def foreseen(precision: Precision) -> float:
        sample = slice(None, None, 1 + len(flux) // _SAMPLE)
        return len(pack(sample, precision)) * len(flux) / max(len(flux[sample]), 1)

    def whole(precision: Precision) -> list[str]:
        starts = range(0, len(flux), BLOCK)
        return thread_map(lambda start: pack(slice(start, start + BLOCK), precision), starts)

    for precision in (Precision(256, 10), Precision(16, 7)):
        if foreseen(precision) < min(room, _LUXURY_BYTES) / 1.25:
            return precision, whole(precision)
    for binning in count(1):
        precision, last = Precision(2, 4, binning), binning >= flux.shape[1]
        if last or foreseen(precision) < room:
            blocks = whole(precision)
            if last or sum(map(len, blocks)) < room:
                break
    return precision, blocks


def _block(flux: Array, error: Array, dq: Array, precision: Precision) -> str:
    """Fluxes in steps, the leading bits of the errors, and DQ: each by `_differences`."""
    flux, error = np.asarray(flux, np.float32), np.asarray(error, np.float32)
    if precision.binning > 1:
        flux, error, dq = _binned_planes(flux, error, dq, precision.binning)
    size = np.abs(flux)
    usual = (size * np.float32(1 / _MOST_SIGNAL_TO_NOISE) < error) & (error < np.inf)
    if not usual.all():
        # A negative error says that it is unknown, and only sets the step. NaN marks a gap.
        gap = ~np.isfinite(flux)
        stand_in = np.where(gap, np.nan, -np.fmax(size / 1024, np.finfo(np.float32).tiny))
        flux, error = np.where(gap, 0, flux), np.where(usual, error, stand_in)
    dropped = 23 - precision.bits
    code = error.view(np.int32) >> dropped
    kept = (code << dropped | 1 << (dropped - 1)).view(np.float32)
    steps = np.rint(flux / kept * precision.steps)
    steps[np.isnan(steps)] = 0
    parts = (
        _differences(steps.astype(np.int32), zlib.Z_HUFFMAN_ONLY),
        _differences(code, zlib.Z_RLE),
        _differences(dq.astype(np.int16), zlib.Z_RLE),
    )
    return " ".join(parts)


def _differences(values: Array, strategy: int) -> str:
    """Each integer less the one before it, in a byte. Those that do not fit follow as int32."""
    values = values.ravel()
    steps = values.copy()
    steps[1:] -= values[:-1]
    small, large = steps.astype(np.int8), np.flatnonzero(np.abs(steps) >= -_ESCAPE)
    small[large] = _ESCAPE
    deflater = zlib.compressobj(1, strategy=strategy, memLevel=9)
    stream = small.tobytes() + steps[large].astype("<i4").tobytes()
    return _text(deflater.compress(stream) + deflater.flush())


def _binned_planes(flux: Array, error: Array, dq: Array, width: int) -> tuple[Array, Array, Array]:
    """The error is that of the mean, for independent planes."""
    known = np.isfinite(flux)
    number = _over_bins(np.add, known.astype(np.float32), width)
    number[number == 0] = np.nan
    total = _over_bins(np.add, np.where(known, flux, 0), width)
    # In double precision: the square of an error in cgs units is below the least float32.
    variance = _over_bins(np.add, np.square(np.where(known, error, 0), dtype=float), width)
    spread = np.sqrt(variance).astype(np.float32)
    return total / number, spread / number, _over_bins(np.bitwise_or, dq, width)


def _over_bins(operation: np.ufunc, values: Array, width: int, axis: int = -1) -> Array:
    """As `reduceat`, which is several times slower for short bins."""
    values = np.moveaxis(values, axis, -1)
    total = values[..., ::width].copy()
    for start in range(1, width):
        part = values[..., start::width]
        own = total[..., : part.shape[-1]]
        operation(own, part, out=own)
    return np.moveaxis(total, -1, axis)


def _text(data: bytes) -> str:
    return base64.b64encode(data).decode("ascii")
