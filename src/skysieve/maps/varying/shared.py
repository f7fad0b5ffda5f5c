"""What all patches share: the channels' offsets and dipoles, and the parameters that do not vary.

An index acts on a source's whole brightness, so the zero level matters here as it does not in a
global fit. In each tile of cells the varying indices are given a free level and gradient; how the
residual follows the sources within the tiles then fixes the shared values. They are ordered as the
uniform parameters, then offsets[channel, stokes, order].
"""

from dataclasses import dataclass

import numpy as np

from skysieve.core.arrays import Array
from skysieve.maps.pixels.linear import invert, transpose
from skysieve.maps.varying.cells import BLOCK_SIDE
from skysieve.maps.varying.scores import CellMaps, Linearised

MOST_BLOCKS = 256
SMALLEST_TILE = 4
MOST_CONTRAST = 3.0


@dataclass(frozen=True, eq=False)
class SharedStep:
    """A Gauss-Newton step and the covariance. `length` is its mean square, in errors."""

    step: Array
    covariance: Array
    length: float


def tile_sides(maps: CellMaps, point: Linearised, varying: Array, spread: Array) -> Array:
    """[parameter], in cells. A faint source needs a large tile to show any structure, and a bright
    one a small tile, within which its index is close to a plane."""
    error = (_usual_information(maps, point, varying) * spread**2 + 1) ** -0.5
    sides = 2 ** np.rint(np.log2(2 * BLOCK_SIDE * np.sqrt(error)))
    return np.asarray(np.clip(sides, SMALLEST_TILE, BLOCK_SIDE), int)


def smaller_tiles(
    maps: CellMaps, point: Linearised, varying: Array, tiles: Array, rough: Array
) -> Array:
    """Halved where the indices' variance within a tile, `rough`, is far above its noise."""
    contrast = np.sqrt(rough * _usual_information(maps, point, varying)) * tiles
    return np.where(contrast > MOST_CONTRAST, np.maximum(tiles // 2, SMALLEST_TILE), tiles)


def step_shared(
    maps: CellMaps,
    point: Linearised,
    varying: Array,
    tiles: Array,
    variances: tuple[Array, Array],
    prior: tuple[Array, Array],
) -> SharedStep:
    """`variances` are those of the varying parameters from cell to cell and from tile to tile.
    `prior` is the shared values' distance to their prior mean, and its width."""
    blocks = maps.cells.blocks
    blocks = blocks[maps.seen[blocks].any((1, 2))]
    blocks = blocks[:: len(blocks) // MOST_BLOCKS | 1]
    indices = point.theta[varying][:, blocks]
    shapes = [_tile_shapes(indices, side) for side in tiles]
    blocks = blocks.reshape(len(blocks), -1)
    point = point.at(blocks.ravel())
    normal, cross = _products(point, maps.basis[:, blocks], varying)

    # Eliminate each cell's own indices, and then the tiles'.
    information, precision = point.information(varying), np.diag(1 / variances[0])[..., None]
    inverse = invert(information + precision)
    solved = np.einsum("klp,lpj->kpj", inverse, cross)
    by_block = (len(varying), *blocks.shape, -1)
    cross, solved = cross.reshape(by_block), solved.reshape(by_block)
    normal -= np.sum(transpose(cross) @ solved, axis=0)
    left = np.einsum("klp,lmp->kmp", inverse, information) / variances[0][:, None, None]
    left = left.reshape(len(varying), *by_block)
    own = np.block(
        [
            [transpose(a) @ (left[k, m] * b) for m, b in enumerate(shapes)]
            for k, a in enumerate(shapes)
        ]
    )
    own += np.diag(np.repeat(1 / variances[1], [each.shape[-1] for each in shapes]))
    cross = np.concatenate(
        [transpose(a) @ solved[k] / variances[0][k] for k, a in enumerate(shapes)], 1
    )
    normal -= transpose(cross) @ np.linalg.solve(own, cross)
    return _solve(normal[:, :-1, :-1], normal[:, :-1, -1], *prior)


def draw_errors(
    maps: CellMaps, point: Linearised, varying: Array, covariance: Array, count: int
) -> Array:
    """[draw, parameter, cell]: the scores of the varying parameters that errors in the shared
    values would cause. Their sum of squares stands for the covariance."""
    if not len(covariance):
        return np.zeros((0, len(varying), maps.cells.size))
    uniform = np.setdiff1d(np.arange(len(point.turns)), varying)
    scale = np.sqrt(np.diag(covariance))
    root = np.linalg.cholesky(covariance / np.outer(scale, scale) + 1e-13 * np.eye(len(scale)))
    count = min(count, len(scale))
    directions = np.linalg.qr(np.random.default_rng(0).normal(size=(len(scale), count)))[0]
    errors = (root @ directions).T * scale * np.sqrt(len(scale) / count)
    offsets = errors[:, len(uniform) :].reshape(count, *point.weights.shape[:2], len(maps.basis))
    found = np.empty((count, len(varying), maps.cells.size))
    for target, own, error in zip(found, offsets, errors, strict=True):
        residual = own @ maps.basis * point.weights
        residual += np.tensordot(error[: len(uniform)], point.turns[uniform], 1)
        np.einsum("kdsp,dsp->kp", point.turns[varying], residual, out=target)
    return found


def _usual_information(maps: CellMaps, point: Linearised, varying: Array) -> Array:
    return np.median(np.einsum("kkp->kp", point.information(varying))[:, maps.seen], axis=1)


def _tile_shapes(indices: Array, side: int) -> Array:
    """[block, cell, shape]: for each tile a level, two gradients, and the shapes of the present
    indices[parameter, block, y, x]. Those are too smooth, and the fit must not make up for that by
    raising the sources' zero levels."""
    count, ny, nx = indices.shape[1:]
    y, x = np.indices((ny, nx)).reshape(2, -1)
    tile = np.unique(y // side * nx + x // side, return_inverse=True)[1]
    planes = np.stack([np.full(len(y), side / 2), y % side - side / 2, x % side - side / 2], -1)
    members = np.eye(tile.max() + 1)[tile]
    index = indices.reshape(len(indices), count, -1)
    index = index - index @ (members / members.sum(0)) @ members.T
    index /= index.std((1, 2), keepdims=True) / 10 + 1e-12
    shapes = np.dstack([np.broadcast_to(planes * 2 / side, (count, *planes.shape)), *index])
    return np.asarray(members[..., None] * shapes[:, :, None]).reshape(count, ny * nx, -1)


def _products(point: Linearised, basis: Array, varying: Array) -> tuple[Array, Array]:
    """Products of the residuals that the shared values would leave, with the actual residual as a
    last one: [block, value, value] among them, and [parameter, cell, value] with the turns of the
    varying parameters. `basis` is [order, block, cell]."""
    uniform = np.setdiff1d(np.arange(len(point.turns)), varying)
    (orders, blocks, cells), (channels, stokes, size) = basis.shape, point.residual.shape
    others = np.concatenate([point.turns[uniform], point.residual[None]])

    def with_values(vectors: Array) -> Array:
        plain = np.einsum("kdsp,jdsp->kpj", vectors, others)
        weighted = (vectors * point.weights).reshape(len(vectors), -1, size)
        offsets = transpose(weighted)[..., None] * basis.reshape(orders, size).T[:, None]
        offsets = offsets.reshape(len(vectors), size, -1)
        return np.concatenate([plain[..., :-1], offsets, plain[..., -1:]], axis=-1)

    rows = with_values(others).reshape(len(others), blocks, cells, -1).sum(2).swapaxes(0, 1)
    normal = np.zeros((blocks, rows.shape[-1], rows.shape[-1]))
    places = np.append(np.arange(len(uniform)), -1)
    normal[:, places], normal[:, :, places] = rows, transpose(rows)
    pairs = np.einsum("obi,qbi->bioq", basis, basis).reshape(blocks, cells, -1)
    index = len(uniform) + np.arange(channels * stokes * orders).reshape(channels, stokes, orders)
    for row in range(stokes if orders else 0):
        weights, own = point.weights[:, row], index[:, row].ravel()
        outside = -np.einsum("dcp,cep->dep", point.mixing[:, :, row], point.unmixing[:, :, row])
        outside += np.eye(channels)[..., None]
        outside *= weights[:, None] * weights
        sums = outside.reshape(-1, blocks, cells).swapaxes(0, 1) @ pairs
        sums = sums.reshape(blocks, channels, channels, orders, orders).swapaxes(2, 3)
        normal[:, own[:, None], own] = sums.reshape(blocks, len(own), len(own))
    return normal, with_values(point.turns[varying])


def _solve(normal: Array, scores: Array, distance: Array, width: Array) -> SharedStep:
    """From each block's normal matrix and score. Errors grow where the blocks disagree."""
    normal, scores = normal * np.outer(width, width), scores * width
    values, vectors = np.linalg.eigh(normal.sum(0))
    root = vectors / np.sqrt(np.maximum(values, 0) + 1)
    white = (scores.sum(0) + distance / width) @ root
    step = root @ white
    scatter = (scores - normal @ step) @ root
    values, vectors = np.linalg.eigh(scatter.T @ scatter)
    values = np.maximum(values, 1)
    root = width[:, None] * root @ vectors * np.sqrt(values)
    length = np.sum((white @ vectors) ** 2 / values) / max(len(step), 1)
    return SharedStep(step * width, root @ root.T, float(length))
