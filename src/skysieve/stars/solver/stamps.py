"""The stars' columns of the design matrix, each stored as a small rectangle of pixels."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from skysieve.core.arrays import Array
from skysieve.core.jit import kernel
from skysieve.core.threads import share_out
from skysieve.stars.solver.lanes import (
    LANES,
    add_up,
    blank,
    first,
    load_run,
    multiply,
    multiply_add,
    padded,
    spread,
    store_run,
)
from skysieve.stars.solver.tiles import Tiles

_MIDDLE = np.zeros(LANES, np.float32)
_STARS_A_THREAD = 500


@dataclass(frozen=True)
class Stamps:
    """Images of unit sources. A lane at `phase` t, from -1 to 1, sees sum_k values[k] t^k."""

    boxes: Array
    """[star, 4], int64: x0, x1, y0, y1, the ends excluded."""
    values: Array
    """[1 or 3, entry], float32: the boxes' pixels, row by row, one star after another."""
    negligible: Array | float = 0.0
    """[star]: where a term in t is smaller than this, products leave it out."""

    def __len__(self) -> int:
        return len(self.boxes)

    @cached_property
    def starts(self) -> Array:
        return box_starts(self.boxes)

    @cached_property
    def _fields(self) -> tuple[Array, Array]:
        return np.ascontiguousarray(self.boxes), np.ascontiguousarray(self.values[0], np.float32)

    @cached_property
    def _tiles(self) -> dict[tuple[int, ...], Tiles]:
        return {}

    def _tiled(self, image: Array) -> Tiles:
        if image.shape not in self._tiles:
            negligible = self.negligible + np.zeros(len(self))
            self._tiles[image.shape] = Tiles.of(self.boxes, self.values, negligible, image.shape)
        return self._tiles[image.shape]

    def draw(self, flux: Array, image: Array, phase: Array = _MIDDLE) -> None:
        """Add stars of `flux` [star, lane] to `image` [y, x, lane]. A lone lane has phase 0."""
        if image.shape[2] == 1:
            return _draw(
                *self._fields, flux[:, 0].astype(np.float32), image.reshape(image.shape[:2])
            )
        terms = blank(len(self.values), len(self))
        terms[0] = flux
        for power in range(1, len(terms)):
            np.multiply(terms[power - 1], phase, out=terms[power])
        return self._tiled(image).draw(terms, image)

    def collect(self, image: Array, phase: Array = _MIDDLE) -> Array:
        """The adjoint of `draw`: each stamp's product with `image`, [star, lane]."""
        if image.shape[2] == 1:
            return _collect(*self._fields, image.reshape(image.shape[:2]))[:, None]
        terms = blank(len(self.values), len(self))
        self._tiled(image).collect(image, terms)
        for power in range(len(terms) - 1, 0, -1):
            terms[power - 1] += terms[power] * phase
        return np.asarray(terms[0])

    def squared(self) -> Stamps:
        """The squares at phase 0, with which `collect` gives the normal matrix's diagonal."""
        return replace(self, values=self.values[:1] ** 2)

    def normal(self, weights: Array) -> Any:
        """A' W A at phase 0 for one image of `weights` [y, x], as a float32 CSR matrix in which
        each row begins with its diagonal."""
        order = np.argsort(self.boxes[:, 2], kind="stable")
        fields = self.boxes[order], self.starts[order], padded(self.values[0])
        rows, columns = _pairs(fields[0])
        sums = np.empty(len(rows), np.float32)
        largest, image = np.diff(self.starts).max(initial=0), (padded(weights), weights.shape[1])

        def work(start: int, stop: int) -> None:
            own = slice(*np.searchsorted(rows, np.array([start, stop], rows.dtype)))
            weighted = np.zeros(largest + LANES, np.float32)
            _overlaps(*fields, *image, rows[own], columns[own], weighted, sums[own])

        share_out(work, len(self), _STARS_A_THREAD)
        entries = _mirrored(rows, columns, sums, order.astype(np.int32))
        return sparse.csr_array(entries, shape=(len(self),) * 2)


def join(*parts: Stamps) -> Stamps:
    """Several sets of columns side by side."""
    return Stamps(np.vstack([p.boxes for p in parts]), np.hstack([p.values for p in parts]))


def boxes_around(xy: Array, radius: Array | float, shape: tuple[int, ...]) -> Array:
    """The pixels within `radius` of `xy` [star, 2] along each axis, cut to an image's `shape`.

    `radius` is a number, [star], or [star or 1, 2] for x and y.
    """
    reach = np.reshape(radius, (-1, 1)) if np.ndim(radius) < 2 else radius
    size = np.array([shape[1], shape[0]])
    low = np.clip(np.ceil(xy - reach), 0, size)
    high = np.clip(np.floor(xy + reach) + 1, low, size)
    return np.stack([low[:, 0], high[:, 0], low[:, 1], high[:, 1]], axis=1).astype(np.int64)


def box_starts(boxes: Array) -> Array:
    """[star + 1]: where each box begins among the values."""
    areas = (boxes[:, 1] - boxes[:, 0]) * (boxes[:, 3] - boxes[:, 2])
    return np.concatenate([[0], np.cumsum(areas)])


def places(boxes: Array) -> tuple[Array, Array, Array]:
    """The star, x and y of each stored entry."""
    starts = box_starts(boxes)
    star = np.repeat(np.arange(len(boxes)), np.diff(starts))
    y, x = np.divmod(np.arange(starts[-1]) - starts[star], (boxes[:, 1] - boxes[:, 0])[star])
    return star, x + boxes[star, 0], y + boxes[star, 2]


def _pairs(boxes: Array) -> tuple[Array, Array]:
    """The boxes that meet, each pair once. `boxes` are sorted by their lower edge."""
    left, right = (np.ascontiguousarray(boxes[:, side], np.int32) for side in (0, 1))
    last = np.searchsorted(boxes[:, 2], boxes[:, 3])
    count = _meet(left, right, last, np.empty((2, 0), np.int32))
    pairs = np.empty((2, count + 1), np.int32)
    _meet(left, right, last, pairs)
    return pairs[0, :count], pairs[1, :count]


@kernel
def _meet(left: Array, right: Array, last: Array, pairs: Array) -> int:
    count = 0
    for a in range(len(left)):
        for b in range(np.uint64(a), np.uint64(last[a])):
            if pairs.size:
                pairs[0, np.uint64(count)], pairs[1, np.uint64(count)] = a, b
            count += max(left[a], left[b]) < min(right[a], right[b])
    return count


@kernel
def _overlaps(
    boxes: Array,
    starts: Array,
    values: Array,
    weights: Array,
    width: int,
    rows: Array,
    columns: Array,
    weighted: Array,
    sums: Array,
) -> None:
    """The pairs' weighted products. Each row begins with its diagonal."""
    for pair in range(len(rows)):
        a, b = rows[pair], columns[pair]
        left, bottom = boxes[a, 0], boxes[a, 2]
        wide, other_wide = boxes[a, 1] - left, boxes[b, 1] - boxes[b, 0]
        for y in range(boxes[a, 3] - bottom if a == b else 0):
            for x in range(0, wide, LANES):
                trust = load_run(weights, (bottom + y) * width + left + x)
                light = load_run(values, starts[a] + y * wide + x)
                store_run(weighted, y * wide + x, multiply(trust, light))
        total, stop = 0.0, min(boxes[a, 1], boxes[b, 1])
        for x in range(max(left, boxes[b, 0]), stop, LANES):
            own, other = (boxes[b, 2] - bottom) * wide + x - left, starts[b] + x - boxes[b, 0]
            run = spread(0)
            for y in range(min(boxes[a, 3], boxes[b, 3]) - boxes[b, 2]):
                light = load_run(values, other + y * other_wide)
                run = multiply_add(load_run(weighted, own + y * wide), light, run)
            total += add_up(first(run, stop - x))
        sums[pair] = total


@kernel
def _mirrored(rows: Array, columns: Array, sums: Array, order: Array) -> tuple[Array, Array, Array]:
    """The fields of a symmetric CSR matrix, from its upper half with the indices in `order`."""
    starts = np.ones(len(order) + 1, np.int32)
    for pair in range(len(rows)):
        if rows[pair] != columns[pair]:
            starts[order[rows[pair]] + 1] += 1
            starts[order[columns[pair]] + 1] += 1
    starts[:] = np.cumsum(starts) - 1
    values, indices = np.zeros(starts[-1], np.float32), np.empty(starts[-1], np.int32)
    indices[starts[:-1]], ends = np.arange(len(order)), starts[:-1] + 1
    for pair in range(len(rows)):
        a, b = order[rows[pair]], order[columns[pair]]
        if a == b:
            values[starts[a]] = sums[pair]
        else:
            values[ends[a]] = values[ends[b]] = sums[pair]
            indices[ends[a]], indices[ends[b]] = b, a
            ends[a] += 1
            ends[b] += 1
    return values, indices, starts


@kernel
def _draw(boxes: Array, values: Array, flux: Array, image: Array) -> None:
    at = np.uint64(0)
    for star in range(len(boxes)):
        left, width = np.uint64(boxes[star, 0]), np.uint64(boxes[star, 1] - boxes[star, 0])
        light = flux[star]
        for y in range(np.uint64(boxes[star, 2]), np.uint64(boxes[star, 3])):
            for x in range(width):
                image[y, left + x] += light * values[at + x]
            at += width


@kernel
def _collect(boxes: Array, values: Array, image: Array) -> Array:
    sums, at = np.zeros(len(boxes), np.float32), np.uint64(0)
    for star in range(len(boxes)):
        left, width = np.uint64(boxes[star, 0]), np.uint64(boxes[star, 1] - boxes[star, 0])
        total = np.float32(0)
        for y in range(np.uint64(boxes[star, 2]), np.uint64(boxes[star, 3])):
            for x in range(width):
                total += image[y, left + x] * values[at + x]
            at += width
        sums[star] = total
    return sums
