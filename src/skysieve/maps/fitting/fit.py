"""The default estimator of the spectral parameters, their priors and their errors."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from skysieve.core.arrays import Array, Flags
from skysieve.maps.data.covariance import Binned
from skysieve.maps.fitting.goodness import Goodness, goodness_of_fit
from skysieve.maps.fitting.likelihood import ProfileLikelihood
from skysieve.maps.fitting.minimise import STALL, TOLERANCE, Minimum, minimise
from skysieve.maps.fitting.noise import NoiseModel, simple_noise_models
from skysieve.maps.fitting.starts import binned_starts
from skysieve.maps.model.mixing import SkyModel
from skysieve.maps.pixels.linear import invert_scaled

FAINT = 2.0  # an error of this many spreads: the parameter falls back on its prior
FAINT_AT_BOUND = 0.5  # the same, for one that has run into a bound
WIDE_PRIOR = 100.0  # spreads: keeps the arithmetic finite, and moves no fit
FAR = 3.0  # spreads, to the other starting points
MOST_RESTARTS = 8  # parameters
RESTART_STEPS = 200  # in all: a fit that crawls has a faulty channel, not a false minimum
PAIR_STEP = 1e-7  # spreads, for differences


@dataclass(frozen=True, eq=False)
class Fit:
    """What any estimator returns. `theta` and `covariance` follow `model.free`.

    `on_prior` names the parameters that the data could not constrain; `details` go to the summary.
    `response` is [2, channel, parameter]: the change of theta with the logarithm of each channel's
    gain, and of its frequency. If it is None, `calibration_response` gives it.
    """

    model: SkyModel
    theta: Array
    covariance: Array
    converged: bool = True
    iterations: int = 0
    cost: float = 0.0
    on_prior: tuple[str, ...] = ()
    details: dict[str, Any] = field(default_factory=dict)
    response: Array | None = None

    @property
    def errors(self) -> Array:
        return np.asarray(np.sqrt(np.diag(self.covariance)))

    @property
    def mixing(self) -> Array:
        return self.model.mixing(self.theta)

    @property
    def on_bound(self) -> tuple[str, ...]:
        return tuple(
            parameter.name
            for parameter, value in zip(self.model.free, self.theta, strict=True)
            if not parameter.bounds[0] < value < parameter.bounds[1]
        )


@dataclass(frozen=True, eq=False)
class Objective:
    """The cost over theta and then the noise's parameters. `faint` marks fall-back priors."""

    binned: Binned
    model: SkyModel
    noise: NoiseModel
    faint: Flags

    @property
    def size(self) -> int:
        return len(self.model.free)

    @cached_property
    def spread(self) -> Array:
        return np.array([parameter.spread for parameter in self.model.free])

    @cached_property
    def pairs(self) -> Flags:
        """Sources held uncorrelated. The CMB alone is left free where the channels allow it: its
        chance correlation with a foreground then cannot bias the indices."""
        model = self.model
        return ~model.correlated & bool(
            model.uncorrelated or model.blind or len(model.bands) == len(model.names)
        )

    @cached_property
    def prior(self) -> tuple[Array, Array]:
        """The mean and the precision matrix."""
        widths = np.where(self.faint, 1, WIDE_PRIOR) * self.spread
        given = [p.prior or (p.start, w) for p, w in zip(self.model.free, widths, strict=True)]
        mean, width = np.reshape(given, (-1, 2)).T
        precision = np.zeros((self.size + self.noise.size,) * 2)
        precision[: self.size, : self.size] = np.diag(width**-2.0)
        precision[self.size :, self.size :] = self.noise.precision
        return np.append(mean, np.zeros(self.noise.size)), precision

    def profile(self, point: Array) -> ProfileLikelihood:
        binned = self.noise.apply(self.binned, point[self.size :])
        return ProfileLikelihood(binned, self.model.mixing(point[: self.size]))

    def start(self) -> Array:
        """Free columns cannot all start alike: theirs come from the data."""
        zeros = np.zeros(self.noise.size)
        if not self.model.blind:
            return np.append(self.model.start, zeros)
        starts = binned_starts(self.model, self.noise.apply(self.binned, zeros))
        points = [np.append(start, zeros) for start in starts]
        return points[int(np.argmin([self.cost(self.profile(point)) for point in points]))]

    def cost(self, profile: ProfileLikelihood) -> float:
        pairs = self.pairs
        penalty = np.sum(profile.correlations(pairs) ** 2) / 2 if pairs.any() else 0.0
        return profile.cost + float(penalty)

    def solve(self, start: Array, tolerance: float = TOLERANCE) -> Minimum:
        mean, precision = self.prior

        def evaluate(point: Array) -> tuple[float, Callable[[], tuple[Array, Array]]]:
            profile, slope = self.profile(point), precision @ (point - mean)

            def slopes() -> tuple[Array, Array]:
                gradient, information = self.slopes(point, profile)
                return gradient + slope, information + precision

            return self.cost(profile) + float((point - mean) @ slope) / 2, slopes

        free = np.tile([-np.inf, np.inf], (self.noise.size, 1))
        spread = np.append(self.spread, np.ones(self.noise.size))
        bounds = np.concatenate([self.model.bounds, free])
        best = minimise(evaluate, start, bounds, spread, tolerance)
        if best.converged or not self.noise.size:
            return best
        # Noise that sits on the floor of rounding has no smooth minimum, but theta still has one.
        spread[self.size :] = 0
        again = minimise(evaluate, best.point, bounds, spread, tolerance)
        return replace(again, steps=best.steps + again.steps)

    def slopes(self, point: Array, profile: ProfileLikelihood) -> tuple[Array, Array]:
        theta, owners, pairs = point[: self.size], self.model.owners, self.pairs
        slopes = self.model.slopes(theta)
        scores = profile.scores(slopes, owners)
        gradient, information = scores.gradient.sum(0), scores.information
        if pairs.any() and self.size:
            steps = PAIR_STEP * self.spread
            more = self.pair_slopes(profile, self.model.mixing(theta + np.diag(steps)), steps)
            gradient, information = gradient + more[0], information + more[1]
        if not self.noise.size:
            return gradient, information
        own, among, shared = self.noise.chain(profile.binned, *profile.noise_scores(slopes, owners))
        return np.append(gradient, own), np.block([[information, shared], [shared.T, among]])

    def pair_slopes(
        self, profile: ProfileLikelihood, moved: Array, steps: Array
    ) -> tuple[Array, Array]:
        """The gradient and information of the penalty on the `pairs`, from the mixing matrices
        moved[direction, channel, component] by steps[direction]."""
        found = profile.correlations(self.pairs).ravel()
        each = [ProfileLikelihood(profile.binned, own).correlations(self.pairs) for own in moved]
        change = (np.reshape(each, (len(steps), -1)) - found) / steps[:, None]
        return change @ found, change @ change.T


def fit_binned(binned: Binned, model: SkyModel) -> tuple[Fit, NoiseModel]:
    """The parameters, and the noise of any channel that states none (NaN in `binned.noise`)."""
    cautious = np.ones(len(model.free), bool)
    objective, best = _fit_noise(Objective(binned, model, NoiseModel.known(), cautious))
    goodness = goodness_of_fit(objective.profile(best.point))
    if not goodness.fits:
        best = _try_other_starts(objective, best)
        goodness = goodness_of_fit(objective.profile(best.point))
    own = slice(objective.size, None)
    noise = objective.noise.at(best.point[own], invert_scaled(best.information)[own, own])
    steps = best.steps
    if not goodness.fits or noise.by_scale:
        objective, best = _allow_for_misfit(objective, best, goodness)
    objective, best = _release_priors(objective, best)

    size, theta = objective.size, best.point[: objective.size]
    covariance = invert_scaled(best.information)[:size, :size]
    if goodness.exceeds_noise:
        # The sandwich formula: errors follow the residuals, not just the stated noise.
        scores = objective.profile(best.point).scores(model.slopes(theta), model.owners)
        growth = covariance @ (scores.scatter - scores.information)
        covariance = covariance + (np.trace(growth) > 0) * growth @ covariance
    faint = [
        p.name for p, on in zip(model.free, objective.faint, strict=True) if on and not p.prior
    ]
    fit = Fit(model, theta, covariance, best.converged, steps + best.steps, best.cost, tuple(faint))
    return fit, noise


def _fit_noise(objective: Objective) -> tuple[Objective, Minimum]:
    """A first fit, with the simplest model of any unknown noise that the data accept."""
    tried = []
    for noise in simple_noise_models(objective.binned):
        simple = replace(objective, noise=noise)
        tried.append((simple, simple.solve(simple.start())))
    simple, best = min(tried, key=lambda each: each[1].cost)
    if not simple.noise.size:
        return simple, best
    noise, start = simple.noise.refined(objective.binned, best.point[objective.size :])
    flexible = replace(objective, noise=noise)
    better = flexible.solve(np.append(best.point[: objective.size], start))
    worthwhile = best.cost - better.cost > 1.5 * (noise.size - simple.noise.size)
    return (flexible, better) if worthwhile else (simple, best)


def _try_other_starts(objective: Objective, best: Minimum) -> Minimum:
    """A poor fit may be a false minimum, as where cold dust looks like the CMB."""
    model, noise, spent = objective.model, best.point[objective.size :], best.steps
    steps = np.diag(FAR * objective.spread)[:MOST_RESTARTS]
    for start in np.clip(model.start + np.concatenate([steps, -steps]), *model.bounds.T):
        if spent >= RESTART_STEPS:
            break
        other = objective.solve(np.append(start, noise), STALL)
        spent += other.steps
        if other.converged and other.cost < best.cost - 1:
            best = objective.solve(other.point)
    return best


def _allow_for_misfit(
    objective: Objective, best: Minimum, goodness: Goodness
) -> tuple[Objective, Minimum]:
    """Count the misfit of each bin as noise, then discount the modes until the bins agree."""
    binned, size = objective.profile(best.point).binned, objective.size
    binned = binned.with_noise(binned.noise * goodness.excess[:, None])
    objective = replace(objective, binned=binned, noise=NoiseModel.known())
    best = objective.solve(best.point[:size])
    if not size:
        return objective, best
    model = objective.model
    scores = objective.profile(best.point).scores(model.slopes(best.point), model.owners).gradient
    disagreement = np.trace(invert_scaled(best.information) @ scores.T @ scores) / size
    objective = replace(
        objective, binned=replace(binned, count=binned.count / max(disagreement, 1))
    )
    return objective, objective.solve(best.point)


def weakest(errors: Array, spread: Array, on_bound: Flags) -> int | None:
    """The parameter that most needs to rest on its prior, if any does. For either estimator."""
    need = errors / spread / np.where(on_bound, FAINT_AT_BOUND, FAINT)
    return int(need.argmax()) if np.any(need > 1) else None


def _release_priors(objective: Objective, cautious: Minimum) -> tuple[Objective, Minimum]:
    """Keep the fall-back prior only on the parameters that need it, the worst first."""
    size, spread, bounds = objective.size, objective.spread, objective.model.bounds
    data = cautious.information - objective.prior[1]
    objective = replace(objective, faint=np.zeros(size, bool))
    while True:
        errors = np.sqrt(np.abs(np.diag(invert_scaled(data + objective.prior[1]))))[:size]
        errors[objective.faint] = 0
        if (weak := weakest(errors, spread, np.zeros(size, bool))) is None:
            best = objective.solve(cautious.point)
            inside = (bounds[:, 0] < best.point[:size]) & (best.point[:size] < bounds[:, 1])
            if (weak := weakest(errors, spread, ~inside)) is None:
                return objective, best
        objective = replace(objective, faint=objective.faint | (np.arange(size) == weak))
