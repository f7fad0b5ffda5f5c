"""Stars drawn from the PSF's tables: whole images with all their wings, and the solver's stamps."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from skysieve.core.arrays import Array
from skysieve.core.threads import meanwhile
from skysieve.stars.psf import parameters as par
from skysieve.stars.psf.convolution import Kernels, spread_over_knots
from skysieve.stars.psf.form import Form
from skysieve.stars.psf.interpolation import Splines
from skysieve.stars.psf.tables import Grid, Table
from skysieve.stars.solver.lanes import LANES, padded
from skysieve.stars.solver.stamps import box_starts, boxes_around, places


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
        with meanwhile(form.curvature_by_width) as curvature:
            changes = [form.derivative(index) for index in par.VARYING]
        slopes = np.pad(field.reshape(len(changes), -1), ((0, 0), (1, 0)))
        tables = [*psf.tables, *changes, curvature()]
        return Psf(form.grid, shape, tables, np.vstack([psf.polynomials, slopes]))

    @classmethod
    def uniform(cls, table: Table, grid: Grid, shape: tuple[int, ...]) -> Psf:
        return Psf(grid, shape, [table], np.eye(1, par.FIELD_TERMS + 1))

    def image(self, xy: Array, flux: Array, exact: int | None = None) -> Array:
        """[y, x], float64: stars at `xy` [star, 2], out to the grid's reach.

        If `exact` is given, only that many of the brightest get the fine table.
        """
        if not len(xy):
            return np.zeros(self.shape)
        best, light = np.sort(np.argsort(-flux)[:exact]), flux * self._shares(xy)
        cores = self._fine.image(xy[best], light[:, best], self.grid.core_spaxels, self.shape)
        wings = self._wings.convolve(*spread_over_knots(xy, light, self.shape))
        return np.add(cores, wings, dtype=float)

    def kept_image(self, name: str, xy: Array, flux: Array, exact: int) -> Array:
        """`image`, drawn again only if the stars of this name have changed. Do not write to it."""
        stars, kept = np.c_[xy, flux], self._images.get(name)
        if kept is None or not np.array_equal(kept[0], stars):
            kept = self._images[name] = stars, self.image(xy, flux, exact)
        return kept[1]

    def stamps(self, xy: Array, boxes: Array) -> Array:
        """The values of `Stamps` for unit stars, [entry]. Boxes must be within the grid's reach."""
        origins, widths, values = _layout(boxes)
        self._fill(xy, np.ones(len(xy)), boxes, origins, widths, values)
        return values[:-LANES]

    def beyond(self, xy: Array, flux: Array, boxes: Array) -> Array:
        """[y, x]: the light that falls outside the stars' boxes."""
        inside, rows = padded(np.zeros(self.shape)), np.full(len(xy), self.shape[1])
        self._fill(xy, flux, boxes, 0 * rows, rows, inside)
        return np.asarray(self.image(xy, flux) - inside[:-LANES].reshape(self.shape))

    def slopes(self, xy: Array, boxes: Array, along: int) -> Array:
        """The derivative of `stamps` by x (0) or y (1) on the sky, for boxes within the core."""
        origins, widths, values = _layout(boxes)
        light = self._shares(xy) / self.grid.spaxel[along]
        self._core.paint(xy, light, boxes, origins, widths, values, along)
        return values[:-LANES]

    @property
    def each_pointing(self) -> list[Psf]:
        return [self]

    def central(self, radius: int, place: tuple[float, float] | None = None) -> Array:
        """[y, x]: a unit star on the middle spaxel, as at `place` or else on average."""
        size, middle, table = 2 * radius + 1, np.full((1, 2), float(radius)), self.tables[0]
        if place is not None:
            terms = list(zip(self.tables, self._shares(np.array([place]))[:, 0], strict=True))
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
        light = flux * self._shares(xy)
        self._coarse.paint(xy, light, boxes, origins, widths, out)
        self._fine.paint(xy, light, inner, origins, widths, out)

    def _shares(self, xy: Array) -> Array:
        """[table, star]."""
        if len(self.tables) == 1:
            return np.ones((1, len(xy)))
        shares = self.polynomials @ par.field_terms(np.clip(xy, 0, self.shape[::-1]), self.shape).T
        return np.vstack([shares, shares[1] ** 2 / 2])

    @cached_property
    def _images(self) -> dict[str, tuple[Array, Array]]:
        return {}

    @cached_property
    def _coarse(self) -> Splines:
        return Splines([table.coarse for table in self.tables], (1, 1))

    @cached_property
    def _fine(self) -> Splines:
        return Splines([table.fine for table in self.tables], self.grid.oversampling)

    @cached_property
    def _core(self) -> Splines:
        tables = [table.fine + self.grid.refine(table.coarse) for table in self.tables]
        return Splines(tables, self.grid.oversampling)

    @cached_property
    def _wings(self) -> Kernels:
        return Kernels(np.array([table.coarse for table in self.tables], np.float32))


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
        return self._joined(boxes, [psf.stamps(xy, boxes) for psf in self.pointings])

    def slopes(self, xy: Array, boxes: Array, along: int) -> Array:
        return self._joined(boxes, [psf.slopes(xy, boxes, along) for psf in self.pointings])

    def beyond(self, xy: Array, flux: Array, boxes: Array) -> Array:
        images = [psf.beyond(xy, flux, boxes) for psf in self.pointings]
        return np.asarray(np.choose(self.regions, images))

    def _joined(self, boxes: Array, values: list[Array]) -> Array:
        _, x, y = places(boxes)
        return np.asarray(np.choose(self.regions[y, x], values))


def _layout(boxes: Array) -> tuple[Array, Array, Array]:
    """The origins and widths with which `Splines.paint` fills stamps, and room for them."""
    starts, widths = box_starts(boxes), boxes[:, 1] - boxes[:, 0]
    origins = starts[:-1] - boxes[:, 2] * widths - boxes[:, 0]
    return origins, widths, np.zeros(starts[-1] + LANES, np.float32)
