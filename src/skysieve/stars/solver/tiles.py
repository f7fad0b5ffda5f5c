"""The design matrix in squares of 2 by 2 pixels, for products with `LANES` planes at a time.

A square's pixels stay in registers while every stamp that covers it goes by, so a product touches
each pixel once, and runs at the speed of the processor's multipliers.
"""

from dataclasses import dataclass

import numpy as np

from skysieve.core.arrays import Array
from skysieve.core.jit import kernel
from skysieve.stars.solver.lanes import load, multiply_add, spread, store


@dataclass(frozen=True)
class Tiles:
    """A piece is one term of one stamp in one square. Squares are counted row by row."""

    starts: Array
    """[square + 1]: where each one's pieces begin."""
    columns: Array
    """[piece]: term * stars + star."""
    values: Array
    """[piece, 4]."""

    @classmethod
    def of(cls, boxes: Array, values: Array, negligible: Array, shape: tuple[int, ...]) -> Tiles:
        """From the fields of `Stamps`, for images of this shape."""
        across = (shape[1] + 1) // 2
        starts = np.zeros((shape[0] + 1) // 2 * across + 2, np.int64)
        boxes, values = np.ascontiguousarray(boxes), np.ascontiguousarray(values, np.float32)
        # The first pass counts each square's pieces, and the second puts them in their places.
        _cut(boxes, values, negligible, across, starts[2:], *_room(0))
        np.cumsum(starts, out=starts)
        columns, pieces = _room(starts[-1])
        _cut(boxes, values, negligible, across, starts[1:], columns, pieces)
        return cls(starts[:-1], columns, pieces)

    def draw(self, amplitudes: Array, image: Array) -> None:
        """Add `amplitudes` [column, lane] of the columns to `image` [y, x, lane]."""
        _draw(self.starts, self.columns, self.values, amplitudes, image)

    def collect(self, image: Array, sums: Array) -> None:
        """Add the columns' products with `image` to `sums` [column, lane]."""
        _collect(self.starts, self.columns, self.values, image, sums)


def _room(pieces: int) -> tuple[Array, Array]:
    return np.empty(pieces, np.uint32), np.empty((pieces, 4), np.float32)


@kernel
def _cut(
    boxes: Array,
    values: Array,
    negligible: Array,
    across: int,
    cursors: Array,
    columns: Array,
    pieces: Array,
) -> None:
    start, zero = 0, np.float32(0)
    for star in range(len(boxes)):
        x0, x1, y0, y1 = boxes[star, 0], boxes[star, 1], boxes[star, 2], boxes[star, 3]
        width, stop = x1 - x0, start + (x1 - x0) * (y1 - y0)
        for term in range(len(values) if stop > start else 0):
            own, least = values[term], negligible[star] if term else 0.0
            for y in range(y0 & -2, y1, 2):
                for x in range(x0 & -2, x1, 2):
                    if term or len(columns):
                        at = start + (y - y0) * width + x - x0
                        a = own[np.uint64(at)] if y >= y0 and x >= x0 else zero
                        b = own[np.uint64(at + 1)] if y >= y0 and x + 1 < x1 else zero
                        c = own[np.uint64(at + width)] if y + 1 < y1 and x >= x0 else zero
                        d = own[np.uint64(at + width + 1)] if y + 1 < y1 and x + 1 < x1 else zero
                        if abs(a) + abs(b) + abs(c) + abs(d) < 4 * least:
                            continue
                    square = np.uint64((y >> 1) * across + (x >> 1))
                    if len(columns):
                        to = np.uint64(cursors[square])
                        columns[to] = term * len(boxes) + star
                        pieces[to, 0], pieces[to, 1], pieces[to, 2], pieces[to, 3] = a, b, c, d
                    cursors[square] += 1
        start = stop


@kernel
def _draw(starts: Array, columns: Array, values: Array, amplitudes: Array, image: Array) -> None:
    (height, width, _), square = image.shape, 0
    for y in range(0, height, 2):
        for x in range(0, width, 2):
            # At an odd edge the missing pixels stand for their neighbours, which are stored last.
            at, right, up = y * width + x, min(1, width - 1 - x), width * min(1, height - 1 - y)
            a, b = load(image, at), load(image, at + right)
            c, d = load(image, at + up), load(image, at + up + right)
            for piece in range(np.uint64(starts[square]), np.uint64(starts[square + 1])):
                amplitude = load(amplitudes, columns[piece])
                a = multiply_add(spread(values[piece, 0]), amplitude, a)
                b = multiply_add(spread(values[piece, 1]), amplitude, b)
                c = multiply_add(spread(values[piece, 2]), amplitude, c)
                d = multiply_add(spread(values[piece, 3]), amplitude, d)
            store(image, at + up + right, d)
            store(image, at + up, c)
            store(image, at + right, b)
            store(image, at, a)
            square += 1


@kernel
def _collect(starts: Array, columns: Array, values: Array, image: Array, sums: Array) -> None:
    (height, width, _), square = image.shape, 0
    for y in range(0, height, 2):
        for x in range(0, width, 2):
            at, right, up = y * width + x, min(1, width - 1 - x), width * min(1, height - 1 - y)
            a, b = load(image, at), load(image, at + right)
            c, d = load(image, at + up), load(image, at + up + right)
            for piece in range(np.uint64(starts[square]), np.uint64(starts[square + 1])):
                total = multiply_add(spread(values[piece, 0]), a, load(sums, columns[piece]))
                total = multiply_add(spread(values[piece, 1]), b, total)
                total = multiply_add(spread(values[piece, 2]), c, total)
                store(sums, columns[piece], multiply_add(spread(values[piece, 3]), d, total))
            square += 1
