import numpy as np

from skysieve.stars.nebula import survey
from skysieve.stars.psf.models import moffat
from skysieve.stars.solver.lanes import LANES, fill

SIDE, FWHM, PLANES, CHANCE = 56, 3.5, 50 * LANES, 2e-3


def test_a_crowd_of_fitted_stars_does_not_raise_the_rate_of_false_nebulae(monkeypatch):
    rng, pixels = np.random.default_rng(0), np.indices((SIDE, SIDE)).reshape(2, -1, 1)
    squared = np.sum((pixels - rng.uniform(0, SIDE, (2, 1, 140))) ** 2, axis=0)
    stars = np.linalg.qr(moffat(squared, FWHM, 2.5))[0]
    planes = rng.standard_normal((SIDE**2, PLANES))
    planes[:, 800] += 1.5 * np.sin(pixels[0, :, 0])  # one true line
    planes = (planes - stars @ (stars.T @ planes)).reshape(SIDE, SIDE, -1)
    found = survey.Survey((SIDE, SIDE), np.full(2, FWHM), PLANES)
    for start in range(0, PLANES, LANES):
        part = range(start, start + LANES)
        found.add(part, fill(planes[..., part]), np.ones(LANES, np.float32), None)
    assert np.flatnonzero(found.nebular()).tolist() == [799, 800, 801]
    monkeypatch.setattr(survey, "_CHANCE", CHANCE)
    tests = 5 * PLANES  # four regions, and the whole field
    assert found.nebular().sum() / 3 < CHANCE * tests
