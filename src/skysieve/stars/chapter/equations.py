"""The entries of the mixing matrix, and their derivatives.

`squared` is the chapter's Z: the squared distance from a star to a pixel. Lengths are in pixels.
"""

import numpy as np

from skysieve.core.arrays import Array
from skysieve.stars.psf.models import moffat


def alpha_from_fwhm(fwhm: float, beta: float) -> float:
    return float(fwhm / (2 * np.sqrt(2 ** (1 / beta) - 1)))


def entry(squared: Array, alpha: float, beta: float) -> Array:
    """Eq. 6.10: M_ki = (beta - 1) / (pi alpha^2) (1 + Z / alpha^2)^-beta."""
    return moffat(squared, alpha / alpha_from_fwhm(1, beta), beta)


def entry_by_alpha(squared: Array, alpha: float, beta: float) -> Array:
    """Eq. 6.34: dM_ki / dalpha."""
    reduced = squared / alpha**2
    factor = 2 / alpha * ((beta - 1) * reduced - 1) / (1 + reduced)
    return np.asarray(entry(squared, alpha, beta) * factor)


def entry_by_beta(squared: Array, alpha: float, beta: float) -> Array:
    """Eq. 6.35: dM_ki / dbeta."""
    factor = 1 / (beta - 1) - np.log1p(squared / alpha**2)
    return np.asarray(entry(squared, alpha, beta) * factor)
