"""The steps of the optics' fit, on a cost whose form is known."""

from types import SimpleNamespace

import numpy as np
import pytest

from skysieve.stars.fit import descent
from skysieve.stars.fit.posterior import Posterior
from skysieve.stars.fit.state import BandState, Choices, FitState
from skysieve.stars.psf import parameters as par
from skysieve.stars.psf.models import PROFILES
from skysieve.stars.psf.optics import Optics

START = Optics.first_guess(PROFILES["moffat"], 3.0, 6e3, (6e3, 6e3), (99, 99), (0.2, 0.2))


def misses_at(optics):
    """The width must follow the wings closely, and they are hardly measured."""
    width, wing = (optics.at(6e3) - START.at(6e3))[par.WIDTH :]
    return np.array([300 * (width - 0.3 * wing**2), 10 * (wing - 1)]), wing


def in_a_curved_valley(bands, state, jacobians, coarse, hold_variances):
    misses, wing = misses_at(state.optics)
    slopes = np.zeros((2, len(START.free)))
    slopes[:, -2:] = [[300, -180 * wing], [0, 10]]
    fit = SimpleNamespace(
        wavelength=6e3,
        state=BandState(),
        curvature=slopes.T @ slopes,
        score=-slopes.T @ misses,
        scale_slope=np.zeros(len(START.free)),
        flux=np.ones(2),
        weights=None,
        cost=lambda weights: misses @ misses,
    )
    return Posterior(state.optics, [fit], 1.0)


def test_the_descent_follows_a_curved_valley_and_keeps_no_step_that_raises_the_cost(monkeypatch):
    monkeypatch.setattr(descent, "_linearised", in_a_curved_valley)
    state = FitState(START, None, (BandState(),), Choices())
    costs = []
    for steps in range(1, 30):
        found = descent.descend([None], state, most_steps=steps)
        costs.append(found.fits[0].cost(None) + found.posterior.prior_cost)
    assert found.converged and np.all(np.diff(costs) <= 0)
    assert len(set(costs)) < np.argmin(costs) + 1  # some step was taken back
    assert misses_at(found.state.optics)[1] == pytest.approx(1, abs=0.15)
