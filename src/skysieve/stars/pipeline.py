"""An extraction from start to finish."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from skysieve.core.journal import Journal
from skysieve.core.summary import make_summary
from skysieve.stars.fit.scene_fit import fit_scene
from skysieve.stars.inputs.catalog import Catalog, named_rows, read_catalog
from skysieve.stars.inputs.cube import Cube, open_cube
from skysieve.stars.inputs.passband import read_passband
from skysieve.stars.model.scene import Scene
from skysieve.stars.nebula.glow import Glow, bright_plane, find_glow
from skysieve.stars.noise.variance import Reader, measure_noise
from skysieve.stars.outputs.cube_writer import CubeWriter, add_cards
from skysieve.stars.outputs.photometry import check_magnitudes
from skysieve.stars.outputs.products import gather
from skysieve.stars.outputs.result import Spectra, fsf_header
from skysieve.stars.outputs.star_table import make_star_table
from skysieve.stars.outputs.verdict import judge
from skysieve.stars.planes.batch import Batch, Refit
from skysieve.stars.planes.blocks import Block, Chunk
from skysieve.stars.planes.joint import Keeper, Passes, sample_planes
from skysieve.stars.planes.tally import Tally
from skysieve.stars.settings import StarSettings


def extract(
    cube: Any,
    catalog: Any,
    settings: StarSettings,
    journal: Journal,
    cubes_folder: Path | None = None,
) -> Spectra:
    """The spectra of the stars in `cube`, a path or anything else that `open_cube` takes.

    `catalog` is a path, a table or None. With `cubes_folder`, model.fits, residual.fits and
    starless.fits are written there.
    """
    with journal.stage("open"):
        cube = open_cube(
            cube,
            extensions=settings.extensions or None,
            wavelength_range=settings.wavelength_range,
            region=settings.region,
            wavelength_unit=settings.wavelength_unit,
            spaxel_size=settings.spaxel_size,
            medium=settings.medium,
            journal=journal,
        )
        if catalog is not None:
            catalog = read_catalog(
                catalog, cube, mag_column=settings.mag_column, epoch=settings.epoch, journal=journal
            )
        named_rows(catalog, settings.exclude, "--exclude")
        passband = (
            None if settings.filter is None else read_passband(settings.filter, cube.wavelength)
        )
        reader = measure_noise(cube)
    with _cubes(cubes_folder, cube) as keep:
        solve = partial(_fit_and_solve, reader, catalog, settings, journal, keep)
        passes, tally = solve(glow := _glow(reader, catalog, settings, journal))
        # Among few stars, the PSF takes on the shape of whatever gas is in its bands.
        if not glow and tally.scene.psf_in_doubt and (lines := tally.source().nebular).any():
            passes, tally = solve(Glow.of_lines_alone(lines, cube.shape[1:]))
        with journal.stage("separate lines"):
            scene, solution = passes.finish(tally)
    with journal.stage("gather"):
        star_table = make_star_table(scene, catalog, settings)
        spectra = gather(cube, scene, solution, star_table)
        for path in cubes_folder.glob("*.fits") if cubes_folder else ():
            add_cards(path, fsf_header(spectra.psf))
        quality = judge(scene, spectra, reader, journal)
        if passband is not None:
            quality["magnitudes"] = check_magnitudes(spectra, passband, journal)
    inputs = [cube.name] if catalog is None else [cube.name, catalog.name]
    spectra.summary = make_summary(
        "stars", journal, inputs=inputs, settings=settings, quality=quality
    )
    return spectra


def _fit_and_solve(
    reader: Reader,
    catalog: Catalog | None,
    settings: StarSettings,
    journal: Journal,
    keep: Keeper | None,
    glow: Glow | None,
) -> tuple[Passes, Tally]:
    """Fit the scene, and solve every plane once."""
    scene = fit_scene(glow.removed_from(reader) if glow else reader, catalog, settings, journal)
    scene = glow.added_to(scene, reader.cube.wavelength) if glow else scene
    make_star_table(scene, catalog, settings)  # to refuse options that leave no star, early
    with journal.stage("solve planes", reader.cube.shape[0]) as advance:
        passes = Passes(reader, settings, glow, _other_method(reader, scene, settings), keep)
        return passes, passes.first(scene, advance)


def _glow(
    reader: Reader, catalog: Catalog | None, settings: StarSettings, journal: Journal
) -> Glow | None:
    """A bright nebula's continuum, from a rough extraction that does not look for missing stars."""
    if (plane := bright_plane(reader.cube)) is None:
        return None
    with journal.stage("find nebula"):
        psf = "moffat" if settings.psf == "auto" and settings.psf_file is None else settings.psf
        rough = replace(settings, find_missing=False, refine_positions=False, psf=psf)
        scene, passes = fit_scene(reader, catalog, rough, Journal()), Passes(reader, StarSettings())
        return find_glow(passes.first(scene).source(), scene, plane, passes.room)


def _other_method(
    reader: Reader, scene: Scene, settings: StarSettings
) -> Callable[[Batch], Refit] | None:
    if settings.method == "joint":
        return None
    from skysieve.stars.chapter.on_cube import prepare

    return prepare(settings, reader.cube.wavelength, partial(sample_planes, reader, scene))


@contextmanager
def _cubes(folder: Path | None, cube: Cube) -> Iterator[Keeper | None]:
    """Yields a function that stores some planes of the three cubes."""
    if folder is None:
        yield None
        return
    with (
        CubeWriter(folder / "model.fits", cube) as models,
        CubeWriter(folder / "residual.fits", cube) as residuals,
        CubeWriter(folder / "starless.fits", cube, with_variance=True) as starless,
    ):

        def keep(block: Block, planes: range, chunk: Chunk | None) -> None:
            if chunk is None:
                blank = np.full((len(planes), *cube.shape[1:]), np.nan, np.float32)
                model = residual = rest = variance = blank
            else:
                model = chunk.unpack(chunk.data - chunk.residual)
                residual = chunk.unpack(np.where(chunk.variance > 0, chunk.residual, np.nan))
                rest = residual + block.background(chunk)
                stated = chunk.unpack(chunk.variance).astype(float) / block.reader.scale
                variance = np.where(np.isnan(rest), np.nan, stated)
            models.write(planes.start, cube.scale * model)
            residuals.write(planes.start, cube.scale * residual)
            starless.write(planes.start, cube.scale * rest, cube.scale**2 * variance)

        yield keep
