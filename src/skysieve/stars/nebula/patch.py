"""The stars' share of the line images in one patch of the field.

The planes are much alike, so they are turned into principal components: typically the nebula's
brightness, its velocity and its excitation. Each is a random field with its own measured spectrum.
"""

from dataclasses import dataclass

import numpy as np
from scipy import fft, ndimage

from skysieve.core.arrays import Array
from skysieve.stars.nebula.field import GasColumns, GasFit, Kriging
from skysieve.stars.nebula.modes import GasModes

_STAR_SCALE = 0.3
"""Cycles a FWHM: the structure that decides the components."""
_SIGNIFICANT, _MOST_COMPONENTS = 1.3, 8
"""A component has so many times the largest variance that noise alone would give one."""
_BLUR, _FLOOR = 1.0, 0.2
"""In FWHM, and of the mean brightness: what the first component's structure is scaled by."""
_SKY = 100.0
"""In units of the noise: how far the level of the sky may be off."""
_SIMULATIONS = 6
_NEIGHBOURHOOD = 1.0
"""In FWHM: the standard deviation of the window in which a star's error is checked."""
_LOCAL_TRUST = 0.8
"""That window's weight beside the whole patch's."""


@dataclass(frozen=True)
class Patch:
    images: Array
    """[plane, y, x]: the data less their continuum, NaN where missing. No plane is blank."""
    variance: Array
    stars: Array
    """[2, star, y, x]: unit stars, and their change from `phase` 0 to 1."""
    phase: Array
    """[plane]."""
    xy: Array
    """[star, 2]."""
    leeway: Array
    """[star]: how far its flux may stray from its continuum, infinite for a free star."""
    modes: GasModes


@dataclass(frozen=True)
class Parts:
    flux: Array
    """[star, plane], less the continuum."""
    light: Array
    """[plane, y, x]: of the stars and the gas together."""
    axes: Array
    """[star, plane, component]: a star's errors along these are independent."""
    variance: Array
    plain_variance: Array
    """Each [star, component]: with the gas, and as if there were none."""


class _Planes:
    """A patch's planes, each in the `unit` of its noise, and solvers for their components."""

    def __init__(self, patch: Patch) -> None:
        self.modes, present = patch.modes, np.isfinite(patch.images)
        self.live = present.any(axis=0)
        typical = np.nanmedian(np.where(present, patch.variance, np.nan), axis=(1, 2))
        self.unit = np.sqrt(typical, dtype=float)
        self.images, self._variance = _filled(patch.images, patch.variance, self.unit)
        # A last, even source stands for the sky's level, which is no part of the nebula.
        self._sources = np.vstack([patch.stars[0], np.ones((1, *self.live.shape)) / self.live.size])
        self._leeway = np.append(patch.leeway, _SKY * self.unit.max() * self.live.size)

    def columns(self, vectors: Array, shape: Array | float) -> GasColumns:
        """For the components along `vectors` [plane, component]."""
        share = np.mean(vectors**2, axis=1)
        weights = self.live / np.tensordot(share, self._variance, 1)
        prior = self._leeway**-2 / (share @ self.unit**-2)
        return GasColumns(self.modes, self._sources, prior, weights, shape)


def separate(patch: Patch) -> Parts:
    planes, modes = _Planes(patch), patch.modes
    images, count = planes.images, len(planes.unit)
    law = modes.usual_law(float(np.var(images[:, planes.live], axis=1).mean()))
    pooled = Kriging(planes.columns(np.eye(count), 1.0), law)
    drift = np.tensordot(pooled.fit(images).flux[:, :-1] * patch.phase[:, None], patch.stars[1], 1)
    images -= drift
    first = pooled.fit(images).amplitudes
    vectors, strength, strong = _components(pooled, first)
    law = pooled.likeliest_law(vectors[:, :1].T @ first)
    gas = ndimage.gaussian_filter(modes.draw(vectors[:, :1].T @ first)[0], _BLUR * modes.fwhm)

    flux, total, plain, ratio = np.zeros((4, count, len(patch.xy)))
    light = np.zeros_like(images)
    for part in filter(len, [*np.arange(strong)[:, None], np.arange(strong, count)]):
        # Structure is in proportion to brightness. So the first component is a field times its own
        # blurred image, and the others, such as line ratios, are fields times the first.
        size = np.hypot(gas, _FLOOR * np.abs(gas).mean() + 1e-30) if strong else np.ones_like(gas)
        shape, turned = size / size.mean(), np.tensordot(vectors[:, part].T, images, 1)
        start = law + np.array([np.log(np.median(strength[part]) / strength[0]), 0, 0])
        kriging, fit = _fit(planes.columns(vectors[:, part], shape), start, turned)
        flux[part], light[part] = fit.flux[:, :-1], fit.model
        plain[part] = kriging.plain_variance[:-1]
        total[part] = kriging.variance[:-1] * _roughness(kriging, turned, fit, patch.xy)
        field = shape * modes.draw(fit.amplitudes)
        if part[0]:
            sums = _around(patch.xy, np.vstack([size[None] ** 2, field * gas]), modes.fwhm / 2)
            ratio[part] = sums[1:] / sums[0]
        else:
            gas = field[0]
    axes = planes.unit[:, None] * vectors
    light = np.tensordot(axes, light, 1) + planes.unit[:, None, None] * drift
    # Gas that passes for a star in the first component has the spectrum of the gas around it.
    own_axes = np.tile(axes, (len(patch.xy), 1, 1))
    own_axes[:, :, 0] += (axes @ ratio).T
    return Parts((axes @ flux).T, light, own_axes, np.maximum(total, plain).T, plain.T)


def _fit(columns: GasColumns, law: Array, images: Array) -> tuple[Kriging, GasFit]:
    """With the field's spectrum as a first fit measures it."""
    kriging = Kriging(columns, law)
    fit = kriging.fit(images)
    law = kriging.likeliest_law(fit.amplitudes)
    if kriging.suits(law):
        return kriging, fit
    kriging = Kriging(columns, law)
    return kriging, kriging.fit(images)


def _filled(images: Array, variance: Array, unit: Array) -> tuple[Array, Array]:
    """Both in each plane's `unit`. A missing voxel takes its neighbours' mean, and a variance that
    grows with its distance from them, so that it does not cost the other planes their pixel."""
    missing = np.isnan(images)
    images = np.where(missing, 0, images) / unit[:, None, None]
    variance = variance / unit[:, None, None] ** 2
    for plane in np.flatnonzero(missing.any(axis=(1, 2))):
        image, gaps = images[plane], missing[plane]
        cover = np.maximum(ndimage.gaussian_filter(1.0 - gaps, 0.7), 1e-6)
        smooth = ndimage.gaussian_filter(image, 0.7) / cover
        rough = np.mean((image - smooth)[~gaps] ** 2)
        image[gaps], variance[plane, gaps] = smooth[gaps], (1 + rough) / cover[gaps] ** 4
    return images, variance


def _components(pooled: Kriging, amplitudes: Array) -> tuple[Array, Array, int]:
    """Orthonormal vectors [plane, component], the strongest first; each one's variance beyond the
    noise's, on the scale of a star; and how many stand out from the noise."""
    planes, frequency = len(amplitudes), pooled.modes.frequency[: pooled.count]
    noise = pooled.fit(pooled.noise(max(planes, 16), np.random.default_rng(0))).amplitudes
    weight = frequency**2 * np.exp(-((frequency / _STAR_SCALE) ** 2))
    weight /= weight.sum() * np.mean(noise**2, axis=0)
    strength, vectors = np.linalg.eigh((amplitudes * weight) @ amplitudes.T)
    by_chance = np.linalg.eigvalsh((noise[:planes] * weight) @ noise[:planes].T)[-1]
    strong = min(int(np.sum(strength > _SIGNIFICANT * by_chance)), _MOST_COMPONENTS)
    return vectors[:, ::-1], np.maximum(strength[::-1] - 1, 0.02), strong


def _roughness(kriging: Kriging, images: Array, fit: GasFit, xy: Array) -> Array:
    """[star]: the variance of the fluxes that would be measured around it where there is no star,
    over the model's. A real nebula is far rougher along its filaments than between them."""
    mock = kriging.simulate(_SIMULATIONS, np.random.default_rng(0))
    misses = np.vstack([images - fit.model, mock - kriging.fit(mock).model]) * kriging.weights
    psf, shape = kriging.modes.psf, images.shape[1:]
    half = len(psf) // 2
    size = [fft.next_fast_len(max(n + half, len(psf)), True) for n in shape]
    blanks = fft.irfft2(fft.rfft2(misses, size) * fft.rfft2(psf[::-1, ::-1], size), size)
    squares = blanks[:, half : half + shape[0], half : half + shape[1]] ** 2
    seen, expected = (part.mean(axis=0) for part in np.split(squares, [len(images)]))
    near, usual = _around(xy, np.array([seen, expected]), _NEIGHBOURHOOD * kriging.modes.fwhm)
    overall = seen.sum() / expected.sum()
    return np.asarray(
        _LOCAL_TRUST * near / np.maximum(usual, 1e-300) + (1 - _LOCAL_TRUST) * overall
    )


def _around(xy: Array, images: Array, widths: Array) -> Array:
    """[image, star]: sums in Gaussian windows of these `widths` along y and x."""
    along_y, along_x = (
        np.exp(-0.5 * ((np.clip(at, 0, n)[:, None] - np.arange(n)) / width) ** 2)
        for at, n, width in zip(xy.T[::-1], images.shape[1:], widths, strict=True)
    )
    return np.asarray(np.sum(along_y @ images * along_x, axis=2))
