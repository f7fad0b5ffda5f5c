"""The two minimisers of eq. 14. Covariances are [lag, channel, channel], less the noise."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from skysieve.core.arrays import Array, Flags
from skysieve.maps.fitting.minimise import minimise
from skysieve.maps.fitting.starts import blind_starts
from skysieve.maps.model.mixing import SkyModel
from skysieve.maps.model.source_fit import SourceFit

SHARPNESS = 1e5
"""The solver sees this times the logarithm of the cost, so its tolerance holds in any unit."""
TOLERANCE = 3e-4
"""The alternation ends when theta can remove only this share of the residual."""
PAPER_ITERATIONS = 10_000
SWEEPS_A_MOVE = 10


@dataclass(frozen=True)
class LaggedMinimum:
    """theta [parameter], sources [lag, component, component], and eq. 14's norm at each step."""

    theta: Array
    sources: Array
    history: Array
    converged: bool


def minimise_fast(
    model: SkyModel, covariances: Array, correlated: Flags, start: Array | None = None
) -> LaggedMinimum:
    """Gauss-Newton steps in theta, with Cs eliminated, by the default estimator's solver."""
    theta = _best_start(model, covariances, correlated) if start is None else start
    history: list[float] = []

    def evaluate(point: Array) -> tuple[float, Callable[[], tuple[Array, Array]]]:
        fit = SourceFit(model.mixing(point), covariances, correlated)
        squares = fit.cost**2 + _rounding(covariances) ** 2

        def slopes() -> tuple[Array, Array]:
            history.append(fit.cost)
            rows = fit.jacobian(model.derivatives(point)).reshape(len(point), -1)
            weighted = 2 * SHARPNESS / squares * rows
            return weighted @ fit.residual.ravel(), weighted @ rows.T

        return SHARPNESS * float(np.log(squares)), slopes

    converged = True
    if model.free:
        found = minimise(evaluate, theta, model.bounds, np.array([p.spread for p in model.free]))
        theta, converged = found.point, found.converged
    fit = SourceFit(model.mixing(theta), covariances, correlated)
    return LaggedMinimum(theta, fit.sources, np.array(history or [fit.cost]), converged)


def minimise_alternating(
    model: SkyModel,
    covariances: Array,
    correlated: Flags,
    start: Array | None = None,
    *,
    iterations: int = PAPER_ITERATIONS,
    extrapolate: bool = True,
) -> LaggedMinimum:
    """The paper's: each parameter in turn with Cs fixed, then Cs exactly with A fixed.

    Where foregrounds are bright, a sweep can cover as little as 1e-5 of the distance left. So every
    few sweeps it goes on in the direction that they took for as long as the cost falls (a pattern
    move). Without `extrapolate` it is exactly as published.
    """
    theta = _best_start(model, covariances, correlated) if start is None else start
    fit = SourceFit(model.mixing(theta), covariances, correlated)
    history, marks, converged = [fit.cost], [theta], not model.free
    while not converged and len(history) <= iterations:
        theta = _sweep(model, theta, fit, covariances)
        fit = SourceFit(model.mixing(theta), covariances, correlated)
        if len(history) % SWEEPS_A_MOVE == 0:
            for mark in marks[:-3:-1] if extrapolate else ():
                theta = _pattern_move(model, covariances, correlated, theta, theta - mark)
            marks.append(theta)
            fit = SourceFit(model.mixing(theta), covariances, correlated)
            # Its own steps are far shorter than the distance left, so they are no guide to it.
            enough = TOLERANCE * (fit.cost + _rounding(covariances))
            converged = _removable(model, theta, fit) <= enough
        history.append(fit.cost)
    return LaggedMinimum(theta, fit.sources, np.array(history), converged)


def _best_start(model: SkyModel, covariances: Array, correlated: Flags) -> Array:
    starts = blind_starts(model, covariances)
    if len(starts) == 1:
        return np.asarray(starts[0])
    costs = [SourceFit(model.mixing(theta), covariances, correlated).cost for theta in starts]
    return np.asarray(starts[np.argmin(costs)])


def _sweep(model: SkyModel, theta: Array, fit: SourceFit, covariances: Array) -> Array:
    """A Gauss-Newton step in each parameter in turn, at fixed Cs."""
    theta, residual = theta.copy(), fit.residual
    for index, slope in enumerate(fit.slopes(model.derivatives(theta))):
        step = -np.vdot(slope, residual) / max(np.vdot(slope, slope), np.finfo(float).tiny)
        reach, (low, high) = model.free[index].spread, model.free[index].bounds
        theta[index] = min(max(theta[index] + min(max(step, -reach), reach), low), high)
        mixing = model.mixing(theta)
        residual = mixing @ fit.sources @ mixing.T - covariances
    return theta


def _pattern_move(
    model: SkyModel, covariances: Array, correlated: Flags, theta: Array, direction: Array
) -> Array:
    """The lowest point along a direction: steps double until the cost rises, then a parabola."""

    def point(length: float) -> Array:
        return np.asarray(np.clip(theta + length * direction, *model.bounds.T))

    def cost(length: float) -> float:
        return SourceFit(model.mixing(point(length)), covariances, correlated).cost ** 2

    lengths, costs = [-1.0, 0.0, 1.0], [cost(-1), cost(0), cost(1)]
    longest = np.min([p.spread for p in model.free] / (np.abs(direction) + 1e-100))
    while costs[-1] < costs[-2] and lengths[-1] < longest:
        lengths.append(2 * lengths[-1])
        costs.append(cost(lengths[-1]))
    before, after = np.diff(costs[-3:]) / np.diff(lengths[-3:])
    if before < 0 < after:
        middles = np.add(lengths[-3:-1], lengths[-2:]) / 2
        lengths.append(float(np.interp(0, [before, after], middles)))
        costs.append(cost(lengths[-1]))
    return point(lengths[int(np.argmin(costs))])


def _removable(model: SkyModel, theta: Array, fit: SourceFit) -> float:
    """The norm of the part of the residual that a change of theta within bounds could remove."""
    rows, residual = fit.jacobian(model.derivatives(theta)), fit.residual.ravel()
    rows, (low, high) = rows.reshape(len(theta), -1), model.bounds.T
    held = np.where(rows @ residual > 0, theta <= low, theta >= high)
    return float(np.linalg.norm(residual @ np.linalg.qr(rows[~held].T)[0]))


def _rounding(covariances: Array) -> float:
    """A residual below which the cost is ruled by rounding."""
    return 1e-10 * float(np.linalg.norm(covariances)) + 1e-100
