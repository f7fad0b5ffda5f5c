"""What the harmonic transforms of both grids share."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import ducc0
import numpy as np

from skysieve.core.arrays import Array
from skysieve.core.threads import thread_count

CHUNK_PIXELS = 1 << 17  # a chunk of a table stays in the cache while its columns are picked out


@dataclass(frozen=True, eq=False)
class Modes:
    """The stored coefficients of a real map.

    ell    [mode], rising.
    count  [mode]: real degrees of freedom; 2 where the complex conjugate is not stored.
    order  [mode]: the place in the transform's own layout (healpy's, or a flattened rfft2).
    """

    ell: Array
    count: Array
    order: Array

    @property
    def lmax(self) -> int:
        return int(self.ell[-1])

    @cached_property
    def start(self) -> Array:
        """[ell + 1]: the modes of multipole ell are start[ell] : start[ell + 1]."""
        return np.searchsorted(self.ell, np.arange(self.lmax + 2, dtype=self.ell.dtype))

    @cached_property
    def per_ell(self) -> Array:
        """[ell]: degrees of freedom. 2 ell + 1 on the sphere, and often 0 on a patch."""
        return self.total(self.count)

    def total(self, values: Array) -> Array:
        """[..., ell]: the sum of values[..., mode] over each multipole, in double precision."""
        sums = np.add.reduceat(values, self.start[:-1], axis=-1, dtype=float)
        return np.where(np.diff(self.start) > 0, sums, 0.0)

    def scale(self, coefficients: Array, factor: Array) -> Array:
        """coefficients[..., mode] times factor[..., ell]."""
        factor = factor[..., : self.lmax + 1].astype(coefficients.real.dtype)
        return np.asarray(coefficients * np.repeat(factor, np.diff(self.start), axis=-1))

    def power(self, first: Array, second: Array | None = None) -> Array:
        """[..., ell]: the auto or cross spectrum, 0 where there are no modes."""
        products = (first * np.conj(first if second is None else second)).real * self.count
        return np.asarray(self.total(products) / np.maximum(self.per_ell, 1))


def transform_threads() -> int:
    """ducc0 sizes its pool by OMP_NUM_THREADS, which is often set to 1 for the sake of BLAS."""
    if thread_count() > ducc0.misc.thread_pool_size():
        ducc0.misc.resize_thread_pool(thread_count())
    return thread_count()


def slices(size: int) -> Iterator[slice]:
    return (slice(start, min(start + CHUNK_PIXELS, size)) for start in range(0, size, CHUNK_PIXELS))
