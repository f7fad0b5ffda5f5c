"""The optics' posterior, as a Gaussian about the point where the bands were linearised."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import linalg

from skysieve.core.arrays import Array
from skysieve.core.errors import FitError
from skysieve.stars.fit.linearise import BandFit
from skysieve.stars.fit.misfit import redundancy
from skysieve.stars.psf.optics import Optics
from skysieve.stars.solver.system import BREAKDOWN

_MISFIT_TO_SCALE = 0.5
"""A PSF that misses single pixels by some fraction misses their sum by about this much of it."""
_TESTED_WINGS = 15
"""In FWHM. Further out a star's light cannot be told from the sky, however wide the field."""
_LUMPY, _MOST_WIDENING = 60, 3.0
"""Effective parameters of a background that may fake a halo; and the factor by which lumps make
the wings scatter more than their formal errors, at most."""


@dataclass(frozen=True)
class Posterior:
    """Its unknowns are the free coefficients [order * free], in units of their priors' widths."""

    optics: Optics
    fits: Sequence[BandFit]
    redundancy: float
    """The bands' likelihood is divided by this, so that a misfit counts once."""

    @classmethod
    def of(cls, optics: Optics, fits: Sequence[BandFit]) -> Posterior:
        whitened = [fit.residual * np.sqrt(fit.weights) for fit in fits]
        leverage = np.sum([fit.leverage for fit in fits], axis=0, dtype=float)
        fwhm = optics.fwhm_spaxels(fits[len(fits) // 2].wavelength)
        return cls(optics, fits, redundancy(whitened, leverage, fwhm))

    def restricted(self, optics: Optics) -> Posterior:
        """For the same point, with other priors and only some of the parameters free."""
        kept = np.isin(self.optics.free, optics.free)
        fits = [
            replace(fit, curvature=fit.curvature[np.ix_(kept, kept)], score=fit.score[kept])
            for fit in self.fits
        ]
        return Posterior(optics, fits, self.redundancy)

    @property
    def prior_cost(self) -> float:
        return float(self._offset @ self._offset)

    @property
    def lumpiness(self) -> float:
        """How many times less the data say of a profile's wings than they seem to.

        Where the fit leaves diffuse light with structure, wings can stand in for the lumps.
        """
        return float(1 + (np.median([fit.freedom for fit in self.fits]) / _LUMPY) ** 2)

    def step(self, reach: float = np.inf) -> tuple[Array, float]:
        """The best step [order, free] of at most `reach` strides, by Levenberg and Marquardt, and
        the fall in cost that it promises."""
        curvature, score = self._quadratic
        bases, strides = self._bases, self.optics.strides
        metric = np.kron(bases.T @ bases, np.diag(strides**-2)) * np.outer(*[self._spread] * 2)
        for damping in (0, *0.1 * 3.0 ** np.arange(40)):
            step = _solve(curvature + damping * metric, score)
            change = (step * self._spread).reshape(bases.shape[1], -1)
            if self.strides(change) <= reach:
                break
        return change, float(step @ (2 * score - curvature @ step))

    def strides(self, step: Array) -> float:
        """The length of a step, in the band and the parameter where it is longest."""
        return float(np.abs(self._bases @ step / self.optics.strides).max())

    def evidence_cost(self, weights: Sequence[Array]) -> float:
        """Minus twice the log marginal likelihood, for these weights of the bands' pixels."""
        misfit = sum(fit.cost(each) for fit, each in zip(self.fits, weights, strict=True))
        volume = np.linalg.slogdet(self._quadratic[0])[1]
        return float(misfit / self.redundancy + self.prior_cost - self.step()[1] + volume)

    def scale_errors(self) -> Array:
        """[band]: of the logarithm of all fluxes, from the PSF's wings and from its faults."""
        misfit = _MISFIT_TO_SCALE * np.array([fit.state.misfit for fit in self.fits])
        widening = min(self.lumpiness**0.5, _MOST_WIDENING)
        return np.asarray(np.hypot(self.wing_errors(widening), misfit))

    def wing_errors(self, widening: float = 1.0) -> Array:
        """[band]: the part of those that is due to the profile and its far wings."""
        optics, profile, errors = self.optics, self.optics.profile, []
        half_side = np.min(optics.shape[::-1] * optics.spaxel) / 2
        for fit in self.fits:
            form = optics.form(fit.wavelength)
            unseen = form.light_beyond(min(half_side, _TESTED_WINGS * form.fwhm))
            far = profile.wing_error * np.log1p(-min(unseen, 0.99))
            fitted = self.errors(fit.wavelength, fit.scale_slope[None])[0]
            errors.append(np.linalg.norm([fitted * widening, profile.form_error, far]))
        return np.array(errors)

    def errors(self, wavelength: float, slopes: Array) -> Array:
        """Of quantities with `slopes` [quantity, free] by the parameters at this wavelength."""
        to_values = np.kron(self.optics.basis(wavelength), np.eye(slopes.shape[1])) * self._spread
        covariance = to_values @ _solve(self._quadratic[0], to_values.T)
        return np.asarray(np.sqrt(np.maximum(np.sum(slopes @ covariance * slopes, axis=1), 0)))

    @cached_property
    def _bases(self) -> Array:
        return self.optics.basis(np.array([fit.wavelength for fit in self.fits]))

    @cached_property
    def _spread(self) -> Array:
        return self.optics.spread[:, self.optics.free].ravel()

    @cached_property
    def _offset(self) -> Array:
        optics = self.optics
        return np.asarray(
            (optics.coefficients - optics.mean)[:, optics.free].ravel() / self._spread
        )

    @cached_property
    def _quadratic(self) -> tuple[Array, Array]:
        """The curvature and the score of all bands and the priors."""
        pairs = list(zip(self._bases, self.fits, strict=True))
        curvature = sum(np.kron(np.outer(basis, basis), fit.curvature) for basis, fit in pairs)
        score = sum(np.kron(basis, fit.score) for basis, fit in pairs)
        scale = self._spread / self.redundancy
        curvature = np.eye(len(scale)) + curvature * np.outer(scale, self._spread)
        return curvature, scale * score - self._offset


def _solve(matrix: Array, right: Array) -> Array:
    try:
        return np.asarray(linalg.lu_solve(linalg.lu_factor(matrix), right))
    except ValueError as error:
        raise FitError(BREAKDOWN) from error
