"""From the spectra of masked maps to bandpowers: binning, decoupling, and Gaussian errors."""

from dataclasses import dataclass

import numpy as np

from skysieve.core.arrays import Array, Flags
from skysieve.maps.pixels.geometry import Modes
from skysieve.maps.pixels.linear import MODES_FOR_PRODUCT
from skysieve.maps.power.window import Window

FAINTEST_BEAM = 1e-3
"""A band is not measured where the beam falls below this: rounding errors would rule it."""


@dataclass(frozen=True)
class Decoupling:
    """The solution for one spectrum, or for EE and BB together. Their bands follow one another.

    gain      [spectrum, ell]: multiplies masked spectra before binning, to undo the beams.
    rows      [band, spectrum, ell]: the response of those band means to spectra seen through beams.
    inverse   [band, band]: takes those band means to bandpowers.
    measured  [band of one spectrum]: false where a beam leaves nothing to measure.
    """

    gain: Array
    rows: Array
    inverse: Array
    measured: Flags


def cross_spectra(modes: Modes, coefficients: Array) -> Array:
    """[ell, map, map] of coefficients[map, mode]. Modes that are not given count as zero."""
    found = np.zeros((modes.lmax + 1, len(coefficients), len(coefficients)))
    if len(modes.ell) <= min(MODES_FOR_PRODUCT * modes.lmax, coefficients.shape[1]):
        kept = coefficients[:, : len(modes.ell)].astype(complex)
        for index, row in enumerate(kept):
            found[:, index, index:] = found[:, index:, index] = modes.power(kept[index:], row).T
        return found
    weights = np.sqrt(modes.count, dtype=float)
    for ell in np.flatnonzero(modes.per_ell[: np.searchsorted(modes.start, coefficients.shape[1])]):
        span = slice(modes.start[ell], modes.start[ell + 1])
        block = (coefficients[:, span] * weights[span]).view(float)
        found[ell] = block @ block.T / modes.per_ell[ell]
    return found


def usable_beams(window: Window, beams: Array) -> tuple[Array, Flags]:
    """The beams[2, ell] to divide by, and the bands that they leave measurable.

    The other bands must still be solved for, as the mask mixes them in. They get a level beam.
    """
    measured = window.members @ (beams < FAINTEST_BEAM).any(axis=0) == 0
    level = np.maximum((beams[:, None] * window.members).max(axis=2), FAINTEST_BEAM)
    usable = np.where(measured @ window.members > 0, beams, level @ window.members)
    return np.where(window.members.any(axis=0), usable, 1.0), measured


def decouple(window: Window, spectra: tuple[str, ...], beams: Array) -> Decoupling:
    """For `spectra` such as ("TE",) or ("EE", "BB"), of fields with beams[2, ell]."""
    usable, measured = usable_beams(window, beams)
    gain = np.array([window.emphasis(x) * window.emphasis(y) for x, y in map(tuple, spectra)])
    gain, transfer = gain / usable.prod(axis=0), np.maximum(beams, FAINTEST_BEAM).prod(axis=0)
    rows = np.concatenate(
        [response_rows(window, *each) for each in zip(spectra, gain, strict=True)]
    )
    matrix = ((rows * transfer) @ window.members.T).reshape(len(rows), -1)
    return Decoupling(gain, rows, np.linalg.inv(matrix), measured)


def response_rows(window: Window, name: str, gain: Array) -> Array:
    """[band, spectrum, ell]; the spectra are (EE, BB) for either of those, else just `name`."""
    if window.purify and "B" in name:
        # Pure B is a scalar field times the mask, divided by the gain of two derivatives.
        factor = window.grid.derivative_gain(window.lmax) ** name.count("B")
        scaled = np.divide(gain, factor, out=np.zeros_like(gain), where=factor > 0)
        own = window.rows(scaled, (0, 2 * name.count("E")))[0] * factor
        return np.stack([0 * own, own] if name == "BB" else [own], axis=1)
    parts = window.rows(gain, (2 * (name[0] != "T"), 2 * (name[1] != "T")))
    if window.e_subtracted and name == "BB":
        parts = parts * np.array([1, 0])[:, None, None]
    if name == "EB":
        parts = parts[:1] - parts[1:]
    return np.stack(list(parts[::-1] if name == "BB" else parts), axis=1)


def unevenness(window: Window, spectrum: Array) -> Array:
    """[band]: the mean square over the squared mean, within each band, of a positive spectrum.

    A steep spectrum is measured by fewer modes than its band holds. Its shape is taken as a power
    law between the band means, since single multipoles scatter too much.
    """
    log_ell = np.log(np.maximum(np.arange(window.lmax + 1), 1))
    means = window.averaging @ spectrum
    if not (positive := means > 0).any():
        return np.ones(len(means))
    centres, logs = (window.averaging @ log_ell)[positive], np.log(means[positive])
    shape = np.interp(log_ell, centres, logs)
    if len(centres) > 1:
        shape += np.minimum(log_ell - centres[0], 0) * np.diff(logs[:2]) / np.diff(centres[:2])
    shape = np.exp(np.clip(shape - logs.max(), -100, 100))
    return np.asarray(window.averaging @ shape**2 / (window.averaging @ shape) ** 2)


def gaussian_variance(totals: Array) -> Array:
    """[band]: the variance for one mode of (a_X b_Y + a_Y b_X) / 2, by Wick's theorem.

    totals[band, 4, 4] is the covariance of (a_X, a_Y, b_X, b_Y); a and b may be the same map.
    """
    pairs = ((0, 3), (1, 2))
    terms = [
        totals[:, i, k] * totals[:, j, m] + totals[:, i, m] * totals[:, j, k]
        for i, j in pairs
        for k, m in pairs
    ]
    return np.asarray(np.maximum(np.mean(terms, axis=0), 0))
