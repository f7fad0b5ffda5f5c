"""A map that has been looked at but not yet read, and the one loop that reads any of them."""

import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

import ducc0
import numpy as np

from skysieve.core.arrays import Array
from skysieve.core.errors import InputError
from skysieve.core.threads import thread_count, thread_map
from skysieve.maps.pixels.geometry import Grid, Sphere
from skysieve.maps.pixels.modes import CHUNK_PIXELS, slices

UNSEEN = -1.6375e30
BAD_BEYOND = 1e29  # UNSEEN, whatever its precision or sign, and infinities

type Chunk = tuple[slice | Array, list[Array]]
"""Which pixels, in the source's own order, and their values in each wanted layer."""
type Pick = tuple[Sequence[int], float]
"""Some layers, and the factor by which to multiply them."""


@dataclass(frozen=True, eq=False)
class Source:
    """Layers (table columns or image planes) on one grid.

    `labels` are in upper case. `header` joins the HDU's cards and the primary one's. `array` is
    [layer, pixel], if the leading layers are in memory and no mask hides any of their pixels.
    """

    name: str
    header: Any
    labels: tuple[str, ...]
    units: tuple[str, ...]
    grid: Grid
    chunks: Callable[[Sequence[int]], Iterator[Chunk]]
    nested: bool = False
    partial: bool = False
    in_memory: bool = False
    array: Array | None = None

    def read(self, *picks: Pick) -> list[Array]:
        """For each pick, float32 [layer, pixel] in RING order, with NaN for bad values.

        An array that needs no conversion comes back as a read-only view.
        """
        views = [self._view(*pick) for pick in picks]
        found = [
            np.empty((len(layers), self.grid.size), np.float32) if view is None else view
            for view, (layers, _) in zip(views, picks, strict=True)
        ]
        rows = [
            (row, layer, scale)
            for view, array, (layers, scale) in zip(views, found, picks, strict=True)
            if view is None
            for row, layer in zip(array, layers, strict=True)
        ]
        if rows:
            self._fill(rows)
        return found

    def less(self, level: float, layer: int) -> Source:
        """With `level` taken from one layer before it is rounded to single precision."""
        blank = self.header.get("BAD_DATA")

        def chunks(layers: Sequence[int]) -> Iterator[Chunk]:
            for where, found in self.chunks(layers):
                yield (
                    where,
                    [
                        _clean(values.astype(float), 1.0, blank) - level if own == layer else values
                        for own, values in zip(layers, found, strict=True)
                    ],
                )

        return replace(self, chunks=chunks, array=None)

    def _fill(self, rows: list[tuple[Array, int, float]]) -> None:
        for row, _, _ in rows if self.partial else ():
            row.fill(np.nan)
        grid, blank = self.grid, self.header.get("BAD_DATA")
        ring = _ring_index(grid.nside) if self.nested and type(grid) is Sphere else None
        chunks, lock = self.chunks([layer for _, layer, _ in rows]), threading.Lock()

        def work(_: int) -> None:
            while True:
                with lock:
                    chunk = next(chunks, None)
                if chunk is None:
                    return
                where = chunk[0] if ring is None else ring[chunk[0]].astype(np.intp)
                for (row, _, scale), values in zip(rows, chunk[1], strict=True):
                    row[where] = _clean(values, scale, blank)

        thread_map(work, range(thread_count() if grid.size > 4 * CHUNK_PIXELS else 1))

    def _view(self, layers: Sequence[int], scale: float) -> Array | None:
        if self.array is None or self.array.dtype != np.float32 or scale != 1 or self.nested:
            return None
        view = self.array[layers[0] : layers[0] + len(layers)]
        if list(layers) != list(range(layers[0], layers[0] + len(view))):
            return None
        extremes = np.fmin.reduce(view, axis=None), np.fmax.reduce(view, axis=None)
        if not view.flags.c_contiguous or np.abs(extremes).max() > BAD_BEYOND:
            return None
        view.flags.writeable = False
        return view


def writable(values: Array) -> Array:
    """`values`, or a copy if they are the user's."""
    return values if values.flags.writeable else values.copy()


def frame_code(text: object, source: object) -> str | None:
    """G, C or E for any usual name of a frame; None if it is blank or "unknown"."""
    name = str(text or "").strip().upper()
    if name in ("", "UNKNOWN"):
        return None
    starts = {"G": ("G",), "C": ("C", "Q", "EQ", "ICRS", "FK5"), "E": ("E",)}
    for code, prefixes in starts.items():
        if name.startswith(prefixes):
            return code
    cause = f"its frame '{text}' is unknown"
    raise InputError(source, cause, 'Set frame = "galactic", "equatorial" or "ecliptic"')


def release_caches() -> None:
    _ring_index.cache_clear()


def _clean(values: Array, scale: float, blank: object) -> Array:
    values = values.astype(np.result_type(values.dtype.newbyteorder("="), np.float32))
    bad = np.abs(values) > BAD_BEYOND
    if isinstance(blank, int | float) and abs(blank) < BAD_BEYOND:
        bad |= values == blank
    values[bad] = np.nan
    values *= scale
    return values


@lru_cache(maxsize=2)
def _ring_index(nside: int) -> Array:
    """[NESTED pixel]: its RING number. Channels share it, since it costs as much as a read."""
    base, index = ducc0.healpix.Healpix_Base(nside, "NEST"), np.empty(12 * nside**2, np.int32)

    def work(part: slice) -> None:
        index[part] = base.nest2ring(np.arange(part.start, part.stop))

    thread_map(work, slices(len(index)))
    return index
