"""Finding the catalogue in a field of so few stars that positions alone cannot give long odds.

Each way of putting a star on the brightest source is tried by fitting the image. One is accepted
only if it alone explains the light that is seen, and leaves no star unseen that ought to show.
Less is asked of one that the header already gives, since chance seldom does that.
"""

from dataclasses import dataclass, replace

import numpy as np

from skysieve.core.arrays import Array
from skysieve.stars.alignment.detection import Peaks, find_peaks
from skysieve.stars.psf.models import TYPICAL_BETA, moffat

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

    @property
    def same_place(self) -> float:
        """How far a peak may be from its star."""
        return _SAME_PLACE * max(self.fwhm, 1.5 * float(self.square.max()))

    def depth(self, stars: Array) -> Array:
        """How far inside the field each of `stars`, x + iy, is."""
        high = (np.array(self.image.shape[::-1]) - 1) * self.square
        return np.asarray(np.min([stars.real, stars.imag, *(high - _xy(stars)).T], axis=0))


def match_few(
    seen: Sighting, xy: Array, mag: Array, shifts: tuple[float, float], turn: float
) -> Array | None:
    """The rigid map [2, 3] of the stars at `xy`, or None if there is not just one.

    `shifts` are the usual and the greatest along each axis, and `turn` the greatest rotation.
    """
    if np.sum(seen.peaks.flux > _CLEAR * seen.peaks.flux[0]) > _MOST_SOURCES:
        return None
    stars, listed = xy @ [1, 1j], 10 ** (-0.4 * mag)
    source = int(np.argmax(seen.depth(seen.places) > 0.5))  # one on the edge may lie beyond it
    anchors = np.flatnonzero(np.abs(xy - _xy(seen.places[[source]])).max(axis=1) < shifts[1])
    trials = [_placement(seen, stars, anchor, source, turn) for anchor in anchors.tolist()]
    order = np.lexsort((mag[anchors], np.round([trial[0] for trial in trials], 1)))
    # In a deep catalogue, faint stars match by chance, and must not crowd out the brightest.
    order = np.union1d(order[:_MOST_FITS], np.argsort(mag[anchors])[:2])
    maps, anchored = [trials[n][1:] for n in order], stars[anchors[order]]

    def matrix(spin: complex, shift: complex) -> Array:
        return np.array([[spin.real, -spin.imag, shift.real], [spin.imag, spin.real, shift.imag]])

    support = np.array([_support(seen, stars * spin + shift, listed) for spin, shift in maps])
    if support.any():
        best = np.argmax(support)
        # Any star would fit one source, so it must be the obvious one.
        obvious = support[best] > 1 or np.sum(~(mag[anchors] > mag[anchors[order[best]]])) <= 1
        rivals = support[np.abs(anchored - anchored[best]) > seen.fwhm / 2]
        if obvious and np.max(rivals, initial=0) < support[best]:
            return matrix(*maps[best])
    moves = np.abs(anchored - seen.places[source])
    near = [maps[n] for n in np.argsort(moves) if moves[n] < shifts[0]]
    near.insert(int(moves.min(initial=np.inf) < seen.same_place), (1, 0))
    unguided = np.full(len(stars), np.nan)
    placed = [stars * spin + shift for spin, shift in near]
    # One star on one source says nothing for a catalogue whose magnitudes fail.
    for guide, least in ((listed, 1), (unguided, 2)):
        support = np.array([_support(seen, each, guide, partial=True) for each in placed])
        if support.max() >= least:
            return matrix(*near[np.argmax(support)])
    return None


def _placement(
    seen: Sighting, stars: Array, anchor: int, source: int, turn: float
) -> tuple[float, complex, complex]:
    """With `anchor` on `source`: how many sources miss a star, and the best map."""
    peaks, pivot = seen.places[:_MOST_SOURCES], seen.places[source]
    spins = np.exp(1j * turn * np.linspace(-1, 1, 21))
    back = (peaks - pivot) / spins[:, None] + stars[anchor]
    gaps = np.abs(back[..., None] - stars).min(axis=2)
    misses = np.minimum((gaps / seen.same_place) ** 2, 1).sum(axis=1)
    best = np.argmin(misses + 0.05 * (np.angle(spins) / turn) ** 2)
    return float(misses[best]), spins[best], pivot - spins[best] * stars[anchor]


def _support(seen: Sighting, stars: Array, listed: Array, partial: bool = False) -> int:
    """How many sources bear out stars at these places, or 0 if the image contradicts them.

    A `partial` catalogue may lack any source, and a blended star needs no peak of its own.
    """
    near = np.flatnonzero(seen.depth(stars) > -seen.fwhm)
    near = near[np.argsort(-np.nan_to_num(listed[near], nan=np.inf), kind="stable")]
    near = near[: min(_MOST_STARS, 1 + _MOST_ENTRIES // seen.image.size)]
    if not near.size:
        return 0
    flux, error, extra = _fit(seen, stars[near])
    gaps = np.abs(seen.places[:, None] - stars[near]) / seen.same_place
    inside, shown = seen.depth(stars[near]) > 0, flux > _SIGMAS * error
    paired = shown & (gaps.min(axis=0) < 1)
    ratios = (flux / listed[near])[paired & np.isfinite(listed[near])]
    scale = np.median(ratios) if ratios.size else np.nan
    expected = scale * listed[near]
    wrong = flux + _SIGMAS * error < expected / _MAGNITUDE_ERROR
    wrong |= flux - _SIGMAS * error > expected * _MAGNITUDE_ERROR
    # Without a magnitude, a star counts as absent only where a faint one would show.
    wrong |= np.isnan(expected) & ~shown & (_SIGMAS * error < flux[paired].min(initial=np.inf) / 5)
    # A source is excused from being listed if it is as faint as the catalogue's faintest star.
    limit = scale * np.nanmin(listed) if ratios.size else np.inf
    left = seen.peaks.flux > min(limit, _CLEAR * seen.peaks.flux[0])
    there = np.abs(seen.places[:, None] - extra.places) < seen.fwhm / 2
    left &= there @ extra.peaks.flux > seen.peaks.flux / 3
    unlisted = left & (gaps.min(axis=1) > 1)
    if partial:
        blended = shown & (gaps[0] < 1.5 / _SAME_PLACE) & paired.any()
        clear = np.any(gaps[seen.peaks.flux > _CLEAR * seen.peaks.flux[0]] < 1, axis=0)
        paired, unlisted = (paired | blended) & clear.any(), unlisted[:0]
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

    def images(shift: complex = 0, wider: float = 1, beta: float = TYPICAL_BETA) -> Array:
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
    changes = images(0.01), images(0.01j), images(wider=1.01), images(beta=1.01 * TYPICAL_BETA)
    flux, error, residual = solve(*((change - plain) @ first for change in changes))
    # What the model misses of a bright star goes to its neighbours, all with one sign.
    overlap = np.exp(-(np.abs((stars[:, None] - stars) / fwhm) ** 2)) - np.eye(len(stars))
    error = np.hypot(error, _MODEL_ERROR * overlap @ np.maximum(flux, 0))
    left, noise = np.full((2, *seen.image.shape), np.nan)
    left[rows, columns], noise[rows, columns] = residual, sigma**2
    return flux, error, replace(seen, peaks=find_peaks(left, noise, seen.fwhm / seen.square))


def _xy(places: Array) -> Array:
    return np.column_stack([places.real, places.imag])
