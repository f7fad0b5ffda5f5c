"""The CMB's spectra in the standard model."""

from functools import cache
from pathlib import Path

import numpy as np

from skysieve.core.arrays import Array


def cmb_spectra(ell: Array) -> Array:
    """[4, ...]: C_l of TT, EE, BB and TE in uK_CMB^2, lensed and with no gravitational waves."""
    return _interpolate("cmb_spectra.txt", ell)


def b_templates(ell: Array) -> Array:
    """[2, ...]: C_l of BB in uK_CMB^2, from gravitational waves with r = 1 and from lensing."""
    return np.array([_interpolate("tensor_spectrum.txt", ell)[0], cmb_spectra(ell)[2]])


@cache
def _table(name: str) -> Array:
    return np.loadtxt(Path(__file__).with_name(name))


def _interpolate(name: str, ell: Array) -> Array:
    table, ell = _table(name), np.asarray(ell, float)
    found = np.array([np.interp(ell, table[:, 0], column, 0, 0) for column in table.T[1:]])
    return np.asarray(2 * np.pi * found / np.maximum(ell * (ell + 1), 1))
