"""The default method: every plane solved for all stars and the background, block by block."""

from collections.abc import Callable, Sequence

import numpy as np

from skysieve.core.threads import thread_count, thread_map, use_threads
from skysieve.stars.model.scene import Scene, Solution
from skysieve.stars.noise.variance import Reader, Workspace
from skysieve.stars.planes.batch import Batch, Refit
from skysieve.stars.planes.blocks import Block, Chunk
from skysieve.stars.planes.schedule import in_turns, split_planes
from skysieve.stars.planes.tally import Tally
from skysieve.stars.psf import parameters as par
from skysieve.stars.settings import StarSettings
from skysieve.stars.solver.lanes import fill

type Keeper = Callable[[range, Chunk | None], None]

_MOST_THREADS = 10
"""A tenth of the work holds the GIL, so more would cost their images' memory and gain nothing."""


def solve_planes(
    reader: Reader,
    scene: Scene,
    settings: StarSettings,
    *,
    refit: Callable[[Batch], Refit] | None = None,
    keep: Keeper | None = None,
    advance: Callable[[int], None] = lambda planes: None,
) -> Solution:
    """Stream the cube through the solver.

    `refit` replaces the free stars' fluxes by another method's, and `keep` is shown every chunk, or
    None for blank planes. Both are called from threads, in any order.
    """
    tally, room = Tally(scene, reader.cube.wavelength), Workspace(scene.optics.shape)

    def solve(block: Block) -> None:
        planes, chunk = block.solve_next()
        if chunk:
            tally.add_errors(block, chunk)
            optimal = (
                np.maximum(chunk.flux, 0) if refit or settings.nonnegative else chunk.flux.copy()
            )
            if refit:
                batch = _batch(block, chunk)
                tally.adopt(chunk, batch, refit(batch))
            elif not settings.weighted:
                chunk.solve_unweighted()
            if settings.nonnegative and not refit:
                chunk.solve_nonnegative()
            if refit or not settings.weighted:
                tally.add_scatter(chunk, chunk.flux - optimal)
            tally.add_fluxes(chunk)
        if keep:
            keep(planes, chunk)
        advance(len(planes))

    blocks = (Block(reader, scene, part, room) for part in split_planes(reader.cube.wavelength))
    with use_threads(min(thread_count(), _MOST_THREADS)):
        thread_map(solve, in_turns(blocks, thread_count()))
    return tally.solution(reader.scale)


def sample_planes(reader: Reader, scene: Scene, planes: Sequence[int]) -> list[Batch]:
    """A batch for each of these planes that is not blank."""
    room = Workspace(scene.optics.shape)

    def solve(plane: int) -> Batch | None:
        block = Block(reader, scene, range(plane, plane + 1), room)
        _, chunk = block.solve_next()
        return _batch(block, chunk) if chunk else None

    return [batch for batch in thread_map(solve, planes) if batch]


def _batch(block: Block, chunk: Chunk) -> Batch:
    scene, free = block.scene, block.scene.free
    image = chunk.residual.copy()
    block.stamps.draw(fill(chunk.flux * free[:, None]), image, chunk.problem.phase)
    lanes = np.flatnonzero(chunk.weights.any(axis=(0, 1)))
    weights = chunk.unpack(chunk.weights)[lanes]
    wavelength = block.reader.cube.wavelength[chunk.planes.start + lanes]
    parameters = scene.optics.at(wavelength)
    return Batch(
        planes=chunk.planes.start + lanes,
        starlight=np.where(weights > 0, chunk.unpack(image)[lanes], 0),
        weights=weights,
        xy=np.array([scene.positions(at)[free] for at in wavelength]),
        boxes=scene.boxes[free],
        flux=chunk.flux[free].T[lanes],
        fwhm=np.exp(parameters[:, par.WIDTH]),
        beta=1 / parameters[:, par.WING],
    )
