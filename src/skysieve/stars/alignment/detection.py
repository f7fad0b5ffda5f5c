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
_SPIKE = 0.9
_TYPICAL_BETA = 2.5
_PIXEL_FWHM = 1 / np.sqrt(12) / SIGMA_PER_FWHM
"""What a pixel's own width adds to a profile's, in quadrature."""
_WIDTH_STARS = 25


@dataclass(frozen=True)
class Peaks:
    """One entry a source, the brightest first. `flux` is that of a Gaussian, so it lacks wings."""

    x: Array
    y: Array
    flux: Array
    snr: Array

    def __len__(self) -> int:
        return len(self.x)


def find_peaks(image: Array, variance: Array | None, fwhm: float, threshold: float = 5.0) -> Peaks:
    """Sources of about `fwhm` pixels whose signal-to-noise exceeds `threshold`.

    At every pixel a Gaussian and a constant are fitted to the live pixels around it, which removes
    the background and the wings of neighbours. Without `variance`, the image's own scatter is used.
    """
    live = np.isfinite(image)
    if variance is not None:
        live &= np.isfinite(variance) & (variance > 0)
    if not live.any():
        return Peaks(*np.empty((4, 0)))
    noise = pixel_scatter(image) ** 2 if variance is None else variance
    data = np.where(live, image - np.median(image[live]), 0).astype(float)
    noise, weight = np.where(live, noise, 0).astype(float), live.astype(float)

    sigma, reach = fwhm * SIGMA_PER_FWHM, max(2, round(fwhm))
    profile = np.exp(-0.5 * (np.arange(-reach, reach + 1) / sigma) ** 2)

    def total(values: Array, power: int) -> Array:
        along_y = ndimage.correlate1d(values, profile**power, axis=0, mode="constant")
        return np.asarray(ndimage.correlate1d(along_y, profile**power, axis=1, mode="constant"))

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
    highest = (gain == ndimage.maximum_filter(gain, max(3, 2 * int(fwhm / 3) + 1)))[1:-1, 1:-1]
    row, column = np.nonzero(highest & (snr > threshold))
    order = np.argsort(-height[row, column], kind="stable")
    row, column = row[order], column[order]
    return Peaks(
        x=column + _vertex(*(gain[row + 1, column + step] for step in range(3))),
        y=row + _vertex(*(gain[row + step, column + 1] for step in range(3))),
        flux=2 * np.pi * sigma**2 * height[row, column],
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


def estimate_fwhm(image: Array, variance: Array | None) -> float:
    """The FWHM in pixels, before sampling, of the brightest sources. It is good to about 10%."""
    fwhm = 3.0
    for _ in range(5):
        peaks = find_peaks(image, variance, fwhm)
        if not len(peaks):
            raise FitError("No star can be seen in the cube. Check its region and wavelengths.")
        used = np.arange(min(_WIDTH_STARS, len(peaks)))
        widths = np.array([_width(image, peaks.x[n], peaks.y[n], fwhm) for n in used])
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


def _width(image: Array, x: float, y: float, fwhm: float) -> float:
    """The FWHM of the Moffat profile that, with a constant, best fits the pixels near (x, y)."""
    reach = max(2.5, 1.2 * fwhm)
    window = tuple(slice(max(0, int(at - reach)), int(at + reach) + 2) for at in (y, x))
    rows, columns = np.nonzero(np.isfinite(image[window]))
    squared = (rows + window[0].start - y) ** 2 + (columns + window[1].start - x) ** 2
    near = squared <= reach**2
    if near.sum() < 4:
        return fwhm
    values = image[window][rows, columns][near].astype(float)
    stretch = 4 * (2 ** (1 / _TYPICAL_BETA) - 1) / _WIDTHS[:, None] ** 2
    shapes = (1 + stretch * squared[near]) ** -_TYPICAL_BETA
    shapes -= shapes.mean(axis=1, keepdims=True)
    return float(_WIDTHS[np.argmax(shapes @ values / (np.linalg.norm(shapes, axis=1) + 1e-30))])
