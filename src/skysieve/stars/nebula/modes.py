"""A random field in a small image, as a sum of cosines, and its power spectrum."""

import numpy as np

from skysieve.core.arrays import Array

_MOST_MODES = 900
_PIVOT = 0.5
"""Cycles a FWHM: about where a star is best told from the field."""
_USUAL_LAW, _LAW_SCATTER = np.array([0, -3.0, 0]), np.array([30, 1.0, 0.3])
"""A law gives ln(power), before the PSF, as a quadratic in ln(frequency). This is its prior."""
_SCORING_STEPS = 12


class GasModes:
    """Cosines on a box that overhangs an image of this `shape`, so that its edges are not mirrors.

    They are sorted by frequency. `psf` is the image of a star on its middle pixel, and `fwhm`
    its width along y and x.
    """

    def __init__(self, shape: tuple[int, ...], psf: Array, fwhm: Array) -> None:
        offsets = np.arange(len(psf)) - len(psf) // 2
        taper = np.cos(np.pi * offsets / (len(psf) + 1)) ** 0.5
        self.psf, self.fwhm = psf * np.outer(taper, taper), fwhm
        self._bases, steps, waves = [], [], []
        for size, width in zip(shape, fwhm, strict=True):
            overhang = round(width)
            side = size + 2 * overhang
            step = np.arange(side) / (2 * side)
            basis = np.cos(2 * np.pi * np.outer(np.arange(size) + overhang + 0.5, step))
            self._bases.append(basis * np.sqrt(np.where(step > 0, 2, 1) / side))
            waves.append(np.cos(2 * np.pi * np.outer(step, offsets)))
            steps.append(step * width)
        frequency = np.hypot.outer(*steps)
        order = np.argsort(frequency, axis=None, kind="stable")[:_MOST_MODES]
        self._rows, self._columns = np.unravel_index(order, frequency.shape)
        self.frequency = frequency.ravel()[order]
        """[mode], in cycles a FWHM."""
        self._transfer = (waves[0] @ self.psf @ waves[1].T).ravel()[order] ** 2
        place = np.log(np.maximum(self.frequency, self.frequency[1]) / _PIVOT)
        self._terms = np.vander(place, 3, increasing=True)

    def power(self, law: Array) -> Array:
        """[mode]: the variance of each, as the PSF leaves it."""
        return np.asarray(self._transfer * np.exp(np.clip(self._terms @ law, -60, 60)))

    def usual_law(self, variance: float) -> Array:
        """For a field with this variance about its mean."""
        pixels = self._bases[0].shape[1] * self._bases[1].shape[1]
        level = np.log(variance * pixels / self.power(_USUAL_LAW)[1:].sum())
        return np.asarray(_USUAL_LAW + np.array([level, 0, 0]))

    def fit_law(self, squares: Array, counts: Array, noise: float, start: Array) -> Array:
        """The likeliest law, from the first modes' mean `squares` of `counts` measurements."""
        law, used = start, slice(1, len(squares))
        terms, squares, counts = self._terms[used], squares[used], counts[used]
        for _ in range(_SCORING_STEPS):
            power = self.power(law)[used]
            share = power / (power + noise)
            score = terms.T @ (counts * share * (squares / (power + noise) - 1)) / 2
            fisher = (terms.T * counts * share**2) @ terms / 2 + np.diag(_LAW_SCATTER**-2)
            step = np.linalg.solve(fisher, score - (law - _USUAL_LAW) / _LAW_SCATTER**2)
            size = np.abs(terms @ step).max()
            law = law + step / max(1, size / 2)
            if size < 0.05:
                break
        return law

    def collect(self, images: Array, count: int) -> Array:
        """[image, mode]: the products of `images` [image, y, x] with the first `count` modes."""
        along_y, along_x = self._first(count)
        return np.asarray((along_y.T @ images @ along_x)[:, *self._places(count)])

    def draw(self, amplitudes: Array) -> Array:
        """The adjoint of `collect`."""
        along_y, along_x = self._first(amplitudes.shape[1])
        grid = np.zeros((len(amplitudes), along_y.shape[1], along_x.shape[1]))
        grid[:, *self._places(amplitudes.shape[1])] = amplitudes
        return np.asarray(along_y @ grid @ along_x.T)

    def normal(self, weights: Array, count: int) -> Array:
        """[mode, mode]: their weighted products."""
        bases, (rows, columns) = self._first(count), self._places(count)
        along_y, along_x = ((b[:, :, None] * b[:, None]).reshape(len(b), -1) for b in bases)
        high, wide = (basis.shape[1] for basis in bases)
        place = rows * high * wide**2 + columns * wide
        return np.asarray(
            (along_y.T @ weights @ along_x).take(np.add.outer(place, rows * wide**2 + columns))
        )

    def _places(self, count: int) -> tuple[Array, Array]:
        return self._rows[:count], self._columns[:count]

    def _first(self, count: int) -> list[Array]:
        pairs = zip(self._bases, self._places(count), strict=True)
        return [basis[:, : places.max() + 1] for basis, places in pairs]
