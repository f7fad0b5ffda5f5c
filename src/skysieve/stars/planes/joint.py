"""The default method: every plane solved for all stars and the background, block by block."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

import numpy as np

from skysieve.core.threads import thread_count, thread_map, use_threads
from skysieve.stars.model.scene import Scene, Solution
from skysieve.stars.nebula.emitters import add_emitters
from skysieve.stars.nebula.lines import group_lines
from skysieve.stars.nebula.separation import Nebula, guess_continuum, separate_gas
from skysieve.stars.noise.variance import Reader, Workspace
from skysieve.stars.planes.batch import Batch, Refit
from skysieve.stars.planes.blocks import Block, Chunk
from skysieve.stars.planes.schedule import in_turns, split_planes
from skysieve.stars.planes.tally import Tally
from skysieve.stars.psf import parameters as par
from skysieve.stars.settings import StarSettings
from skysieve.stars.solver.lanes import fill

type Keeper = Callable[[Block, range, Chunk | None], None]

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
) -> tuple[Scene, Solution]:
    """Stream the cube through the solver, and again where that shows more than the scene holds.

    The scene comes back with any sources that have only lines. `refit` replaces the free stars'
    fluxes by another method's, and `keep` is shown every chunk, or None for blank planes, each time
    that it is solved. Both are called from threads, in any order.
    """
    room, parts = Workspace(scene.optics.shape), split_planes(reader.cube.wavelength)

    def solve(tally: Tally, block: Block) -> int:
        planes, chunk = block.solve_next()
        if chunk:
            _tally(tally, block, chunk, settings, refit)
        if keep:
            keep(block, planes, chunk)
        return len(planes)

    def solve_all(scene: Scene, advance: Callable[[int], None]) -> Tally:
        tally, blocks = Tally(reader, scene), (Block(reader, scene, part, room) for part in parts)
        thread_map(lambda block: advance(solve(tally, block)), in_turns(blocks, thread_count()))
        return tally

    with use_threads(min(thread_count(), _MOST_THREADS)):
        tally = solve_all(scene, advance)
        if settings.find_missing:
            listed, scene = scene, add_emitters(tally.source(), scene, tally.survey.peaks(), room)
            if scene is not listed:
                tally = solve_all(scene, lambda planes: None)
        for block in _with_nebula(tally, scene, parts, room):
            tally.forget(block.planes)
            thread_map(partial(solve, tally), [block] * block.chunks)
    return scene, tally.solution()


def _tally(
    tally: Tally,
    block: Block,
    chunk: Chunk,
    settings: StarSettings,
    refit: Callable[[Batch], Refit] | None,
) -> None:
    tally.add_errors(block, chunk)
    optimal = np.maximum(chunk.flux, 0) if refit or settings.nonnegative else chunk.flux.copy()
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


def _with_nebula(
    tally: Tally, scene: Scene, parts: list[range], room: Workspace
) -> Iterator[Block]:
    """The blocks that a nebula matters to. The gas of only a few is held at a time."""
    source = tally.source()
    wavelength = source.reader.cube.wavelength
    groups = sorted(group_lines(wavelength, source.nebular), key=tally.survey.strength)
    if not groups:
        return
    lines = separate_gas(source, scene, groups.pop(), room)
    continuum = guess_continuum(lines, wavelength, scene.reference)
    for part in parts:
        lines = {plane: gas for plane, gas in lines.items() if plane >= part.start}
        for planes in groups:
            if planes[0] in part:
                lines |= separate_gas(source, scene, planes, room)
        if continuum is not None or source.nebular[part].any():
            yield Block(source.reader, scene, part, room, Nebula(lines, continuum))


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
