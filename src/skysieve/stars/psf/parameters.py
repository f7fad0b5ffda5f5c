"""The vector that describes the PSF and the astrometry at one wavelength.

It begins with what any profile has, and ends with the profile's own parameters. Lengths on the sky
are in pixels: the side of a square with a spaxel's area.
"""

from dataclasses import dataclass

import numpy as np

from skysieve.core.arrays import Array


@dataclass(frozen=True)
class Parameter:
    """An unbounded number with a Gaussian prior. Its profile maps it to a physical range."""

    name: str
    mean: float
    spread: float
    """The prior's standard deviation."""
    stride: float
    """The longest step over which the model is nearly linear."""
    slope: float = 0.0
    """Its expected change with ln(wavelength)."""
    drift: float = 1.0
    """Scales the prior on any other change with wavelength. Physics makes it small."""


FIELD_TERMS = 5
"""u, v, uv, u^2 and v^2, where u and v run from -1 to 1 across the field."""
RINGS, HARMONICS, HARMONIC_RINGS = 8, 4, 4
"""The empirical correction: round rings, then for each angular harmonic a few wider rings."""
MOST_REGIONS = 9

_GROUPS = (
    [Parameter("elongation", 0, 0.3, 0.2)] * 2,
    [Parameter("astrometry", 0, 3 * size, size) for size in (1, 0.3, 0.3)] * 2,
    [Parameter("field", 0, 0.1, 0.3)] * (3 * FIELD_TERMS),
    [Parameter("empirical", 0, 0.2, 0.3)] * (RINGS + 2 * HARMONICS * HARMONIC_RINGS),
    [Parameter("region", 0, size, 0.6 * size) for size in (0.4, 0.2, 0.2, 0.7)] * MOST_REGIONS,
)
COMMON = tuple(parameter for group in _GROUPS for parameter in group)
ELONGATION, ASTROMETRY, FIELD, EMPIRICAL, _REGIONS = np.split(
    np.arange(len(COMMON)), np.cumsum([len(group) for group in _GROUPS[:-1]])
)
"""ASTROMETRY is the shift along x, then y, each as the coefficients of 1, u and v."""
ROUND, ANGULAR = np.split(EMPIRICAL, [RINGS])
STRETCH, SHEAR = map(int, ELONGATION)
"""The axis ratio is exp(-hypot(STRETCH, SHEAR))."""
WIDTH = len(COMMON)
"""The profile's first parameter: the logarithm of its unit of length."""
VARYING = (WIDTH, STRETCH, SHEAR)
"""What FIELD makes a function of position."""
REGIONAL = np.array([*VARYING, WIDTH + 1])
REGIONS = _REGIONS.reshape(MOST_REGIONS, len(REGIONAL))
"""[region, parameter]: what each pointing of a mosaic adds to the parameters REGIONAL."""


def in_region(values: Array, region: int) -> Array:
    local = values.copy()
    there = REGIONAL[len(values) > REGIONAL]
    local[there] += values[REGIONS[region, : len(there)]]
    return local


def field_terms(xy: Array, shape: tuple[int, ...]) -> Array:
    """[star, 1 + FIELD_TERMS] at spaxels `xy`: a constant, then terms whose mean is zero."""
    size = np.array([shape[1], shape[0]])
    u, v = ((2 * xy - (size - 1)) / size).T
    return np.stack([np.ones_like(u), u, v, u * v, u * u - 1 / 3, v * v - 1 / 3], axis=1)
