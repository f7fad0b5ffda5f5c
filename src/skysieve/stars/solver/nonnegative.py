"""The exact least-squares solution with fluxes bounded below, by block principal pivoting."""

from collections.abc import Callable

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import splu

from skysieve.core.arrays import Array, Flags
from skysieve.stars.solver.lanes import LANES
from skysieve.stars.solver.problem import TOLERANCE, Problem

_MOST_ROUNDS = 200
_BOLD_ROUNDS, _FEW_WRONG = 3, 8
"""After those rounds, a plane with so few wrong changes only the worst. They are then in tight
blends, whose members chase each other in circles if they all change at once."""


def solve_bounded(problem: Problem, lower: Array, tolerance: float = TOLERANCE) -> Flags:
    """Minimise subject to `problem.flux >= lower` [star, lane]. Returns which bounds hold.

    Start from the unconstrained solution. Each round pins the fluxes that are below their bounds,
    frees those that the data pull upwards, and solves for the rest, until the Karush-Kuhn-Tucker
    conditions hold.
    """
    pinned, error = np.zeros(lower.shape, bool), np.sqrt(problem.variance())
    # In errors, a smaller pull or overstep is within the solver's tolerance. The pull that frees a
    # flux doubles each time, so that the pivoting cannot cycle.
    slight = 0.1 * tolerance**0.5
    frees, wrong = np.full(lower.shape, slight, np.float32), problem.flux < lower
    for rounds in range(_MOST_ROUNDS):
        if not wrong.any():
            break
        pinned ^= wrong
        score = error * problem.solve(tolerance, _pin(problem, pinned, lower))[: problem.count]
        wrong = np.where(pinned, score > frees, problem.flux < lower - slight * error)
        if rounds >= _BOLD_ROUNDS:
            excess = wrong * np.where(pinned, score, (lower - problem.flux) / error)
            wrong &= (excess == excess.max(axis=0)) | (wrong.sum(axis=0) > _FEW_WRONG)
        frees[wrong & pinned] *= 2
    problem.converged &= ~wrong.any(axis=0)
    pinned |= problem.flux <= lower
    problem.flux[pinned] = lower[pinned]
    return pinned


def _pin(problem: Problem, pinned: Flags, lower: Array) -> Callable[[Array], Array] | None:
    """Move the pinned fluxes to their bounds, and return a preconditioner that leaves them there.

    A blended neighbour takes up the light that a pinned star gives away. Projecting along the
    covariance does that at once, so the constrained problem converges as fast as the free one.
    """
    star, lane = np.nonzero(pinned)
    if not star.size:
        return None
    held = star * LANES + lane
    error = np.sqrt(problem.stars.variance)
    rows = problem.stars.correlation[star]
    columns = rows.indices * LANES + np.repeat(lane, np.diff(rows.indptr))
    entries = (rows.data * error[rows.indices]).astype(np.float32), columns, rows.indptr
    follow = sparse.csr_array(entries, shape=(len(held), problem.x.size))
    among = splu(follow[:, held].T.tocsc().astype(float))

    def project(step: Array, to: Array | float = 0) -> Array:
        flat = step.reshape(-1)
        flat -= follow.T @ among.solve((flat[held] - to).astype(float)).astype(np.float32)
        flat[held] = to
        return step

    def precondition(gradient: Array) -> Array:
        free = gradient.copy()
        flat = free.reshape(-1)
        flat[held] = 0
        flat[held] = -among.solve((follow @ flat).astype(float), "T")
        return project(problem.precondition(free))

    problem.move(project(np.zeros_like(problem.x), (lower - problem.flux)[star, lane]))
    return precondition
