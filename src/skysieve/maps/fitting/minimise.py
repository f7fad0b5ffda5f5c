"""Damped Fisher scoring within bounds."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from skysieve.core.arrays import Array

MOST_STEPS = 200
TOLERANCE = 1e-4  # of -ln L: the minimum is within about 1% of an error
STALL = 0.05  # where rounding stops all progress, this much is still a small part of an error


@dataclass(frozen=True, eq=False)
class Minimum:
    point: Array
    cost: float
    information: Array
    steps: int
    converged: bool


def minimise(
    evaluate: Callable[[Array], tuple[float, Callable[[], tuple[Array, Array]]]],
    start: Array,
    bounds: Array,
    spread: Array,
    tolerance: float = TOLERANCE,
    most_steps: int | None = None,
) -> Minimum:
    """`evaluate` gives the cost, and a function that gives its gradient and information.

    `spread` is the length of a bold step in each parameter; `bounds` is [parameter, 2].
    """
    point, reach, steps = start, 2.0, 0
    cost, slopes = evaluate(point)
    while True:
        gradient, information = slopes()
        held = np.where(gradient > 0, point <= bounds[:, 0], point >= bounds[:, 1])
        scale = spread * ~held
        curvature, axes = np.linalg.eigh(information * np.outer(scale, scale))
        curvature, downhill = np.maximum(curvature, 1e-9), -axes.T @ (gradient * scale)
        promised = float(np.sum(downhill**2 / curvature)) / 2
        if promised < tolerance or steps == (most_steps or MOST_STEPS):
            return Minimum(point, cost, information, steps, promised < STALL)
        steps += 1
        while True:
            step = _step_within(reach, downhill, curvature)
            trial = np.clip(point + scale * (axes @ step), *bounds.T)
            trial_cost, trial_slopes = evaluate(trial)
            expected, length = step @ (downhill - curvature * step / 2), np.linalg.norm(step)
            success = (cost - trial_cost) / expected
            reach = max(reach, 2 * length) if success > 0.25 else length / 3
            if success > 0:
                break
            if not expected > tolerance / 100:
                return Minimum(point, cost, information, steps, promised < STALL)
        point, cost, slopes = trial, trial_cost, trial_slopes


def _step_within(reach: float, downhill: Array, curvature: Array) -> Array:
    """The Newton step, damped until it is no longer than about `reach`."""
    damping = 0.0
    while (length := np.linalg.norm(step := downhill / (curvature + damping))) > 1.1 * reach:
        damping += (length / reach - 1) * length**2 / np.sum(step**2 / (curvature + damping))
    return np.asarray(step)
