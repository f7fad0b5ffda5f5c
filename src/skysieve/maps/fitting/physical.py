"""Physical priors, for a sky that the model does not fit.

The likelihood sees only the span of the columns. When a component is missing, it gains by turning
two columns toward each other, so that their difference stands in for it. The two maps then become
huge and opposite. Real foregrounds all trace the Galaxy, and correlate positively.
"""

from collections.abc import Callable
from dataclasses import replace
from itertools import compress

import numpy as np

from skysieve.core.arrays import Array, Flags
from skysieve.maps.data.covariance import Binned
from skysieve.maps.fitting.calibration import calibration_response
from skysieve.maps.fitting.fit import Fit
from skysieve.maps.fitting.goodness import SIGNIFICANT
from skysieve.maps.fitting.likelihood import ProfileLikelihood
from skysieve.maps.fitting.minimise import minimise
from skysieve.maps.model.mixing import SkyModel
from skysieve.maps.pixels.linear import invert_scaled, matrix_power

COLLAPSED = -0.9  # the correlation of two sources that cancel
USUAL, USUAL_WIDTH = 0.5, 0.2  # the prior on the correlation of two foregrounds, on its low side
NEGLIGIBLE = 0.01  # spreads: errors within which no correlation would change
STEP = 1e-4  # spreads, for differences


def _whole(binned: Binned) -> Binned:
    """The scales on which every channel is seen."""
    return binned.select(binned.live.sum(1) == binned.live.sum(1).max())


def correlations(binned: Binned, mixing: Array) -> Array:
    """[component, component]."""
    whole = _whole(binned)
    total = np.tensordot(whole.count, ProfileLikelihood(whole, mixing).source_covariance(), 1)
    rms = np.sqrt(np.diag(total)) + 1e-150
    return np.asarray(total / np.outer(rms, rms))


def collapsed(fit: Fit, binned: Binned) -> list[tuple[int, int]]:
    """The pairs of components whose maps cancel."""
    first, second = np.nonzero(np.triu(correlations(binned, fit.mixing) < COLLAPSED))
    return list(zip(first.tolist(), second.tolist(), strict=True))


def cmb_holds_foregrounds(binned: Binned, fit: Fit) -> bool:
    """Whether its map correlates with another beyond chance, which the true CMB cannot.

    With few channels to spare, that may be the only sign of a wrong frequency or law.
    """
    if (cmb := fit.model.cmb) is None or len(fit.model.names) == 1:
        return False
    pairs = np.eye(len(fit.model.names), dtype=bool)[cmb]
    binned, steps = _whole(binned), matrix_power(fit.covariance, 0.5)
    each = (
        ProfileLikelihood(binned, fit.model.mixing(theta)).correlations(pairs ^ pairs[:, None])
        for theta in np.clip([fit.theta, *(fit.theta + steps)], *fit.model.bounds.T)
    )
    # A median, since bins that hold only what a mask leaks into them have few independent modes.
    found, *moved = (np.median(sigmas, axis=0) for sigmas in each)
    # What the parameters' errors let through is in the errors of the maps already.
    variance = np.pi / 2 / len(binned.count) + sum((own - found) ** 2 for own in moved)
    return bool(np.any(found**2 > SIGNIFICANT**2 * variance))


def prior_means(model: SkyModel, held: Flags) -> dict[str, float]:
    return {p.name: (p.prior or (p.start,))[0] for p in compress(model.free, held)}


def with_held(model: SkyModel, held: Flags, rest: Fit, binned: Binned) -> Fit:
    """The fit of all parameters, from that of the `rest` with those `held` at their priors."""
    theta, width = np.transpose([p.prior or (p.start, p.spread) for p in model.free])
    covariance, on_prior = np.diag(width**2), (*prior_means(model, held), *rest.on_prior)
    response = np.zeros((2, len(model.bands), len(theta)))
    response[..., ~held] = (
        calibration_response(rest, binned) if rest.response is None else rest.response
    )
    theta[~held], covariance[np.ix_(~held, ~held)] = rest.theta, rest.covariance
    return replace(
        rest, model=model, theta=theta, covariance=covariance, on_prior=on_prior, response=response
    )


def with_positive_correlations(fit: Fit, binned: Binned) -> Fit:
    """The fit in intensity, moved within its errors toward foregrounds that correlate.

    Its errors stay as they are: the prior is too rough to narrow them, or to move a parameter by
    more than its spread.
    """
    model = fit.model
    pairs = np.nonzero(np.triu(model.correlated, 1))
    spread = np.array([p.spread for p in model.free])
    if not len(pairs[0]) or np.all(fit.errors < NEGLIGIBLE * spread):
        return fit
    precision = invert_scaled(fit.covariance)

    def shortfall(theta: Array) -> Array:
        return np.minimum(correlations(binned, model.mixing(theta))[pairs] - USUAL, 0) / USUAL_WIDTH

    def evaluate(theta: Array) -> tuple[float, Callable[[], tuple[Array, Array]]]:
        found, slope = shortfall(theta), precision @ (theta - fit.theta)

        def slopes() -> tuple[Array, Array]:
            moved = np.array([shortfall(theta + step) for step in np.diag(STEP * spread)])
            changes = (moved - found) / (STEP * spread[:, None])
            return changes @ found + slope, changes @ changes.T + precision

        return float(found @ found + (theta - fit.theta) @ slope) / 2, slopes

    bounds = np.clip(fit.theta + [[-1], [1]] * spread, *model.bounds.T).T
    return replace(fit, theta=minimise(evaluate, fit.theta, bounds, spread).point)
