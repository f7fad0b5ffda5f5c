"""A band's chi-square as a quadratic in the optics, with fluxes and background eliminated."""

from dataclasses import dataclass, replace

import numpy as np

from skysieve.core.arrays import Array
from skysieve.core.threads import over_items
from skysieve.stars.fit.band_model import BandModel
from skysieve.stars.fit.design import Design
from skysieve.stars.fit.misfit import band_weights, robust_cost
from skysieve.stars.fit.state import BandState
from skysieve.stars.psf import parameters as par
from skysieve.stars.psf.drawing import Psf
from skysieve.stars.psf.form import Form
from skysieve.stars.psf.interpolation import Splines
from skysieve.stars.solver.lanes import LANES, blank, fill
from skysieve.stars.solver.stamps import Stamps

_BRIGHTEST = 1000
"""So many stars hold nearly all that the data say about the empirical correction."""


@dataclass(frozen=True)
class BandFit:
    """What is kept of a `BandModel`."""

    wavelength: float
    state: BandState
    curvature: Array
    """[free, free]: half the second derivative of chi-square."""
    score: Array
    """[free]: minus half its gradient."""
    scale_slope: Array
    """[free]: the change in the logarithm of the well-measured stars' flux."""
    flux_slopes: Array
    """[star, free]: the change in each flux, apart from that."""
    complexity: float
    freedom: float
    """Of the background; see `Problem`."""
    misses: Array
    weights: Array
    """Each [y, x]: the residual, and its weights before any is lowered for a bad fit."""
    leverage: Array
    """[y, x]: how much each pixel says about the PSF."""

    flux: Array
    """[star]. This and the images [y, x] below are those at the band's own best optics."""
    residual: Array
    smooth: Array
    """The background's spline."""
    unresolved: Array
    merged: Array

    def cost(self, weights: Array) -> float:
        """Minus twice the log likelihood, marginal over the background."""
        return robust_cost(self.misses, weights) + self.complexity


def linearise(model: BandModel) -> BandFit:
    """Variable projection: each derivative of the image counts only for what no flux can mimic."""
    design, surface = model.design, model.problem.background.surface
    band, free = design.band, design.optics.free
    form = design.optics.form(band.wavelength)
    batches = [free[start : start + LANES] for start in range(0, len(free), LANES)]
    solved = over_items(lambda b: model.project(_derivatives(design, form, model.flux, b)), batches)
    images, flux, coefficients = (
        np.concatenate([part[..., : len(b)] for part, b in zip(parts, batches, strict=True)], -1)
        for parts in zip(*solved, strict=True)
    )
    root = np.sqrt(model.weights).ravel()
    whitened = images.reshape(-1, len(free)) * root[:, None]
    penalty = _prior_products(model, flux, coefficients)
    curvature = whitened.T @ whitened + penalty[1:, 1:]
    score = whitened.T @ (model.residual.ravel() * root) + penalty[0, 1:]

    step = np.linalg.solve(curvature + np.diag((0.1 * design.optics.strides) ** -2), score)
    best, flux = model.coefficients - coefficients @ step, flux[: len(model.flux)]
    worth = np.maximum(model.flux, 0) / model.error**2
    scale_slope = -(worth @ flux) / max(worth @ model.flux, np.finfo(float).tiny)
    constraints = model.problem.stars.prior @ model.problem.flux[:, 0] ** 2
    weights = band_weights(band, model.state)
    return BandFit(
        wavelength=band.wavelength,
        state=model.state,
        curvature=curvature,
        score=score,
        scale_slope=scale_slope,
        flux_slopes=(-flux - np.outer(model.flux, scale_slope)).astype(np.float32),
        complexity=float(model.problem.complexity()[0] + constraints),
        freedom=float(model.problem.freedom()[0]),
        misses=model.residual.astype(np.float32),
        weights=weights.astype(np.float32),
        leverage=(model.weights * (band.image - model.residual - band.sky) ** 2).astype(np.float32),
        flux=model.flux - flux @ step,
        residual=(model.residual - images @ step.astype(np.float32)).astype(np.float32),
        smooth=(surface.image(best) + band.sky).astype(np.float32),
        unresolved=(design.unresolved * (1 + best[-1])).astype(np.float32),
        merged=design.merged.astype(np.float32),
    )


def _prior_products(model: BandModel, flux: Array, coefficients: Array) -> Array:
    """The priors' share of the products among the fit itself, first, and the derivatives."""
    problem = model.problem
    flux = np.c_[problem.flux[:, 0], flux].astype(float)
    coefficients = np.c_[model.coefficients, coefficients].astype(float)
    bending = problem.background.penalty(coefficients, problem.stiffness[0])
    return np.asarray(flux.T @ (problem.stars.prior[:, None] * flux) + bending)


def _derivatives(design: Design, form: Form, flux: Array, indices: Array) -> Array:
    """[y, x, lane]: the change of the stars' light with each parameter."""
    xy, grid, shape = design.xy, form.grid, design.optics.shape
    terms, images = par.field_terms(xy, shape), blank(*shape)

    def add(stamps: Stamps, group: Array, polynomials: Array) -> None:
        chosen = (group[:, None] == indices).astype(float)
        stamps.draw(fill(flux[:, None] * polynomials @ chosen), images)

    _add_shapes(design, form, flux, indices, images)
    if np.isin(par.ASTROMETRY, indices).any():
        for stamps, group in zip(design.slopes, par.ASTROMETRY.reshape(2, -1), strict=True):
            add(stamps, group, terms[:, :3])
    for index, group in zip(par.VARYING, par.FIELD.reshape(len(par.VARYING), -1), strict=True):
        if np.isin(group, indices).any():
            boxes, change = design.stamps.boxes, Psf.uniform(form.derivative(index), grid, shape)
            add(Stamps(boxes, change.stamps(xy, boxes)[None]), group, terms[:, 1:])
    if (lanes := np.flatnonzero(np.isin(indices, par.EMPIRICAL))).size:
        best, tables = np.argsort(-flux)[:_BRIGHTEST], form.corrections(indices[lanes])
        splines = Splines(tables, grid.oversampling)
        cores = splines.images(xy[best], flux[best], grid.core_spaxels, shape)
        images[..., lanes] = np.moveaxis(cores, 0, 2)
    return images


def _add_shapes(design: Design, form: Form, flux: Array, indices: Array, images: Array) -> None:
    """The lanes of the profile and its elongation, and of what each pointing adds to them."""
    regions, shape = design.optics.pointings, design.optics.shape
    for region in range(1 if regions is None else regions.max() + 1):
        local = replace(form, values=par.in_region(form.values, region)) if region else form
        changed = indices.copy()
        for offset, index in zip(par.REGIONS[region], par.REGIONAL, strict=True):
            changed[indices == offset] = index
        for index in np.unique(changed[(changed >= par.WIDTH) | np.isin(changed, par.ELONGATION)]):
            image = Psf.uniform(local.derivative(index), form.grid, shape).image(design.xy, flux)
            image *= True if regions is None else regions == region
            for lane in np.flatnonzero(changed == index):
                images[..., lane] += image
