"""The CMB's EE and BB from the fit of the cross-spectra, with the foregrounds marginalised.

In each range of multipoles the channels are combined with the weights of least variance. What the
model expects of noise and foregrounds under them is subtracted, which is the likelihood's own
solution for the CMB's power. The uncertainty of that expectation joins the covariance.
"""

from dataclasses import dataclass

import numpy as np

from skysieve.core.arrays import Array
from skysieve.maps.data.layout import Layout
from skysieve.maps.moments.cross import CrossSpectra, beam_gain
from skysieve.maps.moments.fit import CrossFit
from skysieve.maps.moments.likelihood import Expected
from skysieve.maps.power.bands import decouple, unevenness
from skysieve.maps.power.component import Bands
from skysieve.maps.power.theory import b_templates
from skysieve.maps.power.window import Window

SPECTRA = ("EE", "BB")


@dataclass(frozen=True, eq=False)
class Marginalised:
    """Means in the window's bands, before its coupling is undone. Each is [field, band].

    signal; noise and foregrounds, which were subtracted from it; `errors` is the covariance
    [field and band, field and band] of what was subtracted. `pattern` is that of uneven noise.

    The sample variance of BB is that for the `standard` amplitudes, if there are any: a band that
    is low by chance is no better measured.
    """

    window: Window
    beam: Array
    signal: Array
    noise: Array
    foregrounds: Array
    errors: Array
    splits: bool
    pattern: Array | None
    standard: Array | None

    def bands(self) -> list[Bands]:
        """EE and BB."""
        window, shown = self.window, self.window.shown
        solution = decouple(window, SPECTRA, np.array([self.beam] * 2))
        rows, signal = solution.rows * self.beam**2, self.signal
        sky = np.maximum(signal, 0) + self.foregrounds
        shapes = [own @ window.members for own in sky + self.noise]
        if self.standard is not None:
            theory = self.standard @ b_templates(np.arange(window.lmax + 1))
            sky[1] = rows[signal.shape[1] :, 1] @ theory + self.foregrounds[1]
        covariance, size = self.errors.copy(), signal.shape[1]
        patchy = 0 if self.pattern is None else window.noise_coupling(self.pattern)
        for field, (own, noise) in enumerate(zip(sky, self.noise, strict=True)):
            total = (own + noise) * np.sqrt(unevenness(window, shapes[field]))
            sample = np.outer(total, total) * window.band_coupling
            alone = window.band_coupling if self.pattern is None else patchy
            # The cross-spectrum of two halves has that of their difference subtracted.
            sample += np.outer(noise, noise) * (alone * (1 + self.splits) - window.band_coupling)
            span = slice(field * size, (field + 1) * size)
            covariance[span, span] += 2 * sample / window.mean_square**2
        blank, found = np.where(solution.measured, 1.0, np.nan)[shown], []
        for field, inverse in enumerate(np.split(solution.inverse, 2)):
            inverse = inverse[shown]
            windows = np.tensordot(inverse, rows, 1).swapaxes(0, 1)
            found.append(
                Bands(
                    SPECTRA[field],
                    (field, field),
                    inverse @ signal.ravel() * blank,
                    None if self.splits else inverse @ self.noise.ravel() * blank,
                    inverse @ covariance @ inverse.T * np.outer(blank, blank),
                    {
                        name: own
                        for name, own in zip(SPECTRA, windows, strict=True)
                        if name == SPECTRA[field] or window.needs_maps
                    },
                    inverse @ self.foregrounds.ravel() * blank,
                )
            )
        return found


def marginalise(fit: CrossFit, cross: CrossSpectra, window: Window, layout: Layout) -> Marginalised:
    """`cross` has the rows that `measure_cross` gave for this window."""
    expected = Expected(fit.terms, fit.point, cross)
    weights = expected.weights
    foregrounds = np.sum(np.vecmat(weights, expected.root) ** 2, axis=1)
    noise = expected.floor - foregrounds
    u, v, kind, factor = expected.derivatives(weights[..., None])
    slopes, taken = 2 * (u * v)[:, kind, 0] * factor, noise
    if cross.difference is not None:
        taken = np.vecdot(weights, np.matvec(cross.difference, weights))
        slopes[:, kind < len(layout.names)] = 0

    band = np.searchsorted(window.edges, cross.first, "right") - 1
    size = len(window.edges) - 1
    members = ((band >= 0) & (band < size)) * (
        band + size * cross.field == np.arange(2 * size)[:, None]
    )
    mean = members * cross.modes / (members @ cross.modes)[:, None]
    slopes, pattern = mean @ slopes, None
    # What no term explains is not subtracted, but joins the errors.
    excess = np.ones(len(noise))
    for field in range(2):
        own, bins = cross.field == field, fit.cross.field == field
        excess[own] = np.interp(cross.ell[own], fit.cross.ell[bins], fit.goodness.excess[bins])
    misfit = mean @ ((excess - 1) * noise)
    if layout.uneven:
        parts = cross.count / noise @ (weights**2 * expected.noise * cross.live)
        each = (1 if own is None else layout.crop(own).mean(0) for own in layout.patterns)
        pattern = np.asarray(
            sum(
                np.float32(a + 1e-30) * own
                for a, own in zip(parts / parts.sum(), each, strict=True)
            )
        )
    return Marginalised(
        window,
        beam_gain(window, layout, window.lmax + 1)[0],
        (mean @ (expected.total - taken - foregrounds)).reshape(2, -1),
        (mean @ noise).reshape(2, -1),
        (mean @ foregrounds).reshape(2, -1),
        slopes @ fit.covariance @ slopes.T + np.outer(misfit, misfit),
        cross.difference is not None,
        pattern,
        fit.standard,
    )
