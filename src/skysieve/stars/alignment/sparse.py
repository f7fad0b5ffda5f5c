"""Finding the catalogue in a field of so few stars that positions alone cannot give long odds.

Each way of putting a star on the brightest source is tried by fitting the image. One is accepted
only if it alone explains the light that is seen, and leaves no star unseen that ought to show.
"""

from dataclasses import dataclass, replace

import numpy as np

from skysieve.core.arrays import Array
from skysieve.stars.alignment.detection import Peaks, find_peaks
from skysieve.stars.psf.tables import moffat

_MOST_SOURCES = 10
"""With more clear sources than this, a true match would have had long odds."""
_MOST_STARS, _MOST_FITS = 40, 12
_MOST_ENTRIES = 10**7
"""Of the fit's dense matrix."""
_CLEAR = 0.1
"""A source with this share of the brightest's flux must be in any catalogue."""
_MODEL_ERROR = 0.04
"""Of the starlight, since the PSF is only roughly known."""
_SIGMAS = 3.0
_MAGNITUDE_ERROR = 4.0
"""The factor by which a flux may differ from the catalogue's, as for another passband."""
_SAME_PLACE = 0.3
"""In FWHM."""
_BETA = 2.6


@dataclass(frozen=True)
class Sighting:
    """The image and what was seen in it. Lengths are in square pixels."""

    image: Array
    variance: Array
    peaks: Peaks
    square: Array
    """The width and height of the image's own pixels."""
    fwhm: float

    @property
    def places(self) -> Array:
        """[peak], as x + iy."""
        return np.asarray(self.peaks.x * self.square[0] + 1j * self.peaks.y * self.square[1])

    def depth(self, stars: Array) -> Array:
        """How far inside the field each of `stars`, x + iy, is."""
        high = (np.array(self.image.shape[::-1]) - 1) * self.square
        return np.asarray(np.min([stars.real, stars.imag, *(high - _xy(stars)).T], axis=0))


def match_few(seen: Sighting, xy: Array, mag: Array, reach: float, turn: float) -> Array | None:
    """The rigid map [2, 3] of the stars at `xy`, within a shift of `reach` along each axis and a
    rotation of `turn` radians, or None if there is not just one."""
    if np.sum(seen.peaks.flux > _CLEAR * seen.peaks.flux[0]) > _MOST_SOURCES:
        return None
    stars, listed = xy @ [1, 1j], 10 ** (-0.4 * mag)
    source = int(np.argmax(seen.depth(seen.places) > 0.5))  # one on the edge may lie beyond it
    anchors = np.flatnonzero(np.abs(xy - _xy(seen.places[[source]])).max(axis=1) < reach)
    trials = [_placement(seen, stars, anchor, source, turn) for anchor in anchors.tolist()]
    order = np.lexsort((mag[anchors], np.round([trial[0] for trial in trials], 1)))
    # In a deep catalogue, faint stars match by chance, and must not crowd out the brightest.
    order = np.union1d(order[:_MOST_FITS], np.argsort(mag[anchors])[:2])
    maps = [trials[n][1:] for n in order]
    support = np.array([_support(seen, stars * spin + shift, listed) for spin, shift in maps])
    if not support.any():
        return None
    spin, shift = maps[best := np.argmax(support)]
    # Any star would fit one source, so it must be the obvious one.
    if support[best] == 1 and np.sum(~(mag[anchors] > mag[anchors[order[best]]])) > 1:
        return None
    apart = np.abs(stars[anchors[order]] - stars[anchors[order[best]]])
    if np.max(support[apart > seen.fwhm / 2], initial=0) == support.max():
        return None
    return np.array([[spin.real, -spin.imag, shift.real], [spin.imag, spin.real, shift.imag]])


def _placement(
    seen: Sighting, stars: Array, anchor: int, source: int, turn: float
) -> tuple[float, complex, complex]:
    """With `anchor` on `source`: how many sources miss a star, and the best map."""
    peaks, pivot = seen.places[:_MOST_SOURCES], seen.places[source]
    spins = np.exp(1j * turn * np.linspace(-1, 1, 21))
    back = (peaks - pivot) / spins[:, None] + stars[anchor]
    gaps = np.abs(back[..., None] - stars).min(axis=2)
    misses = np.minimum((gaps / (_SAME_PLACE * seen.fwhm)) ** 2, 1).sum(axis=1)
    best = np.argmin(misses + 0.05 * (np.angle(spins) / turn) ** 2)
    return float(misses[best]), spins[best], pivot - spins[best] * stars[anchor]


def _support(seen: Sighting, stars: Array, listed: Array) -> int:
    """How many sources bear out stars at these places, or 0 if the image contradicts them."""
    near = np.flatnonzero(seen.depth(stars) > -seen.fwhm)
    near = near[np.argsort(-np.nan_to_num(listed[near], nan=np.inf), kind="stable")]
    near = near[: min(_MOST_STARS, 1 + _MOST_ENTRIES // seen.image.size)]
    if not near.size:
        return 0
    flux, error, extra = _fit(seen, stars[near])
    gaps = np.abs(seen.places[:, None] - stars[near]) / seen.fwhm
    inside, shown = seen.depth(stars[near]) > 0, flux > _SIGMAS * error
    paired = shown & (gaps.min(axis=0) < _SAME_PLACE)
    ratios = (flux / listed[near])[paired & np.isfinite(listed[near])]
    scale = np.median(ratios) if ratios.size else np.nan
    expected = scale * listed[near]
    wrong = flux + _SIGMAS * error < expected / _MAGNITUDE_ERROR
    wrong |= flux - _SIGMAS * error > expected * _MAGNITUDE_ERROR
    # Without a magnitude, a star counts as absent only where a faint one would show.
    wrong |= np.isnan(expected) & ~shown & (_SIGMAS * error < flux[paired].min(initial=np.inf) / 5)
    # A source is excused from being listed if it is as faint as the catalogue's faintest star.
    limit = scale * np.nanmin(listed) if ratios.size else 0
    left = seen.peaks.flux > min(limit, _CLEAR * seen.peaks.flux[0])
    there = np.abs(seen.places[:, None] - extra.places) < seen.fwhm / 2
    left &= there @ extra.peaks.flux > seen.peaks.flux / 3
    unlisted = left & (gaps.min(axis=1) > _SAME_PLACE)
    agreed, doubts = int(np.sum(paired & ~wrong)), np.sum(wrong & inside) + unlisted.sum()
    return agreed if doubts <= max(agreed - 2, 0) // 2 else 0


def _fit(seen: Sighting, stars: Array) -> tuple[Array, Array, Sighting]:
    """The stars' fluxes and errors, and the sources that they leave unexplained."""
    rows, columns = np.nonzero(np.isfinite(seen.image + seen.variance) & (seen.variance > 0))
    offsets = (columns * seen.square[0] + 1j * rows * seen.square[1])[:, None] - stars
    data = seen.image[rows, columns].astype(float)
    light = np.maximum(data - np.quantile(data, 0.1), 0)
    sigma = np.sqrt(seen.variance[rows, columns] + (_MODEL_ERROR * light) ** 2)
    fwhm = float(np.hypot(seen.fwhm, 0.68))  # with the width of a pixel

    def images(shift: complex = 0, wider: float = 1, beta: float = _BETA) -> Array:
        return moffat(np.abs(offsets - shift) ** 2, wider * fwhm, beta)

    def solve(*more: Array) -> tuple[Array, Array, Array]:
        design = np.column_stack([plain, np.ones(len(data)), *more]) / sigma[:, None]
        lengths = np.linalg.norm(design, axis=0) + 1e-100
        normal = (design / lengths).T @ (design / lengths) + 1e-9 * np.eye(len(lengths))
        covariance = np.linalg.inv(normal) / np.outer(lengths, lengths)
        terms = covariance @ (design.T @ (data / sigma))
        residual = data - sigma * (design @ terms)
        return terms[: len(stars)], np.sqrt(np.diag(covariance))[: len(stars)], residual

    plain = images()
    first = np.maximum(solve()[0], 0)
    changes = images(0.01), images(0.01j), images(wider=1.01), images(beta=1.01 * _BETA)
    flux, error, residual = solve(*((change - plain) @ first for change in changes))
    # What the model misses of a bright star goes to its neighbours, all with one sign.
    overlap = np.exp(-(np.abs((stars[:, None] - stars) / fwhm) ** 2)) - np.eye(len(stars))
    error = np.hypot(error, _MODEL_ERROR * overlap @ np.maximum(flux, 0))
    left, noise = np.full((2, *seen.image.shape), np.nan)
    left[rows, columns], noise[rows, columns] = residual, sigma**2
    return flux, error, replace(seen, peaks=find_peaks(left, noise, max(seen.fwhm, 1.5)))


def _xy(places: Array) -> Array:
    return np.column_stack([places.real, places.imag])
