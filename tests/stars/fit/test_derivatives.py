"""The derivatives by the optics, against differences of whole images."""

from dataclasses import replace

import numpy as np
import pytest

from skysieve.stars.fit import descent, linearise
from skysieve.stars.fit.derivatives import derivatives
from skysieve.stars.fit.design import Design
from skysieve.stars.fit.state import BandState, Choices, FitState
from skysieve.stars.model.band import Band
from skysieve.stars.model.star_list import StarList
from skysieve.stars.psf import parameters as par
from skysieve.stars.psf.models import PROFILES
from skysieve.stars.psf.optics import Optics

SHAPE, RNG = (70, 90), np.random.default_rng(0)
OPTICS = Optics.first_guess(PROFILES["moffat"], 3.0, 6e3, (6e3, 6e3), SHAPE, (0.2, 0.2))
STARS = StarList.of(RNG.uniform(0, SHAPE[::-1], (80, 2)), np.geomspace(100, 2e3, 80), np.r_[:80])


def light(optics):
    return optics.psf(6e3).image(optics.positions(STARS.xy, 6e3), STARS.flux)


def nudged(optics, index, step):
    coefficients = optics.coefficients.copy()
    coefficients[0, index] += step
    return replace(optics, coefficients=coefficients)


BAND = Band(6e3, RNG.normal(light(OPTICS)), np.ones(SHAPE), 1.0, np.r_[:1], np.zeros(SHAPE, bool))


@pytest.mark.parametrize(
    ("indices", "within"),
    [
        ([*par.ELONGATION, par.WIDTH, par.WIDTH + 1], 0.002),
        (par.ASTROMETRY, 0.02),
        (par.FIELD, 0.02),
        (par.EMPIRICAL[::7], 0.002),
        (par.REGIONS[1], 0.002),
    ],
)
def test_derivatives_match_differences(indices, within):
    optics = replace(OPTICS, regions=(np.indices(SHAPE)[1] > 40) * 1).freeing(indices)
    found = derivatives(Design(BAND, optics, STARS, 1.0), STARS.flux, np.array(indices))
    for index, image in zip(indices, found, strict=True):
        change = (light(nudged(optics, index, 0.01)) - light(nudged(optics, index, -0.01))) / 0.02
        assert np.linalg.norm(image - change) < within * np.linalg.norm(change)


def test_kept_derivatives_lead_to_the_same_optics(monkeypatch):
    start = OPTICS.freeing(par.FIELD)
    state, calls = (
        descent.descend([BAND], FitState(start, STARS, (BandState(),), Choices())).state,
        [],
    )
    state = replace(state, optics=nudged(state.optics, par.FIELD[0], 0.015))
    monkeypatch.setattr(
        descent, "differentiate", lambda m: calls.append(m) or linearise.differentiate(m)
    )
    kept, fewer = descent.descend([BAND], state), len(calls)
    monkeypatch.setattr(linearise, "_NEAR", 0)
    fresh = descent.descend([BAND], state)
    assert kept.converged and fewer < len(calls) - fewer
    errors = fresh.posterior.errors(6e3, np.eye(len(start.free)))
    found, exact, true = (
        o.at(6e3)[start.free] for o in (kept.state.optics, fresh.state.optics, OPTICS)
    )
    assert np.abs((found - exact) / errors).max() < 0.5
    assert np.abs((found - true) / errors).max() < 3.5
