"""A band's chi-square as a quadratic in the optics, with fluxes and background eliminated."""

from dataclasses import dataclass

import numpy as np

from skysieve.core.arrays import Array
from skysieve.stars.fit.band_model import BandModel, Tuning
from skysieve.stars.psf import parameters as par
from skysieve.stars.psf.drawing import Psf, cores
from skysieve.stars.psf.tables import corrections, derivative
from skysieve.stars.solver.lanes import LANES, blank, fill
from skysieve.stars.solver.stamps import Stamps

_BRIGHTEST = 1000
"""So many stars hold nearly all that the data say about the empirical correction."""


@dataclass(frozen=True)
class BandFit:
    """What is kept of a `BandModel`. Images and fluxes are those at the band's own best optics."""

    wavelength: float
    tuning: Tuning
    curvature: Array
    """[free, free]: half the second derivative of chi-square."""
    score: Array
    """[free]: minus half its gradient."""
    scale_slope: Array
    """[free]: the change in the logarithm of the well-measured stars' flux."""
    complexity: float
    freedom: float
    """Of the background; see `Problem`."""
    flux: Array
    residual: Array
    weights: Array
    smooth: Array
    """[y, x]: the background's spline."""
    unresolved: Array
    merged: Array


def linearise(model: BandModel) -> BandFit:
    """Variable projection: each derivative of the image counts only for what no flux can mimic."""
    free, surface = model.optics.free, model.problem.background.surface
    batches = [free[start : start + LANES] for start in range(0, len(free), LANES)]
    solved = list(model.project(_derivatives(model, batch) for batch in batches))
    images, flux, coefficients = (
        np.concatenate([part[..., : len(b)] for part, b in zip(parts, batches, strict=True)], -1)
        for parts in zip(*solved, strict=True)
    )
    root = np.sqrt(model.weights).ravel()
    whitened = images.reshape(-1, len(free)) * root[:, None]
    penalty = _prior_products(model, flux, coefficients)
    curvature = whitened.T @ whitened + penalty[1:, 1:]
    score = whitened.T @ (model.residual.ravel() * root) + penalty[0, 1:]

    step = np.linalg.solve(curvature + np.diag((0.1 * par.SPREAD[free]) ** -2), score)
    best, flux = model.coefficients - coefficients @ step, flux[: len(model.flux)]
    worth = np.maximum(model.flux, 0) / model.error**2
    return BandFit(
        wavelength=model.band.wavelength,
        tuning=model.tuning,
        curvature=curvature,
        score=score,
        scale_slope=-(worth @ flux) / max(worth @ model.flux, np.finfo(float).tiny),
        complexity=float(model.problem.complexity()[0]),
        freedom=float(model.problem.freedom()[0]),
        flux=model.flux - flux @ step,
        residual=(model.residual - images @ step.astype(np.float32)).astype(np.float32),
        weights=model.weights.astype(np.float32),
        smooth=(surface.image(best) + model.band.sky).astype(np.float32),
        unresolved=(model.unresolved * (1 + best[-1])).astype(np.float32),
        merged=model.merged.astype(np.float32),
    )


def _prior_products(model: BandModel, flux: Array, coefficients: Array) -> Array:
    """The priors' share of the products among the fit itself, first, and the derivatives."""
    problem = model.problem
    flux = np.c_[problem.flux[:, 0], flux].astype(float)
    coefficients = np.c_[model.coefficients, coefficients].astype(float)
    bending = problem.background.penalty(coefficients, problem.stiffness[0])
    return np.asarray(flux.T @ (problem.stars.prior[:, None] * flux) + bending)


def _derivatives(model: BandModel, indices: Array) -> Array:
    """[y, x, lane]: the change of the stars' light with each parameter."""
    optics, xy, flux = model.optics, model.xy, model.flux
    grid, shape = optics.grid, optics.shape
    parameters, terms = optics.at(model.band.wavelength), par.field_terms(xy, shape)
    images = blank(*shape)

    def add(stamps: Stamps, group: Array, polynomials: Array) -> None:
        chosen = (group[:, None] == indices).astype(float)
        stamps.draw(fill(flux[:, None] * polynomials @ chosen), images)

    for lane in np.flatnonzero(indices < par.ASTROMETRY[0]):
        change = Psf.uniform(derivative(parameters, indices[lane], grid), grid, shape)
        images[..., lane] = change.image(xy, flux)
    if np.isin(par.ASTROMETRY, indices).any():
        for stamps, group in zip(model.slopes, par.ASTROMETRY.reshape(2, -1), strict=True):
            add(stamps, group, terms[:, :3])
    for index, group in zip(par.VARYING, par.FIELD.reshape(len(par.VARYING), -1), strict=True):
        if np.isin(group, indices).any():
            boxes = model.stamps.boxes
            change = Psf.uniform(derivative(parameters, index, grid), grid, shape)
            add(Stamps(boxes, change.stamps(xy, boxes)[None]), group, terms[:, 1:])
    if (lanes := np.flatnonzero(indices >= par.EMPIRICAL[0])).size:
        tables, best = corrections(parameters, grid), np.argsort(-flux)[:_BRIGHTEST]
        for lane in lanes:
            table = tables[indices[lane] - par.EMPIRICAL[0]]
            images[..., lane] = cores(table, grid, shape, xy[best], flux[best])
    return images
