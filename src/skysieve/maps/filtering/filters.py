"""The weights that turn channels into components, at each multipole."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from skysieve.core.arrays import Array, Flags
from skysieve.maps.data.channels import Beam
from skysieve.maps.data.layout import NEGLIGIBLE_BEAM, Layout
from skysieve.maps.data.projection import least_squares, live_noise
from skysieve.maps.pixels.linear import diagonal, matrix_power, transpose

NOISE_GROWTH = 10.0  # in power: the most that an output beam may raise the noise on small scales
BEAM_GROWTH = 1.1
UNFILTERED = 2e-3  # of the noise power: to leave it in adds under a thousandth to any error


@dataclass(frozen=True, eq=False)
class Measured:
    """The CMB's filter from the measured covariance of the channels, which replaces the model's.

    weights  [field, ell, channel], for the region of the fit.
    outer    the same for the rest of the sky, or None if there is none.
    share    [field, ell]: the signal's share of the map's power.
    foregrounds  [field, ell]: the power that they leave in the map, before `gain`.
    zone     [pixel]: true where `weights` apply; None for the region of the fit.
    """

    weights: Array
    outer: Array | None
    share: Array
    foregrounds: Array
    zone: Flags | None = None


@dataclass(frozen=True, eq=False)
class Filters:
    """All that is needed to separate maps of these channels. Rows of `ell` are the layout's.

    mixing    [channel, component].
    gain      [component, ell]: the output beam over the sharpest channel's.
    sources   [field, ell, component, component]: their covariance, at the sharpest beam.
    cmb       the CMB's place among the components, or None.
    exact     whether the Wiener maps use each pixel's own noise.
    pseudoinverse  whether to weight all channels alike and filter each source alone, as Bedini et
              al. do (eqs. 15-16).
    keep_dipole  whether the CMB map loses only its mean.
    confined  whether the Wiener filter acts only in the region of the fit.
    """

    layout: Layout
    components: tuple[str, ...]
    mixing: Array
    gain: Array
    sources: Array
    cmb: int | None = None
    measured: Measured | None = None
    exact: bool = False
    pseudoinverse: bool = False
    keep_dipole: bool = False
    confined: bool = False

    @property
    def beams(self) -> Array:
        """[component, ell]: the transfer functions of the output maps."""
        return np.asarray(self.gain * self.layout.envelope)

    @cached_property
    def response(self) -> Array:
        """[ell, channel, component]: the mixing matrix with the beams."""
        return np.asarray(self.layout.ratio.T[..., None] * self.mixing)

    @cached_property
    def model_weights(self) -> Array:
        """[ell, component, channel]: generalised least squares, before `gain`."""
        return self._least_squares(None)

    def unit_weights(self, live: Flags | None = None) -> Array:
        """[field or 1, ell, component, channel], before `gain`, from the `live` channels: unit
        response to one component and none to the others (Bedini et al., eq. 15, noise-weighted)."""
        if live is not None:
            return self._least_squares(live)[None]
        if self.measured is None:
            return self.model_weights[None]
        weights = np.repeat(self.model_weights[None], len(self.sources), axis=0)
        weights[:, :, self.cmb] = self.measured.weights
        return weights

    def wiener_weights(self, live: Flags | None = None) -> Array:
        """[field, ell, component, channel], before `gain`: C A' (A C A' + N)^-1."""
        unit = self.model_weights if live is None else self._least_squares(live)
        power = diagonal(self.sources)[..., None]
        if self.pseudoinverse:
            noise = np.sum(unit**2 * self.layout.noise.T[:, None], axis=-1, keepdims=True)
            weights = unit * power / (power + noise + 1e-300)
        else:
            matched = transpose(self.response) / live_noise(self.layout, live)[:, None]
            # Sources differ in strength by many orders; in units of their rms they do not.
            rms = np.sqrt(power) + 1e-150
            projected = self.sources / rms @ matched
            system = np.eye(len(self.components)) + projected @ self.response * transpose(rms)
            weights = rms * np.linalg.solve(system, projected)
        # Offsets and dipoles are not sky, and have no prior.
        weights[:, :2] = unit[:2]
        return np.asarray(weights)

    def wiener_change(self) -> tuple[Array, Array]:
        """Wiener less unit weights, with `gain`, as parts[component, k] times weights[field, ell,
        k, channel]. It leaves out a mix of components that is far above its noise on all scales."""
        unit, wiener = map(self.with_gain, (self.model_weights, self.wiener_weights()))
        change, noise = wiener - unit, self.layout.noise.T[:, None]
        if self.pseudoinverse:
            return np.eye(len(self.components)), change
        # By multipole: the covariance of the maps' noise, and that part of it which is removed.
        before, removed = (each * noise @ transpose(unit) for each in (unit, -change))
        modes = self.layout.modes_per_row
        total = np.tensordot(modes, before, 1)
        rms = np.sqrt(np.diag(total)) + 1e-150
        whitening = matrix_power(total / np.outer(rms, rms), -0.5) / rms
        overall = whitening @ np.tensordot(modes, removed.sum(0), 1) @ whitening.T
        rows = np.linalg.eigh(overall)[1].T @ whitening
        whole, lost = (diagonal(rows @ each @ rows.T) for each in (before, removed))
        kept = np.any(lost > UNFILTERED * whole, axis=(0, 1))
        # As weights on the unit-response maps, so that rounding brings in nothing but those.
        return total @ rows[kept].T, rows[kept] @ change @ self.response @ self.model_weights

    def with_gain(self, weights: Array) -> Array:
        return np.asarray(weights * self.gain.T[..., None])

    def pixel_variance(self, weights: Array, excess: Array | float = 1.0) -> Array:
        """[component, channel]: each channel's part in the noise variance of a pixel, for weights
        before `gain` and a noise spectrum multiplied by excess[field, ell, component]."""
        layout = self.layout
        power = (
            self.with_gain(weights) ** 2 * layout.noise.T[:, None] * np.asarray(excess)[..., None]
        )
        area = layout.grid.size * layout.grid.pixel_area
        return np.asarray(np.tensordot(layout.modes_per_row, power.mean(0), 1) / area)

    def _least_squares(self, live: Flags | None) -> Array:
        """[ell, component, channel]."""
        return least_squares(self.layout, self.mixing, live, alike=self.pseudoinverse)


def output_gain(layout: Layout, fwhm: float | None, pixel_window: bool) -> Array:
    """[ell]: for a Gaussian beam of `fwhm` arcmin, or for the channels' common beam if None."""
    ell = np.arange(layout.lmax + 2)
    if fwhm is None:
        return np.ones(len(ell))
    beam = Beam(fwhm)(ell) * (layout.sky.pixel_window(ell) if pixel_window else 1)
    beam = beam * (1 if layout.filter is None else layout.filter[ell])
    seen = layout.envelope > NEGLIGIBLE_BEAM
    return np.asarray(np.divide(beam, layout.envelope, out=np.zeros(len(ell)), where=seen))


def finest_beams(layout: Layout, weights: Array, pixel_window: bool) -> Array:
    """[component]: the finest FWHM, in arcmin, at which weights[field, ell, component, channel]
    keep the noise on small scales within NOISE_GROWTH of its largest value on large ones."""
    noise = np.sum(weights**2 * layout.noise.T[:, None], axis=-1).max(0)
    large = layout.ratio.min(0) > 0.9
    large[:3] = True
    limit = NOISE_GROWTH * noise[large].max(0)
    widest = max(layout.fwhm.max(), np.degrees(np.sqrt(layout.grid.pixel_area)) * 60)
    trials = np.unique(np.append(layout.fwhm, widest * BEAM_GROWTH ** np.arange(40)))
    gains = np.array([output_gain(layout, fwhm, pixel_window) for fwhm in trials])
    passes = np.all(noise * gains[..., None] ** 2 <= limit, axis=1)
    return np.asarray(trials[np.where(passes.any(0), passes.argmax(0), -1)])
