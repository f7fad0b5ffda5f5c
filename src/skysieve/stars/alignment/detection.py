"""Point sources in one image, and their width. Images are [y, x], NaN where there are no data."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from skysieve.core.arrays import Array
from skysieve.core.errors import FitError

SIGMA_PER_FWHM = 1 / np.sqrt(8 * np.log(2))

_SIGMA_PER_MAD = 1.4826
_WIDTHS = np.geomspace(0.8, 40, 200)
"""The FWHMs, in pixels, among which `estimate_fwhm` chooses."""
_NARROWEST = 1.5
_SPIKE = 0.9
_TYPICAL_BETA = 2.5
_PIXEL_FWHM = 1 / np.sqrt(12) / SIGMA_PER_FWHM
"""What a pixel's own width adds to a profile's, in quadrature."""
_WIDTH_STARS = 25
_TRIED, _CLEAR = (3.0, 7.0, 16.0), 50
"""The search begins at the narrowest FWHM that shows a source this clearly, or else best."""
_SQUARE = np.ones(2)


@dataclass(frozen=True)
class Peaks:
    """One entry a source, the brightest first. `flux` is that of a Gaussian, so it lacks wings."""

    x: Array
    y: Array
    flux: Array
    height: Array
    snr: Array

    def __len__(self) -> int:
        return len(self.x)


def find_peaks(
    image: Array, variance: Array | None, fwhm: Array | float, threshold: float = 5.0
) -> Peaks:
    """Sources of about `fwhm` pixels, or (x, y) of them, whose signal-to-noise exceeds `threshold`.

    At every pixel a Gaussian and a constant are fitted to the live pixels around it, which removes
    the background and the wings of neighbours. Without `variance`, the image's own scatter is used.
    """
    live = np.isfinite(image)
    if variance is not None:
        live &= np.isfinite(variance) & (variance > 0)
    if not live.any():
        return Peaks(*np.empty((5, 0)))
    noise = pixel_scatter(image) ** 2 if variance is None else variance
    data = np.where(live, image - np.median(image[live]), 0).astype(float)
    noise, weight = np.where(live, noise, 0).astype(float), live.astype(float)

    widths = np.maximum(np.broadcast_to(fwhm, 2), _NARROWEST)[::-1]
    sigmas = widths * SIGMA_PER_FWHM
    profiles = [
        np.exp(-0.5 * (np.arange(-round(width), round(width) + 1) / sigma) ** 2)
        for width, sigma in zip(widths, sigmas, strict=True)
    ]

    def total(values: Array, power: int) -> Array:
        for axis, profile in enumerate(profiles):
            values = ndimage.correlate1d(values, profile**power, axis=axis, mode="constant")
        return values

    count = np.maximum(total(weight, 0), 1)
    mean = total(weight, 1) / count
    leverage = total(weight, 2) - count * mean**2
    signal = total(data, 1) - mean * total(data, 0)
    spread = total(noise, 2) - 2 * mean * total(noise, 1) + mean**2 * total(noise, 0)
    usable = (leverage > 0.2 * leverage.max()) & (spread > 0)
    height = np.where(usable, signal, 0) / np.where(usable, leverage, 1)
    snr = np.where(usable, signal, 0) / np.sqrt(np.where(usable, spread, 1))

    # The fit's gain in chi-square peaks on the star even beside an edge, where its height does not.
    gain = np.pad(height * np.sqrt(np.maximum(leverage, 0)), 1, mode="edge")
    highest = (
        gain == ndimage.maximum_filter(gain, np.maximum(3, 2 * (widths // 3).astype(int) + 1))
    )[1:-1, 1:-1]
    row, column = np.nonzero(highest & (snr > threshold))
    order = np.argsort(-height[row, column], kind="stable")
    row, column = row[order], column[order]
    return Peaks(
        x=column + _vertex(*(gain[row + 1, column + step] for step in range(3))),
        y=row + _vertex(*(gain[row + step, column + 1] for step in range(3))),
        flux=2 * np.pi * sigmas.prod() * height[row, column],
        height=height[row, column],
        snr=snr[row, column],
    )


def _vertex(before: Array, top: Array, after: Array) -> Array:
    """Where a Gaussian through three evenly spaced values peaks, from the middle one."""
    low, high = (np.log(np.maximum(side / top, 1e-3)) for side in (before, after))
    return np.asarray(0.5 * (high - low) / np.maximum(-low - high, 1e-12))


def pixel_scatter(image: Array) -> float:
    """The noise of a pixel, from second differences, in which smooth light cancels."""
    curvature = np.diff(image, 2, axis=1)
    curvature = curvature[np.isfinite(curvature) & (curvature != 0)]
    return robust_sigma(curvature) / 6**0.5 if curvature.size else 1.0


def robust_sigma(values: Array) -> float:
    """The scatter of `values` about zero, from their median size."""
    return float(_SIGMA_PER_MAD * np.median(np.abs(values)))


def estimate_fwhm(image: Array, variance: Array | None, spaxel: Array = _SQUARE) -> float:
    """The FWHM in pixels, before sampling, of the brightest sources. It is good to about 10%.

    `spaxel` is the sides (x, y) of the image's own pixels, in square ones of the same area.
    """
    clearest = [find_peaks(image, variance, each / spaxel).snr.max(initial=0) for each in _TRIED]
    if not any(clearest):
        raise FitError("No star can be seen in the cube. Check its region and wavelengths.")
    fwhm = next(
        each
        for each, snr in zip(_TRIED, clearest, strict=True)
        if snr >= min(_CLEAR, max(clearest))
    )
    for _ in range(5):
        peaks = find_peaks(image, variance, fwhm / spaxel)
        if not len(peaks):
            break
        used = np.arange(min(_WIDTH_STARS, len(peaks)))
        widths = np.array([_width(image, peaks.x[n], peaks.y[n], fwhm, spaxel) for n in used])
        # One pixel alone is a cosmic ray, and sources far below the brightest may be noise or
        # bumps on its wings.
        used = used[widths > _SPIKE] if np.any(widths > _SPIKE) else used
        used = used[peaks.snr[used] >= 0.1 * peaks.snr[used[0]]]
        # A blend is always wider than a star, so the lower widths are the truer ones.
        weights = np.sqrt(peaks.flux[used])
        found = np.quantile(widths[used], 0.4, weights=weights, method="inverted_cdf")
        previous, fwhm = fwhm, float(found)
        if abs(fwhm / previous - 1) < 0.1:
            break
    return float(np.sqrt(max(fwhm**2 - _PIXEL_FWHM**2, fwhm**2 / 2)))


def _width(image: Array, x: float, y: float, fwhm: float, spaxel: Array) -> float:
    """The FWHM of the Moffat profile that, with a constant, best fits the pixels near (x, y)."""
    reach = max(2.5, 1.2 * fwhm, 1.5 * spaxel.max())
    spans = zip((y, x), reach / spaxel[::-1], strict=True)
    window = tuple(slice(max(0, int(at - span)), int(at + span) + 2) for at, span in spans)
    rows, columns = np.nonzero(np.isfinite(image[window]))
    squared = (np.c_[columns + window[1].start - x, rows + window[0].start - y] ** 2) @ spaxel**2
    near = squared <= reach**2
    if near.sum() < 4:
        return fwhm
    values = image[window][rows, columns][near].astype(float)
    stretch = 4 * (2 ** (1 / _TYPICAL_BETA) - 1) / _WIDTHS[:, None] ** 2
    shapes = (1 + stretch * squared[near]) ** -_TYPICAL_BETA
    shapes -= shapes.mean(axis=1, keepdims=True)
    return float(_WIDTHS[np.argmax(shapes @ values / (np.linalg.norm(shapes, axis=1) + 1e-30))])
