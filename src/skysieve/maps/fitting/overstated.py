"""Stated noise that is more than the maps hold. Too much would be taken from every spectrum."""

import numpy as np

from skysieve.maps.fitting.goodness import SIGNIFICANT, Goodness

NOISELESS = 0.05  # a lower chi-square is that of a forecast, on maps to which no noise was added


def overstated(goodness: Goodness) -> float:
    """The factor on the noise's power, if the same one under 1 holds on every scale; else 0."""
    factor, freedom = goodness.overall, goodness.freedom.sum()
    if not NOISELESS < factor < min(0.9, 1 - SIGNIFICANT * np.sqrt(2 / max(freedom, 1))):
        return 0.0
    uneven = np.abs(goodness.chi2 / factor - 1) > np.maximum(0.1, SIGNIFICANT * goodness.error)
    return 0.0 if uneven.any() else factor
