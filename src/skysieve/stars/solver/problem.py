"""Least squares for one plane or `LANES`, each with its own weights, by conjugate gradients."""

from collections.abc import Callable

import numpy as np

from skysieve.core.arrays import Array, Flags
from skysieve.stars.solver.eigenmodes import RIDGE
from skysieve.stars.solver.lanes import LANES, blank, fill, weighted_squares
from skysieve.stars.solver.system import Background, Stars

TOLERANCE = 0.1
"""The chi-square by which a solution may miss the minimum, summed over all its unknowns."""

_MOST_STEPS = 80
_SOFTEST, _STIFFEST = 1e-3, 1e7
_STIFFNESSES = np.geomspace(_STIFFEST, _SOFTEST, 31)
EVIDENCE = 8.0
"""The gain in twice the log likelihood that justifies a richer model, of a background or a PSF."""
_FROZEN = 1e-3
"""A mode that has less of its precision from the data adds nothing to the stars' errors."""
_MOST_EXACT, _PROBES = 10**6, 2 * LANES
"""With more stars times modes, one image's errors take the background's part from so many random
backgrounds. That is good to a sixth of the part."""
_CROWDED_MODES = 0.3
"""A surface that uses more than this share of its modes needs closer knots."""


class Problem:
    """The unknowns, `x` [star + mode, lane], are offsets from the means of their priors.

    `residual` [y, x, lane] is the data less the model at `x`, and is updated in place. `scratch` is
    an array like it, of finite values, which several problems may share.
    """

    def __init__(
        self,
        stars: Stars,
        background: Background,
        residual: Array,
        scratch: Array,
        phase: Array | None = None,
    ) -> None:
        self.stars, self.background, lanes = stars, background, residual.shape[2]
        self.residual, self._scratch = residual, scratch
        self.phase = np.zeros(lanes, np.float32) if phase is None else phase
        self.count = len(stars.stamps)
        self.x = blank(self.count + len(background.surface), lanes=lanes)
        self.stiffness = np.full(lanes, _STIFFEST)
        self.converged = np.ones(lanes, bool)
        self._score: Array | None = None

    @property
    def flux(self) -> Array:
        return self.x[: self.count]

    @property
    def coefficients(self) -> Array:
        """Those of the `Surface`, [coefficient, lane]."""
        return np.asarray(self.background.modes.vectors @ self.x[self.count :])

    def weigh(self, weights: Array, rescale: bool = True) -> None:
        """Set the weights [y, x, lane]. Call it too after changing them or the residual in place.

        With `rescale`, the block's inverse is adapted to them star by star.
        """
        self.weights, self._score, stars = weights, None, self.stars
        if not rescale:
            return
        prior = stars.prior[:, None].astype(np.float32)
        own = stars.squared.collect(weights) + prior
        self._rescale = np.sqrt((stars.information[:, None] + prior) / own, dtype=np.float32)
        sample = weights[::3, ::3].sum(axis=0).sum(axis=0) / (stars.weights[::3, ::3].sum() or 1)
        self.depth = np.maximum(sample, 1e-6)
        """[lane]: each plane's weight, relative to the block's."""

    def weigh_as(self, other: Problem) -> None:
        """Give every lane the weights and the stiffness of a problem that has only one."""
        self.weigh(other.weights, rescale=False)
        self._rescale, self.depth = other._rescale, other.depth
        self.stiffness[:] = other.stiffness

    def solve(
        self, tolerance: float = TOLERANCE, restrict: Callable[[Array], Array] | None = None
    ) -> Array:
        """Move `x` to the minimum, and return the downhill gradient there.

        `restrict` replaces the preconditioner, to keep the steps within a subspace.
        """
        precondition = restrict or self.precondition
        gradient = self.gradient()
        guess = direction = precondition(gradient)
        excess = _dot(gradient, guess)
        for _ in range(_MOST_STEPS):
            if not excess.max() >= tolerance:
                break
            self.draw(direction, self._scratch, add=False)
            curvature = weighted_squares(self._scratch, self.weights)
            curvature += _dot(direction, self.prior(direction))
            length = _ratio(_dot(gradient, direction), curvature)
            self.x += length * direction
            self._score = self._collect(-length)
            gradient, earlier = self.gradient(), guess
            guess = precondition(gradient)
            previous, excess = excess, _dot(gradient, guess)
            # Polak and Ribiere's rule, which forgives the rounding of float32.
            keep = np.maximum(_ratio(excess - _dot(gradient, earlier), previous), 0)
            direction = guess + keep * direction
        self.converged = excess < 10 * tolerance
        self.remainder = guess[: self.count] * self.converged
        """[star, lane]: nearly what the fluxes still lack. `residual` does not include it."""
        return gradient

    def move(self, step: Array) -> None:
        if step.any():
            self.x += step
            self.draw(-step, self.residual, add=True)
            self._score = None

    def draw(self, x: Array, image: Array, add: bool) -> None:
        self.background.surface.draw(self.background.modes.vectors @ x[self.count :], image, add)
        self.stars.stamps.draw(x[: self.count], image, self.phase)

    def gradient(self) -> Array:
        """Minus half the gradient of chi-square, priors included."""
        if self._score is None:
            self._score = self._collect(np.zeros_like(self.phase))
        return np.asarray(self._score - self.prior(self.x))

    def precondition(self, gradient: Array) -> Array:
        """Nearly the inverse of each lane's normal matrix, applied to `gradient`."""
        of_stars, background = gradient[: self.count], self.background
        modes = (gradient[self.count :] - background.explained(of_stars)) * self._mode_variance()
        flux = self._rescale * self.stars.invert(self._rescale * of_stars)
        flux -= background.absorbed(background.modes.vectors @ modes)
        return np.vstack([flux, modes])

    def variance(self) -> Array:
        """[star, lane], with the covariance of the neighbours and the background."""
        information, prior = self._mode_precisions()
        loose = np.flatnonzero(np.any(information > _FROZEN * prior, axis=1))
        vectors, spread = self.background.modes.vectors[:, loose], self._mode_variance()[loose]
        if spread.shape[1] == 1 and self.count * len(loose) > _MOST_EXACT:
            signs = np.random.default_rng(0).choice(np.array([-1, 1], "f4"), (len(loose), _PROBES))
            vectors, spread = vectors @ (signs * spread**0.5), np.full((_PROBES, 1), 1 / _PROBES)
        from_background = self.background.absorbed(fill(vectors))[:, : len(spread)] ** 2 @ spread
        return np.asarray(self._rescale**2 * self.stars.variance[:, None] + from_background)

    def freedom(self, depth: float = 1.0) -> Array:
        """[lane]: the background's effective parameters, in data `depth` times as deep."""
        information, prior = self._mode_precisions()
        # `information` includes the prior on the templates, which costs the data nothing.
        held = np.sum(self.background.held**2, axis=0) / self.background.modes.information
        measured = np.maximum(1 - held, 0)
        return np.asarray(measured @ (depth * information / (depth * information + prior)))

    def complexity(self) -> Array:
        """[lane]: what the background's bending adds to minus twice the log marginal likelihood."""
        information, prior = self._mode_precisions()
        bent = self.background.modes.bending > 0
        volume = np.log1p(information[bent] / prior[bent]).sum(axis=0)
        return np.asarray(volume + np.sum(prior * self.x[self.count :] ** 2, axis=0))

    def is_bent(self) -> Flags:
        return np.asarray(self.stiffness < _STIFFEST)

    def bends(self) -> Array | None:
        """[y, x, lane]: the background less its plane, over the noise, or None if none is bent."""
        if not self.is_bent().any():
            return None
        background, image = self.background, blank(*self.residual.shape[:2])
        modes = self.x[self.count :] * (background.modes.bending[:, None] > 0)
        background.surface.draw(background.modes.vectors @ modes, image, add=False)
        return np.multiply(image, np.sqrt(self.weights), out=image)

    def wants_closer_knots(self, depth: float = 1.0) -> Flags:
        return np.asarray(self.freedom(depth) > _CROWDED_MODES * len(self.background.surface))

    def choose_stiffness(self, pooled: bool, noise: Array | float = 1.0) -> None:
        """Give each lane the stiffness of greatest marginal likelihood.

        With `pooled`, power that most lanes have in their finest modes counts as noise: that is
        what correlated noise looks like, whereas an emission line fills only a few planes.
        So does `noise` [lane], a mode's known power over that of white noise.
        """
        background, gradient = self.background, self.gradient()
        information = background.modes.information[:, None] * self.depth
        score = gradient[self.count :] - background.explained(gradient[: self.count])
        score += self.x[self.count :] / self._mode_variance()
        bent = (background.modes.bending > 0) & (background.modes.information > 1e-3)
        if not bent.any():
            return
        power = (score**2 / information)[bent] / noise
        live = self.depth > 1e-3
        if pooled and live.sum() >= LANES // 4:
            power /= max(1, np.median(power[len(power) // 3 :, live].mean(axis=0)))
        prior = _STIFFNESSES[:, None, None] * background.modes.bending[bent, None]
        shrink = prior / (prior + information[bent])
        cost = (power * shrink - np.log(shrink)).sum(axis=1)
        cost[0] -= EVIDENCE
        self.stiffness[:] = _STIFFNESSES[np.argmin(cost, axis=0)]

    def _mode_precisions(self) -> tuple[Array, Array]:
        """[mode, lane]: from the data, and from the prior."""
        background = self.background
        information = background.modes.information[:, None] * self.depth
        return information, background.modes.bending[:, None] * self.stiffness

    def _mode_variance(self) -> Array:
        return np.asarray(1 / np.add(*self._mode_precisions()), np.float32)

    def _collect(self, step: Array) -> Array:
        """Add `step` [lane] times the scratch image to the residual, and return the score."""
        background = self.background
        smooth = background.surface.weigh_and_collect(
            self.residual, step, self.weights, self._scratch
        )
        flux = self.stars.stamps.collect(self._scratch, self.phase)
        return np.vstack([flux, background.modes.vectors.T @ smooth])

    def prior(self, x: Array) -> Array:
        """The priors' precision matrix times `x` [star + mode, lane]."""
        background, modes = self.background, x[self.count :]
        held = background.held.T @ (background.held @ modes)
        bent = (background.modes.bending[:, None] * self.stiffness + RIDGE) * modes
        flux = self.stars.prior[:, None].astype(np.float32) * x[: self.count]
        return np.vstack([flux, bent + held], dtype=np.float32)


def _dot(left: Array, right: Array) -> Array:
    return np.asarray(np.einsum("ij,ij->j", left, right))


def _ratio(top: Array, bottom: Array) -> Array:
    """Zero in lanes that have converged to rounding."""
    return np.asarray(np.divide(top, bottom, out=np.zeros_like(top), where=bottom > 1e-20))
