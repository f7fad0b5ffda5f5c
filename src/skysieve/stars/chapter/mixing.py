"""The sparse mixing matrix M of y = M x, and the gradients of the criterion.

A matrix is a `Stamps`, as in the default method: each star's column is a box of pixels.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from skysieve.core.arrays import Array
from skysieve.stars.chapter.equations import entry, entry_by_alpha, entry_by_beta
from skysieve.stars.psf.drawing import Psf
from skysieve.stars.psf.tables import Grid, integrate
from skysieve.stars.solver.lanes import blank, fill
from skysieve.stars.solver.stamps import Stamps, box_starts, boxes_around, places


@dataclass(frozen=True)
class Mixing:
    """What M depends on besides alpha and beta. Make one with `around`."""

    xy: Array
    """[star, 2] in pixels, or [plane, star, 2] for stars that drift."""
    boxes: Array
    """[star, 4]: the pixels where each column is not zero."""
    shape: tuple[int, ...]
    """Of a plane."""
    grid: Grid | None
    """The tables on which entries are averaged over a pixel, or None to take its centre."""

    @classmethod
    def around(
        cls, xy: Array, radius: Array | float, shape: tuple[int, ...], fwhm: float | None = None
    ) -> Mixing:
        """Columns that reach `radius` pixels, one value or [star], from the stars at `xy`.

        Entries are taken at pixel centres, as in the chapter. Given a rough `fwhm`, they are
        averaged over the pixel instead, as a detector does.
        """
        xy = np.asarray(xy, float)
        boxes = boxes_around(xy.reshape(-1, *xy.shape[-2:]).mean(axis=0), radius, shape)
        mixing = cls(xy, boxes, shape, None)
        return mixing if fwhm is None else mixing.averaged(fwhm)

    def averaged(self, fwhm: float) -> Mixing:
        """With entries averaged over the pixel, on tables that suit a PSF of about `fwhm`."""
        grid, filled = Grid.suiting(fwhm, self.shape), np.diff(box_starts(self.boxes)) > 0
        spans = np.abs(self.boxes - np.repeat(self.xy, 2, axis=-1))[..., filled, :]
        reach = max(grid.core, int(spans.max(initial=0))) + 2
        return replace(self, grid=replace(grid, reach=reach))

    def at(self, planes: int | slice | Array) -> Mixing:
        """For one plane, or some."""
        return self if self.xy.ndim == 2 else replace(self, xy=self.xy[planes])

    def matrix(self, alpha: float, beta: float) -> Stamps:
        """Eq. 6.10, for one plane."""
        return self._columns(lambda squared: entry(squared, alpha, beta))

    def derivatives(self, alpha: float, beta: float) -> tuple[Stamps, Stamps]:
        """dM/dalpha and dM/dbeta: eqs. 6.34 and 6.35."""
        return (
            self._columns(lambda squared: entry_by_alpha(squared, alpha, beta)),
            self._columns(lambda squared: entry_by_beta(squared, alpha, beta)),
        )

    def _columns(self, radial: Callable[[Array], Array]) -> Stamps:
        if self.grid is None:
            star, x, y = places(self.boxes)
            values = radial((x - self.xy[star, 0]) ** 2 + (y - self.xy[star, 1]) ** 2)
        else:
            table = integrate(lambda x, y: radial(x**2 + y**2), self.grid)
            values = Psf.uniform(table, self.grid, self.shape).stamps(self.xy, self.boxes)
        return Stamps(self.boxes, values.astype(np.float32)[None])


def to_sparse(matrix: Stamps, shape: tuple[int, ...]) -> sparse.csc_array:
    """As a SciPy matrix [pixel, star], with the pixels row by row."""
    _, x, y = places(matrix.boxes)
    entries = matrix.values[0].astype(float), y * shape[1] + x, matrix.starts
    return sparse.csc_array(entries, shape=(shape[0] * shape[1], len(matrix)))


def apply(matrix: Stamps, flux: Array, shape: tuple[int, ...]) -> Array:
    """M x, [y, x, lane], for `flux` [star, up to `LANES` planes]."""
    image = blank(*shape)
    matrix.draw(fill(flux), image)
    return image


def gradient_by_entries(boxes: Array, residual: Array, flux: Array) -> Array:
    """Eq. 6.31: dJ/dM = -(y - M x) x', at the stored entries, summed over the planes.

    `residual` is [y, x, plane], already multiplied by any weights, and `flux` is [star, plane].
    """
    parts = [
        (residual[y0:y1, x0:x1] @ own).ravel()
        for (x0, x1, y0, y1), own in zip(boxes.tolist(), flux, strict=True)
    ]
    return -np.concatenate(parts)


def gradient_by_psf(
    mixing: Mixing, alpha: float, beta: float, residual: Array, flux: Array
) -> tuple[Array, Array]:
    """Eqs. 6.32 and 6.33: dJ/dalpha and dJ/dbeta, where J = |y - M x|^2 / 2, on one plane.

    `residual` is y - M x, [y, x], times any weights, and `flux` is x. Also returns the two images
    that the residual is multiplied with, dM/dalpha x and dM/dbeta x, as [y, x, 2].
    """
    images = [apply(each, flux[:, None], mixing.shape) for each in mixing.derivatives(alpha, beta)]
    slopes = np.stack([image[..., 0] for image in images], axis=-1, dtype=float)
    return -np.tensordot(residual, slopes), slopes
