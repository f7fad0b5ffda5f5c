"""The grid that the inputs share."""

from collections.abc import Sequence
from dataclasses import replace

from skysieve.core.errors import InputError
from skysieve.maps.inputs.images import check_same_image
from skysieve.maps.inputs.source import Source
from skysieve.maps.pixels.geometry import Grid


def common_grid(sources: Sequence[Source], frames: Sequence[str | None]) -> Grid:
    """The finest grid; in galactic coordinates if any map is, else equatorial, else ecliptic."""
    spheres = [source for source in sources if not source.grid.has_border]
    if len(spheres) < len(sources):
        first = max(sources, key=lambda source: source.grid.wcs is not None)
        for source in sources:
            check_same_grid(source, first)
        return first.grid
    known = [frame for frame in "GCE" if frame in frames]
    if len(known) > 1 and None in frames:
        cause = "it states no frame, and the other maps are in different ones"
        raise InputError(
            sources[frames.index(None)].name, cause, 'Set it, as in frame = "galactic"'
        )
    finest = max((source.grid for source in spheres), key=lambda grid: grid.size)
    return replace(finest, frame=known[0] if known else None)


def check_same_grid(source: Source, other: Source) -> None:
    grid, wanted = source.grid, other.grid
    if grid.has_border and wanted.has_border:
        check_same_image(grid, wanted, source.name, other.name)
    elif not grid.matches(wanted):
        cause = f"it is {grid}, but {other.name} is {wanted}"
        raise InputError(source.name, cause, "Give them on the same grid")
