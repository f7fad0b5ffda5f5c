"""Generalised least squares with each pixel's own noise, for channels that share a beam."""

from collections.abc import Sequence

import numpy as np

from skysieve.core.arrays import Array
from skysieve.maps.data.layout import Layout
from skysieve.maps.pixels.linear import invert, over_blocks, unmix

WEAKEST = 1e-8  # of a channel's mean weight, in its holes: every pixel then has a solution


def patterns_differ(layout: Layout) -> bool:
    """Whether the channels' relative weights change over the sky, holes aside."""
    if not layout.uneven:
        return False
    picks = np.s_[:, :: layout.grid.size // 4096 | 1]
    sample = np.array(
        np.broadcast_arrays(*(1.0 if p is None else p[picks] for p in layout.patterns))
    )
    sample = sample[:, np.isfinite(sample).all(0)]
    ratios = np.log(sample / sample[0])
    return bool(ratios.size and ratios.std(axis=1).max() > 0.01)


def relative_weights(layout: Layout, channel: int, block: slice = slice(None)) -> Array:
    """[stokes or 1, pixel]: a channel's inverse variance, times its mean variance."""
    pattern, hole = layout.patterns[channel], layout.holes[channel]
    size = len(range(layout.grid.size)[block])
    weights = np.ones((1, size), np.float32) if pattern is None else 1 / pattern[:, block]
    return weights if hole is None else weights * ~hole[block]


def solve_pixels(layout: Layout, mixing: Array, values: Sequence[Array]) -> tuple[Array, Array]:
    """The components and their noise variance, each [component, stokes, pixel]."""
    variance, size = layout.noise[:, 0] / layout.grid.pixel_area, mixing.shape[1]
    # In a basis that is orthonormal for the mean noise, the normal equations are well conditioned.
    basis = np.linalg.qr(mixing / np.sqrt(variance)[:, None])[0]
    back = unmix(mixing, variance) * np.sqrt(variance) @ basis
    products = np.einsum("di,dj->ijd", basis, basis)
    found = np.empty((2, size, *values[0].shape), np.float32)

    def work(block: slice) -> None:
        data = np.stack([own[:, block] for own in values], dtype=float)
        weights = np.empty_like(data)
        for channel, row in enumerate(weights):
            row[...] = np.maximum(relative_weights(layout, channel, block), WEAKEST)
        inverse = invert(np.tensordot(products, weights, 1))
        projected = np.tensordot(basis.T / np.sqrt(variance), weights * data, 1)
        covariance = np.tensordot(back, inverse, 1)
        found[0, ..., block] = np.einsum("cj...,j...->c...", covariance, projected)
        found[1, ..., block] = np.einsum("cj...,cj->c...", covariance, back)

    over_blocks(work, layout.grid.size)
    return found[0], found[1]
