"""The steps of the optics' fit, on a chi-square whose form is known."""

from types import SimpleNamespace

import numpy as np
import pytest

from skysieve.stars.fit import descent
from skysieve.stars.fit.band_model import Tuning
from skysieve.stars.psf import parameters as par
from skysieve.stars.psf.optics import Optics
from skysieve.stars.psf.tables import Grid

FREE = np.r_[par.MOFFAT, par.HALO]
START = par.start(3.0) + 0.25 * (np.arange(len(par.LOWER)) == par.HALO_SHARE)


def in_a_curved_valley(optics):
    """The width must follow the halo's share closely, and the share itself is hardly measured."""
    width, share = (optics.coefficients[0] - START)[[par.WIDTH, par.HALO_SHARE]]
    misses = np.array([1e4 * (width - share**2), 30 * np.cos(60 * share)])
    slopes = np.zeros((2, len(FREE)))
    slopes[:, [par.WIDTH, par.HALO_SHARE]] = [[1e4, -2e4 * share], [0, 60]]
    curvature, pull = slopes.T @ slopes, -slopes.T @ misses
    return SimpleNamespace(
        wavelength=6000.0, tuning=Tuning(), curvature=curvature, pull=pull, flux=np.ones(4000)
    )


def test_a_halo_that_wanders_is_brought_to_rest_in_its_valley(monkeypatch):
    steps = []
    monkeypatch.setattr(descent, "BandModel", lambda band, optics, *_: steps.append(1) or optics)
    monkeypatch.setattr(descent, "linearise", in_a_curved_valley)
    optics = Optics(START[None], (5000.0, 7000.0), Grid.suiting(3.0, (99, 99)), (99, 99), FREE)
    bands = [SimpleNamespace(wavelength=6000.0)] * 2
    found = descent.descend(bands, optics, None, [Tuning()] * 2)
    width, share = (found.optics.coefficients[0] - START)[[par.WIDTH, par.HALO_SHARE]]
    assert found.converged and len(steps) <= 2 * 6
    assert width == pytest.approx(share**2, abs=1e-4)
