"""Convolution by Fourier transforms, which is how the far wings of many stars are drawn."""

import numpy as np
from scipy import fft

from skysieve.core.arrays import Array
from skysieve.core.numerics import spline_taps


class Kernels:
    """Centred square kernels [kernel, y, x], whose transforms are kept."""

    def __init__(self, kernels: Array) -> None:
        self._kernels = kernels
        self._transforms: dict[tuple[int, ...], Array] = {}

    def convolve(self, images: Array, border: int) -> Array:
        """The sum of `images` [kernel, y, x], each convolved with its kernel, less `border` pixels
        on each side (or with more, if it is negative)."""
        side, shape = self._kernels.shape[-1], images.shape[1:]
        half = side // 2
        # Light may wrap around, as long as it lands on pixels that are cut off.
        size = tuple(fft.next_fast_len(max(n, n + half - border, side), True) for n in shape)
        if size not in self._transforms:
            self._transforms[size] = _transform(self._kernels, size)
        product = np.sum(_transform(images, size) * self._transforms[size], axis=0)
        rows, columns = (np.arange(half + border, half + n - border) for n in shape)
        lines = fft.ifft(product, axis=0, overwrite_x=True).take(rows, 0, mode="wrap")
        return np.asarray(fft.irfft(lines, size[1]).take(columns, 1, mode="wrap"))


def convolve(image: Array, kernel: Array, border: int) -> Array:
    return Kernels(kernel[None]).convolve(image[None], border)


def spread_over_knots(xy: Array, light: Array, shape: tuple[int, ...]) -> tuple[Array, int]:
    """Stars of `light` [image, star] as spline coefficients [image, y, x], and the border that
    holds those beyond `shape`."""
    border = int(max(-xy.min(), (xy - shape[::-1]).max(), 0)) + 3
    height, width = shape[0] + 2 * border, shape[1] + 2 * border
    (first_x, along_x), (first_y, along_y) = (spline_taps(at + border) for at in xy.T)
    knots = (first_y * width + first_x)[:, None] + np.add.outer(
        width * np.r_[:4], np.r_[:4]
    ).ravel()
    taps = (along_y[:, :, None] * along_x[:, None, :]).reshape(knots.shape)
    sums = [
        np.bincount(knots.ravel(), (taps * each[:, None]).ravel(), height * width) for each in light
    ]
    return np.array(sums, np.float32).reshape(-1, height, width), border


def _transform(images: Array, size: tuple[int, ...]) -> Array:
    """Rows first, so that those of the padding cost nothing."""
    return np.asarray(fft.fft(fft.rfft(images, size[1]), size[0], axis=1, overwrite_x=True))
