"""Index maps that the user has."""

from dataclasses import replace

import numpy as np

from skysieve.core.arrays import Array
from skysieve.core.errors import InputError
from skysieve.maps.data.channels import Channel, Observation
from skysieve.maps.inputs.opening import open_source
from skysieve.maps.inputs.regrid import check_same_grid
from skysieve.maps.inputs.source import Source
from skysieve.maps.model.components import SpectralParameter
from skysieve.maps.model.mixing import SkyModel
from skysieve.maps.pixels.geometry import Grid


def with_given_indices(
    observation: Observation, model: SkyModel, like: Source
) -> tuple[Observation, SkyModel]:
    """Each parameter that has a map is fixed at its mean. `like` is one of the channels."""
    given = [parameter for parameter in model.free if parameter.map is not None]
    if not given:
        return observation, model
    if any(parameter.patch_nside and parameter.map is None for parameter in model.free):
        cause = "one index has a map, and another is to be fitted in patches"
        raise InputError("patch_nside", cause, "Give maps for all that vary, or for none")
    maps = {p.name: _read(p, observation.grid, like) for p in given}
    fitted = True if observation.mask is None else observation.mask
    means = {name: values.mean(where=fitted, dtype=float) for name, values in maps.items()}
    return replace(observation, given_indices=maps), model.fix(means)


def _read(parameter: SpectralParameter, grid: Grid, like: Source) -> Array:
    """[pixel] on `grid`. Pixels with no value get the mean."""
    source = open_source(Channel(parameter.map), f"the map of {parameter.name}", like)
    if len(source.labels) > 1 and source.labels[0] != "VALUE":
        cause = f"it has {len(source.labels)} layers"
        raise InputError(source.name, cause, f'Name one, as in "map.fits[{source.labels[0]}]"')
    values = source.read(([0], 1.0))[0][0]
    if not source.grid.has_border and not grid.has_border:
        values = source.grid.nearest(values, grid)
    elif source.grid.matches(grid):
        check_same_grid(source, like)
    else:
        cause = f"it is {source.grid}, and the maps are separated on {grid}"
        raise InputError(source.name, cause, "Give it on that grid")
    known, (low, high) = np.isfinite(values), parameter.bounds
    if not known.any() or not np.all((low < values[known]) & (values[known] < high)):
        cause = f"its values are not all within the bounds of {parameter.name}, {low:g} to {high:g}"
        raise InputError(source.name, cause, "Check their sign and unit, or widen the bounds")
    return np.asarray(np.where(known, values, values[known].mean()))
