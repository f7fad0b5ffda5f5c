"""The background's columns: a cubic B-spline surface, and a few templates of free amplitude."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from skysieve.core.arrays import Array
from skysieve.core.jit import kernel
from skysieve.core.numerics import spline_matrix, spline_taps
from skysieve.stars.solver.lanes import (
    LANES,
    add_up,
    alone,
    blank,
    first,
    load,
    load_run,
    multiply,
    multiply_add,
    padded,
    shared,
    spread,
    store,
    weight,
)
from skysieve.stars.solver.stamps import Stamps

_CLOSEST_KNOTS = 2.0
"""In FWHM. A finer surface could imitate a star."""
_FEWEST_CELLS, _MOST_CELLS = 36, 1200


def knot_spacings(shape: tuple[int, ...], fwhm: float, chosen: float | None) -> list[float]:
    """The spacings to try, in pixels, the widest first."""
    side = np.sqrt(np.prod(shape))
    closest = side / np.sqrt(_MOST_CELLS)
    if chosen is not None:
        return [max(chosen, closest)]
    closest = max(closest, _CLOSEST_KNOTS * max(fwhm, 2))
    halvings = max(0, round(np.log2(side / np.sqrt(_FEWEST_CELLS) / closest) - 0.25))
    return [closest * 2.0**power for power in range(halvings, -1, -1)]


@dataclass(frozen=True)
class Surface:
    """Coefficients are [knot along y * knot along x + template]."""

    templates: Array
    """[template, y, x], float32. It gives the image's shape even if there are none."""
    spacing: float
    """The greatest distance between knots, in pixels."""

    @cached_property
    def _places(self) -> list[Array]:
        """Each row's, then each column's, position in units of the knots' spacing."""
        sizes = self.templates.shape[1:]
        return [1 + (np.arange(n) + 0.5) / n * np.ceil(n / self.spacing) for n in sizes]

    @cached_property
    def knots(self) -> tuple[int, int]:
        return int(self._places[0][-1]) + 3, int(self._places[1][-1]) + 3

    @cached_property
    def _taps(self) -> tuple[Array, Array, Array, Array]:
        (first_y, along_y), (first_x, along_x) = map(spline_taps, self._places)
        return first_y, along_y.astype(np.float32), first_x, along_x.astype(np.float32)

    @cached_property
    def _bases(self) -> list[Array]:
        return [
            spline_matrix(at, count) for at, count in zip(self._places, self.knots, strict=True)
        ]

    def __len__(self) -> int:
        return self.knots[0] * self.knots[1] + len(self.templates)

    def image(self, coefficients: Array) -> Array:
        """The spline alone, [y, x], for one vector of coefficients."""
        grid = coefficients[: len(self) - len(self.templates)].reshape(self.knots)
        return np.asarray(self._bases[0] @ grid @ self._bases[1].T)

    def draw(self, coefficients: Array, image: Array, add: bool) -> None:
        """Add to, or else overwrite, `image` [y, x, lane]."""
        if image.shape[2] > 1:
            _draw(*self._taps, self.templates, coefficients, blank(self.knots[1]), add, image)
            return
        amplitudes = coefficients[len(self) - len(self.templates) :, 0]
        light = self.image(coefficients) + np.tensordot(amplitudes, self.templates, 1)
        image[..., 0] = light + image[..., 0] if add else light

    def weigh_and_collect(
        self, residual: Array, step: Array, weights: Array, scratch: Array
    ) -> Array:
        """Add `step` [lane] times `scratch` to `residual`, then put `residual * weights` in
        `scratch` and return the adjoint of `draw` applied to it. One pass does all three."""
        if residual.shape[2] == 1:
            residual += step * scratch
            image = np.multiply(residual, weights, out=scratch)[..., 0]
            splines = self._bases[0].T @ image @ self._bases[1]
            return alone(np.append(splines, np.tensordot(self.templates, image, 2)))
        sums, line = blank(len(self)), blank(self.knots[1])
        _collect(*self._taps, self.templates, residual, step, shared(weights), scratch, line, sums)
        return sums

    def normal(self, weights: Array) -> Array:
        """B' W B for one image of `weights`."""
        (rows, columns), (along_y, along_x) = self.knots, self._bases
        # Only splines within three knots of each other overlap.
        (y, other_y), (x, other_x) = (
            np.nonzero(np.tri(n, k=3) * np.tri(n, k=3).T) for n in self.knots
        )
        sums = (
            (along_y[:, y] * along_y[:, other_y]).T
            @ weights
            @ (along_x[:, x] * along_x[:, other_x])
        )
        normal, splines = np.zeros((len(self),) * 2), rows * columns
        normal[np.add.outer(columns * y, x), np.add.outer(columns * other_y, other_x)] = sums
        weighted = self.templates.astype(float) * weights
        normal[splines:, :splines] = (along_y.T @ weighted @ along_x).reshape(-1, splines)
        normal[:splines, splines:] = normal[splines:, :splines].T
        normal[splines:, splines:] = np.tensordot(weighted, self.templates, ((1, 2), (1, 2)))
        return normal

    def coupling(self, stamps: Stamps, weights: Array) -> Any:
        """A' W B at phase 0, as a float32 CSR matrix [star, coefficient]."""
        images = padded(np.concatenate([weights[None], weights * self.templates]))
        fields = np.ascontiguousarray(stamps.boxes), stamps.starts, padded(stamps.values[0])
        (first_y, along_y, first_x, _), columns = self._taps, padded(self._bases[1].T)
        (x0, x1, y0, y1), count = stamps.boxes.T, len(self.templates)
        high, wide = (
            first.take(stop - 1, mode="clip") - first.take(start, mode="clip") + 4
            for first, start, stop in ((first_y, y0, y1), (first_x, x0, x1))
        )
        sizes = (high * wide + count) * (np.diff(stamps.starts) > 0)
        ends = np.cumsum(np.r_[0, sizes], dtype=np.int32)
        entries = np.zeros(ends[-1], np.float32), np.empty(ends[-1], np.int32), ends
        lines = blank(self.knots[0] + count)
        _couple(first_y, along_y, first_x, columns, images, *fields, lines, *entries)
        return sparse.csr_array(entries, shape=(len(stamps), len(self)))

    def bending(self) -> Array:
        """The thin-plate energy as a matrix. Planes and templates cost nothing."""
        y, x = ([np.diff(np.eye(n), order, axis=0) for order in range(3)] for n in self.knots)
        terms = ((y[2], x[0], 1), (y[1], x[1], 2), (y[0], x[2], 1))
        energy: Any = sum(
            count * sparse.kron(sparse.csr_array(a.T @ a), b.T @ b, "csr") for a, b, count in terms
        )
        return np.pad(energy.toarray(), (0, len(self.templates)))


@kernel
def _draw(
    first_y: Array,
    along_y: Array,
    first_x: Array,
    along_x: Array,
    templates: Array,
    coefficients: Array,
    line: Array,
    add: bool,
    image: Array,
) -> None:
    count, height, width = templates.shape
    columns, splines = len(line), len(coefficients) - count
    for y in range(height):
        for knot in range(columns):
            total = spread(0)
            for tap in range(4):
                term = load(coefficients, (first_y[y] + tap) * columns + knot)
                total = multiply_add(spread(along_y[y, tap]), term, total)
            store(line, knot, total)
        for x in range(width):
            total = load(image, y * width + x) if add else spread(0)
            for tap in range(4):
                total = multiply_add(spread(along_x[x, tap]), load(line, first_x[x] + tap), total)
            for k in range(count):
                term = load(coefficients, splines + k)
                total = multiply_add(spread(templates[k, y, x]), term, total)
            store(image, y * width + x, total)


@kernel
def _collect(
    first_y: Array,
    along_y: Array,
    first_x: Array,
    along_x: Array,
    templates: Array,
    residual: Array,
    step: Array,
    weights: Array,
    scratch: Array,
    line: Array,
    sums: Array,
) -> None:
    count, height, width = templates.shape
    columns, splines, length = len(line), len(sums) - count, load(step, 0)
    for y in range(height):
        a = b = c = d = spread(0)
        for x in range(width):
            pixel = y * width + x
            light = multiply_add(length, load(scratch, pixel), load(residual, pixel))
            store(residual, pixel, light)
            light = multiply(light, weight(weights, pixel))
            store(scratch, pixel, light)
            a = multiply_add(spread(along_x[x, 0]), light, a)
            b = multiply_add(spread(along_x[x, 1]), light, b)
            c = multiply_add(spread(along_x[x, 2]), light, c)
            d = multiply_add(spread(along_x[x, 3]), light, d)
            for knot in range(first_x[x], first_x[x + 1] if x + 1 < width else columns):
                store(line, knot, a)
                a, b, c, d = b, c, d, spread(0)
        for k in range(count):
            total = load(sums, splines + k)
            for x in range(width):
                light = load(scratch, y * width + x)
                total = multiply_add(spread(templates[k, y, x]), light, total)
            store(sums, splines + k, total)
        for knot in range(columns):
            for tap in range(4):
                at = (first_y[y] + tap) * columns + knot
                light = multiply_add(spread(along_y[y, tap]), load(line, knot), load(sums, at))
                store(sums, at, light)


@kernel
def _couple(
    first_y: Array,
    along_y: Array,
    first_x: Array,
    along_x: Array,
    images: Array,
    boxes: Array,
    starts: Array,
    values: Array,
    lines: Array,
    sums: Array,
    indices: Array,
    ends: Array,
) -> None:
    """`images` are the weights, then the weighted templates. `along_x` is [knot, x]."""
    height, width, rows, columns = len(first_y), len(first_x), first_y[-1] + 4, first_x[-1] + 4
    for star in range(len(boxes)):
        x0, x1, y0, y1 = boxes[star, 0], boxes[star, 1], boxes[star, 2], boxes[star, 3]
        for x in range(x0, x1 if y1 > y0 else x0, LANES):
            for y in range(y0, y1):
                light = first(
                    load_run(values, starts[star] + (y - y0) * (x1 - x0) + x - x0), x1 - x
                )
                weighted = multiply(light, load_run(images, y * width + x))
                for tap in range(4):
                    at = first_y[y] + tap
                    store(
                        lines, at, multiply_add(spread(along_y[y, tap]), weighted, load(lines, at))
                    )
                for at in range(rows, len(lines)):
                    template = load_run(images, ((1 + at - rows) * height + y) * width + x)
                    store(lines, at, multiply_add(template, light, load(lines, at)))
            for row in range(first_y[y0], first_y[y1 - 1] + 4):
                own = (
                    ends[star]
                    + (row - first_y[y0]) * (first_x[x1 - 1] - first_x[x0] + 4)
                    - first_x[x0]
                )
                for knot in range(first_x[x], first_x[min(x1, x + LANES) - 1] + 4):
                    run = multiply(load(lines, row), load_run(along_x, knot * width + x))
                    sums[own + knot] += add_up(run)
                    indices[own + knot] = row * columns + knot
                store(lines, row, spread(0))
            for at in range(rows, len(lines)):
                own = ends[star + 1] + at - len(lines)
                sums[own] += add_up(load(lines, at))
                indices[own] = rows * columns + at - rows
                store(lines, at, spread(0))
