"""The frames of the sky: "G", "C" and "E", or None if unknown."""

from functools import cache

import numpy as np

from skysieve.core.arrays import Array

FRAME_NAMES = {"G": "galactic", "C": "equatorial", "E": "ecliptic", None: "not stated"}
_ASTROPY_NAMES = {"G": "galactic", "C": "fk5", "E": "barycentricmeanecliptic"}


def frames_agree(first: str | None, second: str | None) -> bool:
    """An unknown frame agrees with any."""
    return first is None or second is None or first == second


def frame_words(frame: str | None) -> str:
    return f", {FRAME_NAMES[frame]}" if frame else ""


@cache
def frame_change(old: str | None, new: str | None) -> Array:
    """The matrix that takes unit vectors from one frame to another, at J2000."""
    if old is None or new is None or old == new:
        return np.eye(3)
    from astropy.coordinates import SkyCoord

    axes = SkyCoord([0, 90, 0], [0, 0, 90], unit="deg", frame=_ASTROPY_NAMES[old])
    return np.asarray(axes.transform_to(_ASTROPY_NAMES[new]).cartesian.xyz.value)
