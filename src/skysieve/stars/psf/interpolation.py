"""Stars interpolated from spline tables, box by box."""

from collections.abc import Sequence

import numpy as np

from skysieve.core.arrays import Array
from skysieve.core.jit import kernel
from skysieve.core.numerics import spline_taps
from skysieve.stars.solver.lanes import LANES, first, load_run, multiply_add, spread, store_run
from skysieve.stars.solver.stamps import boxes_around

_NEGLIGIBLE = 1e-20
"""Smaller values would give products that underflow, which are a hundred times slower."""


class Splines:
    """Centred tables [y, x] of one shape, with `step` (x, y) knots to a spaxel."""

    def __init__(self, tables: Sequence[Array] | Array, step: tuple[int, int]) -> None:
        count, (rows, columns) = len(tables), tables[0].shape
        self._steps, self._middle = np.array(step), np.array([columns, rows]) // 2
        width, height = self._size = -(-columns // step[0]), -(-rows // step[1])
        whole = np.zeros((count, height * step[1], width * step[0]), np.float32)
        whole[:, :rows, :columns] = tables
        whole *= np.abs(whole) > _NEGLIGIBLE
        # Sorted by phase, the knots that successive pixels need lie side by side.
        phases = whole.reshape(count, height, step[1], width, step[0]).transpose(0, 2, 4, 1, 3)
        self._phases = np.zeros((count, whole[0].size + LANES), np.float32)
        self._phases[:, :-LANES] = phases.reshape(count, -1)

    def paint(
        self,
        xy: Array,
        light: Array,
        boxes: Array,
        origins: Array,
        widths: Array,
        out: Array,
        along: int | None = None,
    ) -> None:
        """Add stars of `light` [table, star] to their boxes in a `padded` array, which has pixel
        (x, y) at origin + y * width + x. If `out` has rows, each table goes to its own.

        With `along`, it is their derivative by that coordinate of `xy`.
        """
        (width, height), steps = self._size, self._steps
        knot, taps = spline_taps(self._middle + steps * (boxes[:, ::2] - xy), np.r_[:2] == along)
        light = light if along is None else -steps[along] * light
        whole, phase = np.divmod(knot[..., None] + np.arange(4), steps[:, None])
        offsets = phase * np.array([[1], [steps[0]]]) * width * height + whole * [[1], [width]]
        offsets, taps = np.ascontiguousarray(offsets), np.ascontiguousarray(taps, np.float32)
        light = np.ascontiguousarray(light * (np.abs(light) > _NEGLIGIBLE), np.float32)
        for index, table in enumerate(self._phases):
            own, target = light[index % len(light)], out[index] if out.ndim > 1 else out
            _interpolate(table, width, offsets, taps, own, boxes, origins, widths, target)

    def image(
        self, xy: Array, light: Array, radius: tuple[int, int], shape: tuple[int, ...]
    ) -> Array:
        """[y, x]: stars of `light` [table, star], out to `radius` (x, y)."""
        return self._on_images((), xy, light, radius, shape)

    def images(
        self, xy: Array, flux: Array, radius: tuple[int, int], shape: tuple[int, ...]
    ) -> Array:
        """[table, y, x]: the same stars, with each table."""
        return self._on_images((len(self._phases),), xy, flux[None], radius, shape)

    def _on_images(
        self,
        count: tuple[int, ...],
        xy: Array,
        light: Array,
        radius: tuple[int, int],
        shape: tuple[int, ...],
    ) -> Array:
        out = np.zeros((*count, shape[0] * shape[1] + LANES), np.float32)
        boxes, rows = boxes_around(xy, np.array([radius]), shape), np.full(len(xy), shape[1])
        self.paint(xy, light, boxes, 0 * rows, rows, out)
        return out[..., :-LANES].reshape(*count, *shape)


@kernel
def _interpolate(
    table: Array,
    size: int,
    offsets: Array,
    taps: Array,
    light: Array,
    boxes: Array,
    origins: Array,
    widths: Array,
    out: Array,
) -> None:
    for star in range(len(boxes)):
        x0, x1, y0, y1 = boxes[star, 0], boxes[star, 1], boxes[star, 2], boxes[star, 3]
        for x in range(0, x1 - x0, LANES):
            for y in range(y0, y1):
                total = spread(0)
                for row in range(4):
                    start, line = offsets[star, 1, row] + (y - y0) * size + x, spread(0)
                    for column in range(4):
                        knots = load_run(table, start + offsets[star, 0, column])
                        line = multiply_add(spread(taps[star, 0, column]), knots, line)
                    total = multiply_add(spread(taps[star, 1, row]), line, total)
                target = origins[star] + y * widths[star] + x0 + x
                total = multiply_add(
                    first(total, x1 - x0 - x), spread(light[star]), load_run(out, target)
                )
                store_run(out, target, total)
