"""The default method: every plane solved for all stars and the background, block by block."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

import numpy as np

from skysieve.core.threads import thread_count, thread_map, use_threads
from skysieve.stars.model.scene import Scene, Solution
from skysieve.stars.nebula.emitters import add_emitters
from skysieve.stars.nebula.glow import Glow
from skysieve.stars.nebula.lines import LineCube, group_lines, line_images
from skysieve.stars.nebula.separation import Gas, Nebula, separate_gas
from skysieve.stars.noise.variance import Reader, Workspace
from skysieve.stars.planes.batch import Batch, Refit
from skysieve.stars.planes.blocks import Block, Chunk
from skysieve.stars.planes.schedule import in_turns, split_planes
from skysieve.stars.planes.tally import Tally
from skysieve.stars.psf.models import TYPICAL_BETA
from skysieve.stars.settings import StarSettings
from skysieve.stars.solver.lanes import fill

type Keeper = Callable[[Block, range, Chunk | None], None]

_MOST_THREADS = 10
"""A tenth of the work holds the GIL, so more would cost their images' memory and gain nothing."""
_MOST_SEARCHES = 2
"""A bright source with lines hides fainter ones, until it is in the scene."""


class Passes:
    """Streams the cube through the solver, and again where that shows more than the scene holds.

    `refit` replaces the free stars' fluxes by another method's, and `keep` is shown every chunk, or
    None for blank planes, each time that it is solved. Both are called from threads, in any order.
    """

    def __init__(
        self,
        reader: Reader,
        settings: StarSettings,
        glow: Glow | None = None,
        refit: Callable[[Batch], Refit] | None = None,
        keep: Keeper | None = None,
    ) -> None:
        self._reader, self._settings, self._refit, self._keep = reader, settings, refit, keep
        self._templates = glow.image[None] if glow else np.empty((0, *reader.cube.shape[1:]), "f4")
        self._nebular = glow.nebular if glow else False
        self.room = Workspace(reader.cube.shape[1:])
        self._parts = split_planes(reader.cube.wavelength)

    def first(self, scene: Scene, advance: Callable[[int], None] = lambda planes: None) -> Tally:
        """Every plane, as if it held only this scene."""
        tally, blocks = Tally(self._reader, scene), (self._block(scene, p, {}) for p in self._parts)
        with use_threads(min(thread_count(), _MOST_THREADS)):
            thread_map(lambda b: advance(self._solve(tally, b)), in_turns(blocks, thread_count()))
        return tally

    def finish(self, tally: Tally) -> tuple[Scene, Solution]:
        """Add the sources that have only lines, and separate a nebula from the stars."""
        source = tally.source(self._nebular)
        lines: set[int] = set()
        for _ in range(_MOST_SEARCHES if self._settings.find_missing else 0):
            scene = add_emitters(source, tally.scene, tally.survey.search.peaks(), lines, self.room)
            if scene is tally.scene:
                break
            tally = self.first(scene)
            source = tally.source(self._nebular)
        with use_threads(min(thread_count(), _MOST_THREADS)):
            for block in self._with_gas(source, tally.scene):
                tally.forget(block.planes)
                thread_map(partial(self._solve, tally), [block] * block.chunks)
        return tally.scene, tally.solution()

    def _with_gas(self, source: LineCube, scene: Scene) -> Iterator[Block]:
        """The blocks that hold a nebula's lines. The gas of only one is held at a time."""
        wavelength = self._reader.cube.wavelength
        groups = group_lines(wavelength, source.nebular)
        lines: dict[int, Gas] = {}
        for part in self._parts:
            lines = {plane: gas for plane, gas in lines.items() if plane >= part.start}
            for planes in (planes for planes in groups if planes[0] in part):
                images = line_images(source, planes, self.room)
                lines |= separate_gas(scene, planes, wavelength, *images)
            if source.nebular[part].any():
                yield self._block(scene, part, lines)

    def _block(self, scene: Scene, planes: range, lines: dict[int, Gas]) -> Block:
        return Block(self._reader, scene, planes, self.room, Nebula(lines, self._templates))

    def _solve(self, tally: Tally, block: Block) -> int:
        """The block's next planes. Returns how many."""
        settings, refit = self._settings, self._refit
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
        if self._keep:
            self._keep(block, planes, chunk)
        return len(planes)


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
    described = scene.optics.columns(wavelength)
    return Batch(
        planes=chunk.planes.start + lanes,
        starlight=np.where(weights > 0, chunk.unpack(image)[lanes], 0),
        weights=weights,
        xy=np.array([scene.positions(at)[free] for at in wavelength]),
        boxes=scene.boxes[free],
        flux=chunk.flux[free].T[lanes],
        fwhm=described["fwhm"] / scene.optics.pixel,
        beta=np.nan_to_num(described["beta"], nan=TYPICAL_BETA),
    )
