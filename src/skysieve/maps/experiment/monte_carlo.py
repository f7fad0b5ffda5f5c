"""Monte Carlo over noise: one sky, many draws of its noise, and a fit of each (section 6)."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from skysieve.core.arrays import Array, Flags
from skysieve.core.errors import InputError, refuse_above
from skysieve.core.workers import map_tasks
from skysieve.maps.analysis.groups import fit_indices
from skysieve.maps.data.channels import ChannelMap, Observation
from skysieve.maps.lagged.algebra import quality_matrix
from skysieve.maps.model.mixing import SkyModel
from skysieve.maps.settings import MapSettings
from skysieve.maps.simulate.sky import smooth

BOTH_METHODS = (MapSettings(method="lagged"), MapSettings(method="likelihood"))
MOST_DRAWS = 1_000_000
MOST_TASKS = 64
"""Each task is sent the maps, so draws are grouped."""
FEWEST_A_TASK = 10


@dataclass(frozen=True, eq=False)
class Draws:
    """The fits of one estimator. Parameters follow `model.free`.

    theta, errors  [draw, parameter].
    on_prior       [draw, parameter]: the data said too little, and the value rests on a prior.
    trusted        [draw]: the fit converged, and ended on no bound.
    """

    model: SkyModel
    theta: Array
    errors: Array
    on_prior: Flags
    trusted: Flags

    @property
    def scatter(self) -> Array:
        """[parameter]."""
        return np.asarray(self.theta.std(axis=0, ddof=1))

    def bias(self, truth: Array) -> Array:
        """[parameter]."""
        return np.asarray(self.theta.mean(axis=0) - truth)

    def coverage(self, truth: Array) -> Array:
        """[parameter]: the share of the 1-sigma intervals that hold the truth."""
        return np.asarray(np.mean(np.abs(self.theta - truth) <= self.errors, axis=0))

    def quality_norms(self, truth: Array, noise_variance: Array, channel: int) -> Array:
        """[draw]: the norm of Q - I (eq. 22), with every column scaled to 1 in `channel`."""
        true, *found = (a / a[channel] for a in self.model.mixing(np.r_[truth[None], self.theta]))
        quality = np.array([quality_matrix(each, true, noise_variance) for each in found])
        return np.asarray(np.linalg.norm(quality - np.eye(true.shape[1]), axis=(1, 2)))


def monte_carlo(
    sky: Observation,
    model: SkyModel,
    draws: int,
    settings: Sequence[MapSettings] = BOTH_METHODS,
    *,
    seed: int = 0,
    jobs: int | None = None,
    scheduler: str | None = None,
) -> list[Draws]:
    """For each of `settings`, the fits to the same `draws` of `with_noise(sky, seed, draw)`.

    `sky` holds no noise, but each channel states its own. The result does not depend on `jobs`,
    nor on whether a Dask `scheduler` runs it.
    """
    if draws < 2:
        raise InputError("draws", f"{draws} is too few to measure a scatter", "Give 2 or more")
    refuse_above("draws", "draws", draws, MOST_DRAWS, "Ask for fewer")
    for channel in sky.channels:
        if channel.variance is None:
            raise InputError(channel.source, "it states no noise to draw", "Give its noise_rms")
    groups = np.array_split(np.arange(draws), min(-(-draws // FEWEST_A_TASK), MOST_TASKS))
    task = partial(_fit_draws, sky, model, tuple(settings), seed)
    done = map_tasks(task, groups, jobs=jobs, scheduler=scheduler)
    rows = [row for group in done for row in group]
    return [Draws(model, *map(np.array, zip(*own, strict=True))) for own in zip(*rows, strict=True)]


def with_noise(sky: Observation, seed: int, draw: int) -> Observation:
    """`sky` plus Gaussian noise as its channels state it: even or uneven, white or smoothed."""
    rng = np.random.default_rng([seed, 2, draw])
    return replace(sky, channels=tuple(_noisy(channel, rng) for channel in sky.channels))


def _noisy(channel: ChannelMap, rng: np.random.Generator) -> ChannelMap:
    rms = np.sqrt(np.nan_to_num(np.asarray(channel.variance, np.float32), posinf=0))
    noise = rms * rng.standard_normal(channel.values.shape, np.float32)
    if channel.noise_beam is not None:
        noise = smooth(channel.grid, noise, channel.noise_beam).astype(np.float32)
    return replace(channel, values=channel.values + noise, splits=None)


def _fit_draws(
    sky: Observation, model: SkyModel, settings: Sequence[MapSettings], seed: int, draws: Array
) -> list[list[tuple[Array, Array, list[bool], bool]]]:
    rows = []
    for draw in draws:
        observation = with_noise(sky, seed, int(draw))
        rows.append(
            [
                (
                    fit.theta,
                    fit.errors,
                    [parameter.name in fit.on_prior for parameter in fit.model.free],
                    fit.converged and not fit.on_bound,
                )
                for fit in (fit_indices(observation, model, each) for each in settings)
            ]
        )
    return rows
