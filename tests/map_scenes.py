"""Small simulated skies, and ways to spoil them."""

from dataclasses import replace
from functools import cache
from inspect import isfunction

import numpy as np

from skysieve.core.journal import Journal
from skysieve.maps.data.channels import Beam
from skysieve.maps.pipeline import separate
from skysieve.maps.pixels.geometry import Sphere
from skysieve.maps.settings import MapSettings
from skysieve.maps.simulate.settings import SkySimulation
from skysieve.maps.simulate.sky import simulate_sky, smooth


@cache
def sky(preset="patch", **options):
    return simulate_sky(SkySimulation(preset, **{"pixels": 64, "nside": 32, "seed": 3} | options))


def changed(observation, **changes):
    """Each keyword is a field of the channels: a value, or a function of (index, channel)."""
    channels = tuple(
        replace(
            channel, **{k: v(index, channel) if isfunction(v) else v for k, v in changes.items()}
        )
        for index, channel in enumerate(observation.channels)
    )
    return replace(observation, channels=channels)


def without(observation, holes):
    """With no data where holes(index) is true."""
    return changed(observation, values=lambda i, c: np.where(holes(i), np.nan, c.values))


def height(grid):
    """[pixel]: from -1 to 1 across the Galactic plane."""
    positions = grid.positions(np.arange(grid.size))
    if isinstance(grid, Sphere):
        return positions[:, 2]
    return 2 * positions[:, 0] / positions[:, 0].max() - 1


def run(simulated, observation=None, model=None, **settings):
    observation = observation or simulated.observe()
    return separate(observation, model or simulated.model, MapSettings(**settings), Journal())


def true_map(simulated, result, name):
    truth, beam = (
        simulated.sources[:, simulated.model.names.index(name)],
        result.descriptions[name].beam,
    )
    return smooth(simulated.grid, truth, Beam(beam)) if beam else truth


def miss(simulated, result, name="cmb", where=True, kind="maps"):
    """[stokes, pixel]: the map less the truth, without its mean `where` it is judged."""
    difference = getattr(result, kind)[name] - true_map(simulated, result, name)
    return difference - difference.mean(1, where=where, keepdims=True)


def rms(values, where=True):
    return float(np.sqrt(np.mean(np.square(values), where=where)))


def pulls(simulated, result):
    """The fitted parameters' misses, in their own errors."""
    found = [result.parameters[name] for name in result.fitted]
    truth = [simulated.truth[name.removesuffix("_polarised")] for name in result.fitted]
    return np.array(
        [(each.value - true) / each.error for each, true in zip(found, truth, strict=True)]
    )
