"""Stars drawn from the PSF's tables: whole images with all their wings, and the solver's stamps."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import fft

from skysieve.core.arrays import Array
from skysieve.core.jit import kernel
from skysieve.core.numerics import spline_taps
from skysieve.stars.psf import parameters as par
from skysieve.stars.psf.form import Form
from skysieve.stars.psf.tables import Grid, Table
from skysieve.stars.solver.lanes import (
    LANES,
    first,
    load_run,
    multiply_add,
    padded,
    spread,
    store_run,
)
from skysieve.stars.solver.stamps import box_starts, boxes_around, places

_SHIFT = 2e-3
"""Pixels, for derivatives by position."""


@dataclass(frozen=True)
class Psf:
    """A star's PSF is the first table, plus the others times polynomials in its position."""

    grid: Grid
    shape: tuple[int, ...]
    tables: list[Table]
    polynomials: Array
    """[table, term], in the terms of `field_terms`. A last table that has none is the second
    derivative by the width."""

    @classmethod
    def of(cls, form: Form, shape: tuple[int, ...]) -> Psf:
        psf = Psf.uniform(form.table, form.grid, shape)
        if not (field := form.values[par.FIELD]).any():
            return psf
        changes = [form.derivative(index) for index in par.VARYING]
        slopes = np.pad(field.reshape(len(changes), -1), ((0, 0), (1, 0)))
        tables = [*psf.tables, *changes, form.curvature_by_width()]
        return Psf(form.grid, shape, tables, np.vstack([psf.polynomials, slopes]))

    @classmethod
    def uniform(cls, table: Table, grid: Grid, shape: tuple[int, ...]) -> Psf:
        return Psf(grid, shape, [table], np.eye(1, par.FIELD_TERMS + 1))

    def image(self, xy: Array, flux: Array, exact: int | None = None) -> Array:
        """[y, x], float64: stars at `xy` [star, 2], out to the grid's reach.

        If `exact` is given, only that many of the brightest get the fine table.
        """
        image = np.zeros(self.shape)
        if not len(xy):
            return image
        best = np.sort(np.argsort(-flux)[:exact])
        for table, share in self._shares(xy):
            image += cores(table.fine, self.grid, self.shape, xy[best], (flux * share)[best])
            image += _wings(table.coarse, self.shape, xy, flux * share)
        return image

    def stamps(self, xy: Array, boxes: Array) -> Array:
        """The values of `Stamps` for unit stars, [entry]. Boxes must be within the grid's reach."""
        starts = box_starts(boxes)
        values = np.zeros(starts[-1] + LANES, np.float32)
        widths = boxes[:, 1] - boxes[:, 0]
        origins = starts[:-1] - boxes[:, 2] * widths - boxes[:, 0]
        self._fill(xy, np.ones(len(xy)), boxes, origins, widths, values)
        return values[:-LANES]

    def beyond(self, xy: Array, flux: Array, boxes: Array) -> Array:
        """[y, x]: the light that falls outside the stars' boxes."""
        inside, rows = padded(np.zeros(self.shape)), np.full(len(xy), self.shape[1])
        self._fill(xy, flux, boxes, 0 * rows, rows, inside)
        return np.asarray(self.image(xy, flux) - inside[:-LANES].reshape(self.shape))

    def slopes(self, xy: Array, boxes: Array) -> list[Array]:
        """The derivatives of `stamps` by x and by y on the sky."""
        centred, steps = self.stamps(xy, boxes), np.diag(_SHIFT / np.array(self.grid.spaxel))
        return [(self.stamps(xy + step, boxes) - centred) / _SHIFT for step in steps]

    @property
    def each_pointing(self) -> list[Psf]:
        return [self]

    def central(self, radius: int, place: tuple[float, float] | None = None) -> Array:
        """[y, x]: a unit star on the middle spaxel, as at `place` or else on average."""
        size, middle, table = 2 * radius + 1, np.full((1, 2), float(radius)), self.tables[0]
        if place is not None:
            terms = [(each, share[0]) for each, share in self._shares(np.array([place]))]
            table = Table(
                *(
                    np.sum([getattr(t, part) * n for t, n in terms], axis=0)
                    for part in ("coarse", "fine")
                )
            )
        alone = Psf.uniform(table, self.grid, (size, size))
        return alone.stamps(middle, np.array([[0, size, 0, size]])).reshape(size, size)

    def _fill(
        self, xy: Array, flux: Array, boxes: Array, origins: Array, widths: Array, out: Array
    ) -> None:
        inner = boxes_around(xy, np.array([self.grid.core_spaxels]), self.shape)
        inner[:, ::2] = np.maximum(inner[:, ::2], boxes[:, ::2])
        inner[:, 1::2] = np.minimum(inner[:, 1::2], boxes[:, 1::2])
        for table, share in self._shares(xy):
            _paint(table.coarse, (1, 1), xy, flux * share, boxes, origins, widths, out)
            _paint(
                table.fine, self.grid.oversampling, xy, flux * share, inner, origins, widths, out
            )

    def _shares(self, xy: Array) -> list[tuple[Table, Array]]:
        if len(self.tables) == 1:
            return [(self.tables[0], np.ones(len(xy)))]
        shares = self.polynomials @ par.field_terms(np.clip(xy, 0, self.shape[::-1]), self.shape).T
        return list(zip(self.tables, [*shares, shares[1] ** 2 / 2], strict=True))


@dataclass(frozen=True)
class Mosaic(Psf):
    """Each spaxel sees every star through the PSF of its own pointing."""

    regions: Array
    """[y, x]: indices in `pointings`."""
    pointings: list[Psf]

    @classmethod
    def across(cls, form: Form, regions: Array) -> Mosaic:
        forms = [
            replace(form, values=par.in_region(form.values, n)) for n in range(regions.max() + 1)
        ]
        first, *_ = pointings = [Psf.of(each, regions.shape) for each in forms]
        return cls(first.grid, first.shape, first.tables, first.polynomials, regions, pointings)

    @property
    def each_pointing(self) -> list[Psf]:
        return self.pointings

    def image(self, xy: Array, flux: Array, exact: int | None = None) -> Array:
        images = [psf.image(xy, flux, exact) for psf in self.pointings]
        return np.asarray(np.choose(self.regions, images))

    def stamps(self, xy: Array, boxes: Array) -> Array:
        _, x, y = places(boxes)
        values = [psf.stamps(xy, boxes) for psf in self.pointings]
        return np.asarray(np.choose(self.regions[y, x], values))

    def beyond(self, xy: Array, flux: Array, boxes: Array) -> Array:
        images = [psf.beyond(xy, flux, boxes) for psf in self.pointings]
        return np.asarray(np.choose(self.regions, images))


def cores(fine: Array, grid: Grid, shape: tuple[int, ...], xy: Array, flux: Array) -> Array:
    """[y, x]: stars drawn with a fine table alone."""
    image, rows = padded(np.zeros(shape)), np.full(len(xy), shape[1])
    boxes = boxes_around(xy, np.array([grid.core_spaxels]), shape)
    _paint(fine, grid.oversampling, xy, flux, boxes, 0 * rows, rows, image)
    return image[:-LANES].reshape(shape)


def convolve(image: Array, kernel: Array, border: int) -> Array:
    """Convolve with a centred kernel, and cut `border` pixels from each side (or add, if < 0)."""
    half = len(kernel) // 2
    # Light may wrap around, as long as it lands on pixels that are cut off.
    size = [fft.next_fast_len(max(n, n + half - border, len(kernel)), True) for n in image.shape]
    whole = fft.irfft2(fft.rfft2(image, size) * fft.rfft2(kernel, size), size)
    rows, columns = (np.arange(half + border, half + n - border) for n in image.shape)
    return np.asarray(whole.take(rows, 0, mode="wrap").take(columns, 1, mode="wrap"))


def _wings(coarse: Array, shape: tuple[int, ...], xy: Array, flux: Array) -> Array:
    """Stars drawn with a coarse table: spread over their four nearest knots, then convolved."""
    beyond = max(-xy.min(), (xy - shape[::-1]).max(), 0)
    border = int(beyond) + 3
    height, width = shape[0] + 2 * border, shape[1] + 2 * border
    (first_x, along_x), (first_y, along_y) = (spline_taps(at + border) for at in xy.T)
    knots = (first_y * width + first_x)[:, None, None] + np.add.outer(width * np.r_[:4], np.r_[:4])
    light = (flux[:, None] * along_y)[:, :, None] * along_x[:, None, :]
    points = np.bincount(knots.ravel(), light.ravel(), height * width).reshape(height, width)
    return convolve(points.astype(np.float32), coarse.astype(np.float32), border)


def _paint(
    table: Array,
    step: tuple[int, int],
    xy: Array,
    flux: Array,
    boxes: Array,
    origins: Array,
    widths: Array,
    out: Array,
) -> None:
    """Add each star's box to a `padded` array, with pixel (x, y) at origin + y * width + x."""
    steps, shape = np.array(step), np.array(table.shape[::-1])
    width, height = sizes = -(-shape // steps)
    whole_table = np.pad(table.astype(np.float32), [(0, n) for n in (sizes * steps - shape)[::-1]])
    # Sorted by phase, the knots that successive pixels need lie side by side.
    phases = padded(whole_table.reshape(height, step[1], width, step[0]).transpose(1, 3, 0, 2))
    knot, taps = spline_taps(shape // 2 + steps * (boxes[:, ::2] - xy))
    whole, phase = np.divmod(knot[..., None] + np.arange(4), steps[:, None])
    offsets = phase * np.array([[1], [step[0]]]) * width * height + whole * np.array([[1], [width]])
    taps[:, 1] *= flux[:, None]
    offsets, taps = np.ascontiguousarray(offsets), np.ascontiguousarray(taps, np.float32)
    _interpolate(phases, int(width), offsets, taps, boxes, origins, widths, out)


@kernel
def _interpolate(
    table: Array,
    size: int,
    offsets: Array,
    taps: Array,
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
                total = multiply_add(first(total, x1 - x0 - x), spread(1), load_run(out, target))
                store_run(out, target, total)
