"""Finding the catalogue in an image whose header is arcseconds and degrees off.

The catalogue becomes a map of how much likelier a bright source is at each place if the two are
aligned than if they are unrelated. Summing its logarithm at the image's peaks scores every shift
and rotation at once, and the mean of the ratio over them is the odds that the two match at all.
"""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage
from scipy.spatial import KDTree

from skysieve.core.arrays import Array
from skysieve.core.errors import InputError
from skysieve.stars.alignment.detection import estimate_fwhm, find_peaks, pixel_scatter
from skysieve.stars.alignment.sparse import Sighting, match_few
from skysieve.stars.inputs.catalog import Catalog

MAX_SHIFT = 7.0
"""Arcsec along each axis: 5 promised, and 2 for a rotation about a point off the field's centre."""
_USUAL_SHIFT = 0.8
MAX_ROTATION = np.radians(2.3)

_ENOUGH, _CERTAIN = np.log(3e3), np.log(1e10)
"""Log odds that a match needs, and beyond which no further search is tried."""
_LEAD = 4.0
"""Log odds by which a match must beat its best rival."""
_MAX_CELLS = 700
"""Along each side of the grid of shifts, which bounds the work for very small spaxels."""
_RIGIDITY = np.array([1e3, 1e3, 0.05, 0.004, 0.002, 0.002])
"""Expected sizes of the shifts, rotation, scale and shears, which hold a fit to few stars."""


@dataclass(frozen=True)
class _Trial:
    peaks: int
    scatter: float
    """Of a peak about its star, in FWHM."""
    listed: float
    """The chance, beforehand, that a peak is a single star of the catalogue."""
    by_magnitude: bool


_TRIALS = (
    _Trial(40, 0.15, 0.7, True),  # the usual case
    _Trial(6, 0.06, 0.7, True),  # few stars
    _Trial(40, 0.06, 0.6, False),  # magnitudes that are absent or mislead
    _Trial(120, 0.08, 0.25, True),  # a catalogue that lacks many stars
    _Trial(250, 0.05, 0.6, False),  # one so dense that only many exact positions can place it
)


@dataclass(frozen=True)
class _Match:
    odds: float
    affine: Array
    peaks: int
    scatter: float
    chance: Array


def match_catalog(
    image: Array,
    variance: Array | None,
    catalog: Catalog,
    pixel_scale: tuple[float, float],
    fwhm: float | None = None,
) -> Array:
    """The affine map [2, 3] from the catalogue's (x, y, 1) to the pixels of `image` [y, x]."""
    # Rotations are rigid only in square pixels, here of the same area as the real ones.
    pixel = np.sqrt(np.prod(pixel_scale))
    square = np.array(pixel_scale) / pixel
    fwhm = fwhm or estimate_fwhm(image, variance, square)
    found = find_peaks(image, variance, fwhm / square)
    peaks, stars = np.c_[found.x, found.y] * square, np.c_[catalog.x, catalog.y] * square
    size, reach = np.array(image.shape[::-1]) * square, MAX_SHIFT / pixel
    inside = np.all((stars > -fwhm) & (stars < size + fwhm), axis=1)

    best = None
    for trial in _TRIALS if len(peaks) else ():
        count = min(trial.peaks, len(peaks), max(6, 2 * int(inside.sum())))
        chance = _chance(catalog.mag, inside, count) if trial.by_magnitude else np.ones(len(stars))
        match = _search(peaks[:count], stars, chance, trial, reach, fwhm)
        if best is None or match.odds > best.odds:
            best = match
        if best.odds > _CERTAIN:
            break

    affine = None
    if best is not None and best.odds > _ENOUGH:
        used = peaks[: max(best.peaks, min(150, inside.sum()))]
        affine = _refine(best.affine, used, stars, best.chance, best.scatter)
        guides = catalog.mag, np.full(len(stars), np.nan)
        if not any(_holds_throughout(affine, peaks, stars, mag, size, fwhm) for mag in guides):
            affine = None
    if affine is None and len(peaks):
        noise = np.full(image.shape, pixel_scatter(image) ** 2) if variance is None else variance
        seen = Sighting(image, noise, found, square, fwhm)
        affine = match_few(seen, stars, catalog.mag, (_USUAL_SHIFT / pixel, reach), MAX_ROTATION)
    if affine is None:
        cause = (
            f"its {inside.sum():,} stars in the field do not match the {len(peaks):,} sources seen "
            "in the cube, at any offset up to 5 arcsec and rotation up to 2 degrees"
        )
        remedy = "Check that it is of this field, correct the cube's WCS, or leave out --catalog"
        raise InputError(catalog.name, cause, remedy)
    return np.asarray(affine * np.r_[square, 1] / square[:, None])


def apply_affine(affine: Array, points: Array) -> Array:
    """`points` [n, 2] under `affine` [2, 3]."""
    return np.asarray(points @ affine[:, :2].T + affine[:, 2])


def _chance(mag: Array, inside: Array, count: int) -> Array:
    """How likely each star is to be among the `count` brightest peaks, up to a factor."""
    known = np.sort(mag[inside & np.isfinite(mag)])
    brighter = np.searchsorted(known, mag)
    unknown = min(1, count / max(1, int(np.sum(inside & np.isnan(mag)))))
    return np.where(np.isnan(mag), unknown, 1 / (1 + (brighter / (1.5 * count)) ** 3))


def _search(
    peaks: Array, stars: Array, chance: Array, trial: _Trial, reach: float, fwhm: float
) -> _Match:
    """The best shift and rotation on a grid, with the log odds of a match."""
    cell = max(trial.scatter * max(fwhm, 2.5), 2 * reach / _MAX_CELLS)
    centre = peaks.mean(axis=0)
    arms = peaks - centre
    longest = np.hypot(*arms.T).max()
    half = int(np.ceil(reach / cell))
    low = peaks.min(axis=0) - (reach + longest * MAX_ROTATION + 4 * cell)
    high = peaks.max(axis=0) + (reach + longest * MAX_ROTATION + 4 * cell)
    ratio = _density_ratio((stars - low) / cell, chance, np.ceil((high - low) / cell).astype(int))
    ratio = np.log1p(trial.listed * (ratio - 1))

    turns = int(np.ceil(MAX_ROTATION * longest / (2 * cell)))
    angles = np.linspace(-MAX_ROTATION, MAX_ROTATION, 2 * turns + 1) if turns else np.zeros(1)
    best = np.full((2 * half + 1,) * 2, -np.inf, np.float32)
    top, top_angle, masses = -np.inf, 0.0, []
    # Most headers are nearly right: as much chance again goes to the shifts near zero.
    near = np.exp(-0.5 * (np.arange(-half, half + 1) / (_USUAL_SHIFT / MAX_SHIFT * half)) ** 2)
    prior = np.log1p(np.outer(near, near) / near.mean() ** 2).astype(np.float32)
    for angle in angles:
        score = prior.copy()
        for x, y in np.rint((arms @ _rotation(angle).T + centre - low) / cell).astype(int):
            score += ratio[x - half : x + half + 1, y - half : y + half + 1]
        highest = float(score.max())
        masses.append(highest + np.log(np.exp(np.maximum(score - highest, -60)).mean()))
        np.maximum(best, score, out=best)
        if highest > top:
            top, top_angle = highest, angle

    place = np.unravel_index(np.argmax(best), best.shape)
    clear = int(np.ceil(fwhm / cell))
    best[tuple(slice(max(0, at - clear), at + clear + 1) for at in place)] = -np.inf
    unique = top - best.max() > max(_LEAD, float(score.std()))
    odds = float(np.logaddexp.reduce(masses)) - np.log(len(angles)) if unique else -np.inf
    back = _rotation(-top_angle)
    shift = (np.array(place) - half) * cell
    return _Match(odds, np.c_[back, centre - back @ (centre + shift)], len(peaks), cell, chance)


def _density_ratio(stars: Array, chance: Array, shape: Array) -> Array:
    """[x, y]: the density of likely stars, blurred by one cell, over its local mean."""
    cells = np.rint(stars).astype(int)
    kept = np.all((cells >= 0) & (cells < shape), axis=1)
    density = np.zeros(shape, np.float32)
    np.add.at(density, tuple(cells[kept].T), chance[kept])
    if not kept.any():
        return density + 1
    # The local mean spans about ten stars where they are, so that a cluster's centre does not
    # match just any crowd of peaks.
    spread = np.diag(np.cov(cells[kept].T, aweights=chance[kept], ddof=0))
    area = np.prod(np.maximum(np.sqrt(12 * spread), 30))
    window = int(np.clip(np.sqrt(10 * area / chance[kept].sum()), 20, shape.max()))
    mean = ndimage.uniform_filter(density, window, mode="constant")
    floor = 0.05 * chance[kept].sum() / shape.prod()
    ratio = (ndimage.gaussian_filter(density, 1.0, truncate=3) + floor) / (mean + floor)
    return np.asarray(ratio, np.float32)


def _rotation(angle: float) -> Array:
    return np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])


def _refine(affine: Array, peaks: Array, stars: Array, chance: Array, scatter: float) -> Array:
    """Fit the whole affine map, sharing each peak among the stars that may be its own."""
    centre, neighbours = peaks.mean(axis=0), list(range(1, min(6, len(stars)) + 1))
    _, near = KDTree(apply_affine(affine, stars)).query(peaks, neighbours)
    start = apply_affine(affine, stars[near.ravel()])
    (x, y), one, zero = (start - centre).T, np.ones(near.size), np.zeros(near.size)
    design = np.array([[one, zero, -y, x, x, y], [zero, one, x, y, -y, x]]).transpose(2, 0, 1)
    wanted = np.repeat(peaks, len(neighbours), axis=0) - start
    terms, width = np.zeros(6), 1.5 * scatter
    for _ in range(15):
        squared = np.sum((wanted - design @ terms) ** 2, axis=1).reshape(near.shape)
        # Heavy tails: blends pull some peaks much further than noise does.
        closeness = 1 / (1 + squared / (4 * width**2))
        share = chance[near] * closeness**3
        weight = (share / (share.sum(axis=1, keepdims=True) + 0.01) * closeness).ravel()
        normal = np.einsum("n,nai,naj->ij", weight, design, design)
        normal += np.diag((width / _RIGIDITY) ** 2)
        terms = np.linalg.solve(normal, np.einsum("n,nai,na->i", weight, design, wanted))
        width = np.clip(
            np.sqrt(weight @ squared.ravel() / weight.sum() / 1.5), scatter / 3, 2 * scatter
        )
    _, _, turn, scale, plus, cross = terms
    change = np.array([[scale + plus, cross - turn], [cross + turn, scale - plus]])
    return np.asarray(
        affine + change @ affine + np.c_[np.zeros((2, 2)), terms[:2] - change @ centre]
    )


def _holds_throughout(
    affine: Array, peaks: Array, stars: Array, mag: Array, size: Array, fwhm: float
) -> bool:
    """Whether most bright peaks have a star, or most bright stars a peak. A wrong scale or a
    larger rotation matches a few stars around one point, which is significant but useless."""
    placed = apply_affine(affine, stars)
    inside = np.flatnonzero(np.all((placed > 0) & (placed < size - 1), axis=1))
    brightest = placed[inside[np.argsort(mag[inside], kind="stable")]]
    likely = np.r_[brightest[:300], placed[np.isnan(mag)]]
    return any(
        np.mean(KDTree(others).query(some)[0] < 0.3 * max(fwhm, 2)) > 0.5
        for some, others in ((peaks[:30], likely), (brightest[:30], peaks))
        if len(some) and len(others)
    )
