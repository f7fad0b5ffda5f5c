"""Linear combinations of maps, with weights that may depend on the multipole."""

from collections.abc import Callable, Sequence
from itertools import product

import numpy as np

from skysieve.core.arrays import Array
from skysieve.core.threads import over_items, thread_count
from skysieve.maps.pixels.modes import Modes

BLOCK = 2**16  # pixels: few enough for the cache, yet so many that threads seldom wait for the GIL
MODES_FOR_PRODUCT = 40  # a multipole with more modes is worth a matrix product of its own


def over_blocks[Result](
    work: Callable[[slice], Result], size: int, step: int | None = None
) -> list[Result]:
    """`work` of consecutive slices of range(size), in threads."""
    step = step or BLOCK
    return over_items(work, [slice(at, min(at + step, size)) for at in range(0, size, step)])


def mix_pixels(weights: Array, maps: Sequence[Array] | Array) -> Array:
    """[output, stokes, pixel] = weights[output, input] times maps[input][stokes, pixel]."""
    mixed = np.empty((len(weights), *maps[0].shape), maps[0].dtype)
    weights = weights.astype(mixed.dtype)

    def work(block: slice) -> None:
        for stokes in range(mixed.shape[1]):
            inputs = np.stack([values[stokes, block] for values in maps])
            np.matmul(weights, inputs, out=mixed[:, stokes, block])

    over_blocks(work, mixed.shape[-1])
    return mixed


def weighted_mean(maps: Array, weights: Array) -> Array:
    """[...]: the mean of maps[..., pixel] times weights[pixel] squared, whatever the maps hold
    where those are zero."""
    maps = np.broadcast_to(maps, (*maps.shape[:-1], len(weights)))

    def work(block: slice) -> Array:
        own = weights[block]
        return np.asarray(np.sum(np.where(own > 0, maps[..., block], 0) * own**2, -1, dtype=float))

    return np.asarray(sum(over_blocks(work, len(weights))) / len(weights))


def mix_modes(weights: Array, coefficients: Array, modes: Modes) -> Array:
    """[output, field, mode] from weights[field or 1, ell, output, input] and
    coefficients[input, field, mode]. Either may reach beyond `modes`."""
    size, fields = len(modes.ell), coefficients.shape[1]
    weights = weights[:, : modes.lmax + 1].astype(coefficients.real.dtype)
    weights = np.broadcast_to(weights, (fields, *weights.shape[1:]))
    mixed = np.empty((weights.shape[2], fields, size), coefficients.dtype)
    if size < MODES_FOR_PRODUCT * modes.lmax:
        for output, target in enumerate(mixed):
            scaled = modes.scale(coefficients[..., :size], weights[:, :, output].transpose(2, 0, 1))
            scaled.sum(0, out=target)
        return mixed
    source, target = coefficients.view(weights.dtype), mixed.view(weights.dtype)
    edges = (2 * modes.start).tolist()

    def work(degrees: range) -> None:
        for field, ell in product(range(fields), degrees):
            span = np.s_[:, field, edges[ell] : edges[ell + 1]]
            np.matmul(weights[field, ell], source[span], out=target[span])

    step = thread_count() if size > BLOCK else 1
    shares = [range(first, modes.lmax + 1, step) for first in range(step)]
    over_items(work, shares)
    return mixed


def faded(weights: Array, lmax: int) -> Array:
    """weights[field, ell, output, input], brought smoothly to zero at `lmax` so as not to ring."""
    fade = np.cos(np.pi / 2 * np.arange(lmax + 1) / lmax) ** 2
    return np.asarray(weights[:, : lmax + 1] * fade[:, None, None])


def gram(rows: Array) -> Array:
    """rows @ rows.T. That operator keeps the GIL if its result is small, however long the rows."""
    return np.asarray(np.dot(rows, rows.T))


def transpose(matrices: Array) -> Array:
    return np.swapaxes(matrices, -1, -2)


def diagonal(matrices: Array) -> Array:
    return np.diagonal(matrices, axis1=-2, axis2=-1)


def matrix_power(matrices: Array, power: float) -> Array:
    """Of symmetric matrices. Eigenvalues that are not positive give zero."""
    values, vectors = np.linalg.eigh(matrices)
    raised = np.power(values, power, out=np.zeros_like(values), where=values > 0)
    return np.asarray(vectors * raised[..., None, :] @ transpose(vectors))


def unmix(mixing: Array, noise: Array) -> Array:
    """[..., component, channel]: the generalised least-squares inverse of mixing[..., channel,
    component], for independent noise of variance noise[..., channel], which may be infinite."""
    whitening = noise[..., None] ** -0.5
    white = mixing * whitening
    length = np.maximum(np.linalg.norm(white, axis=-2, keepdims=True), 1e-150)
    return np.asarray(transpose(whitening / length) * np.linalg.pinv(white / length, rcond=1e-13))


def invert(matrices: Array) -> Array:
    """Gauss-Jordan in place on positive matrices[i, j, ...], all pixels at a time."""
    for pivot, row in enumerate(matrices):
        scale = 1 / row[pivot]
        row[pivot] = 1
        row *= scale
        for index, other in enumerate(matrices):
            if index != pivot:
                factor = other[pivot].copy()
                other[pivot] = 0
                other -= factor * row
    return matrices


def invert_scaled(matrix: Array) -> Array:
    """The inverse of a positive matrix whose rows may differ in size by many orders."""
    scales = np.outer(*[np.sqrt(np.abs(np.diag(matrix)))] * 2)
    return np.asarray(np.linalg.inv(matrix / scales + 1e-14 * np.eye(len(scales))) / scales)
