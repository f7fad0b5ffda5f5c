"""A sparse factor of the inverse of the stars' normal matrix.

Each star is made orthogonal to the few earlier stars that it overlaps most, which gives a row of G
with G'G close to the inverse (a factorised sparse approximate inverse). Unlike a Cholesky factor,
its cost is proportional to the number of stars. It serves as the preconditioner, and gives the
errors and the correlations between neighbours.
"""

from functools import partial
from typing import Any

import numpy as np
from scipy import sparse

from skysieve.core.arrays import Array
from skysieve.core.jit import kernel
from skysieve.core.threads import share_out
from skysieve.stars.solver.lanes import LANES, load, multiply, multiply_add, spread, store

NEIGHBOURS = 28
"""Enough for variances within a few percent at one star to a square FWHM."""

_LEAST_PIVOT = 1e-6
_STARS_A_THREAD = 200


def inverse_factor(normal: Any, rank: Array) -> Any:
    """G, as float32 CSR, for a positive definite CSR matrix. Lower `rank` comes earlier.

    G[i, i] is one over the error of star i when only earlier stars are free.
    """
    count = normal.shape[0]
    unit = (normal.diagonal() ** -0.5).astype(np.float32)
    earlier = _earlier(
        normal.indptr, normal.indices, normal.data.astype("f4", copy=False), unit, rank
    )
    columns, values = (np.zeros((count, NEIGHBOURS + 1), kind) for kind in (np.int32, np.float32))
    rows = partial(_rows, *earlier, columns, values)
    share_out(rows, count, _STARS_A_THREAD)
    starts = np.arange(count + 1, dtype=np.int32) * (NEIGHBOURS + 1)
    entries = (values * unit[columns]).ravel(), columns.ravel(), starts
    factor = sparse.csr_array(entries, shape=normal.shape)
    factor.eliminate_zeros()
    return factor


def ranks(brightness: Array) -> Array:
    """0 for the brightest, 1 for the next, and so on."""
    return np.argsort(np.argsort(-brightness, kind="stable"))


@kernel
def _earlier(
    starts: Array, indices: Array, products: Array, unit: Array, rank: Array
) -> tuple[Array, Array, Array]:
    """The CSR fields of each star's cosines with earlier ones. A bright star, which many others
    have for a neighbour, keeps few."""
    ends, kept = np.zeros(len(starts), np.uint32), 0
    others, cosines = np.empty(len(indices) + 1, np.uint32), np.empty(len(indices) + 1, np.float32)
    for star in range(len(rank)):
        for entry in range(np.uint64(starts[star]), np.uint64(starts[star + 1])):
            other, at = np.uint32(indices[entry]), np.uint64(kept)
            others[at], cosines[at] = other, products[entry] * unit[star] * unit[other]
            kept += rank[other] < rank[star]
        ends[star + 1] = kept
    return ends, others, cosines


@kernel
def _rows(
    starts: Array,
    indices: Array,
    cosines: Array,
    columns: Array,
    values: Array,
    first: int,
    last: int,
) -> None:
    count, spare = len(columns), NEIGHBOURS + 1
    strength, local = np.zeros(spare, np.float32), np.zeros((spare, LANES), np.float32)
    # The spare column takes the entries of stars that were not chosen, without a branch.
    slot = np.full(count, spare, np.uint8)
    for star in range(np.uint64(first), np.uint64(last)):
        chosen, row, size = columns[star], values[star], 0
        for entry in range(starts[star], starts[star + 1]):
            at, overlap = size, abs(cosines[entry])
            while at and strength[np.uint64(at - 1)] < overlap:
                to, source = np.uint64(at), np.uint64(at - 1)
                strength[to], chosen[to] = strength[source], chosen[source]
                at -= 1
            strength[at], chosen[at] = overlap, indices[entry]
            size = min(size + 1, NEIGHBOURS)
        chosen[size] = star
        size += 1
        for a in range(size):
            slot[chosen[a]] = a
            store(local, a, spread(0))
        for a in range(np.uint64(size)):
            for entry in range(starts[chosen[a]], starts[chosen[a] + 1]):
                local[a, slot[indices[entry]]] = cosines[entry]
        for a in range(np.uint64(size)):
            local[a, a] = 1
            for b in range(np.uint64(a + 1), np.uint64(size)):
                local[a, b] += local[b, a]
        for a in range(np.uint64(size)):  # Gaussian elimination leaves D L' above the diagonal
            pivot = max(local[a, a], np.float32(_LEAST_PIVOT))
            scaled, local[a, a] = multiply(load(local, a), spread(-1 / pivot)), pivot
            for b in range(np.uint64(a + 1), np.uint64(size)):
                store(local, b, multiply_add(spread(local[a, b]), scaled, load(local, b)))
        for a in range(size - 1, -1, -1):  # the last row of the Cholesky factor's inverse
            total = np.sqrt(local[a, a]) if a == size - 1 else np.float32(0)
            for b in range(np.uint64(a + 1), np.uint64(size)):
                total -= local[a, b] * row[b]
            row[a] = total / local[a, a]
            slot[chosen[a]] = spare
