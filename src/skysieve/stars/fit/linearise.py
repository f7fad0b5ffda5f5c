"""A band's chi-square as a quadratic in the optics, with fluxes and background eliminated."""

from dataclasses import dataclass

import numpy as np

from skysieve.core.arrays import Array
from skysieve.core.threads import over_items
from skysieve.stars.fit.band_model import BandModel
from skysieve.stars.fit.derivatives import derivatives
from skysieve.stars.fit.misfit import band_weights, robust_cost
from skysieve.stars.fit.state import BandState
from skysieve.stars.solver.eigenmodes import Eigenmodes
from skysieve.stars.solver.lanes import LANES, alone, blank, interleave

_NEAR, _SAME_STIFFNESS = 0.25, 1.0
"""In strides, and in its logarithm: changes that leave the derivatives much as they were."""
_PIXELS = 1024
"""So many are taken to double precision at a time, which keeps them in the cache."""
_FEW = 4
"""So few images are solved sooner one by one than in a set of lanes."""


@dataclass(frozen=True)
class Jacobian:
    """The derivatives by the free parameters, as they were fitted at one point."""

    images: Array
    """[free, pixel], float32: what the fit left of each."""
    unknowns: Array
    """[unknown, free]: what the stars and the background's `modes` took of each."""
    products: Array
    """[free, free]: of the weighted images."""
    modes: Eigenmodes
    stiffness: float
    state: BandState
    point: Array
    """[free]: the parameters, in strides."""

    def serves(self, model: BandModel) -> bool:
        """Whether `model`, of the same stars and free parameters, would give much the same.

        Among few stars the misfit shapes the cost, and the derivatives are cheap.
        """
        problem, (old, new) = model.problem, (self.state, model.state)
        return bool(
            not model.design.stars.few
            and problem.background.modes.bending is self.modes.bending
            and (old.floor, old.misfit) == (new.floor, new.misfit)
            and abs(np.log(problem.stiffness[0] / self.stiffness)) < _SAME_STIFFNESS
            and np.abs(_point(model) - self.point).max() < _NEAR
        )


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


def linearise(model: BandModel, jacobian: Jacobian | None = None) -> BandFit:
    """Variable projection: each derivative of the image counts only for what no flux can mimic."""
    design, surface = model.design, model.problem.background.surface
    band = design.band
    jacobian, problem = jacobian or differentiate(model), model.problem
    images, unknowns, modes = jacobian.images, jacobian.unknowns.copy(), problem.background.modes
    unknowns[problem.count :] *= modes.scale / jacobian.modes.scale
    penalty = unknowns.T.astype(float) @ problem.prior(np.c_[problem.x, unknowns])
    curvature = jacobian.products + penalty[:, 1:]
    score = images @ (model.residual * model.weights).ravel().astype(np.float32) + penalty[:, 0]

    step = np.linalg.solve(curvature + np.diag((0.1 * design.optics.strides) ** -2), score)
    best = model.coefficients - modes.vectors @ (unknowns[problem.count :] @ step).astype("f4")
    flux = unknowns[: len(model.flux)]
    worth = np.maximum(model.flux, 0) / model.problem.stars.variance[: len(flux)]
    scale_slope = -(worth @ flux) / np.maximum(worth @ model.flux, np.finfo(float).tiny)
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
        residual=(
            model.residual - (step.astype(np.float32) @ images).reshape(weights.shape)
        ).astype(np.float32),
        smooth=(surface.image(best) + band.sky).astype(np.float32),
        unresolved=(design.unresolved * (1 + best[-1])).astype(np.float32),
        merged=design.merged.astype(np.float32),
    )


def _products(images: Array, root: Array) -> Array:
    total = np.zeros((len(images), len(images)))
    for start in range(0, len(root), _PIXELS):
        weighted = images[:, start : start + _PIXELS] * root[start : start + _PIXELS]
        total += weighted @ weighted.T
    return total


def _point(model: BandModel) -> Array:
    optics = model.design.optics
    return np.asarray(optics.at(model.design.band.wavelength)[optics.free] / optics.strides)


def differentiate(model: BandModel) -> Jacobian:
    design, free = model.design, model.design.optics.free
    whole = len(free) if len(free) % LANES > _FEW else len(free) - len(free) % LANES
    batches = [free[start : start + LANES] for start in range(0, whole, LANES)]

    def project(indices: Array) -> tuple[Array, Array]:
        planes = derivatives(design, model.flux, indices)
        if len(indices) == 1:
            images = alone(planes[0])
        else:
            interleave(planes, planes, 1, images := blank(*planes.shape[1:]))
        left, unknowns = model.project(images)
        planes[:] = np.moveaxis(left[..., : len(indices)], 2, 0)
        return planes, unknowns[:, : len(indices)]

    parts, unknowns = zip(*over_items(project, [*batches, *free[whole:, None]]), strict=True)
    problem, images = model.problem, np.concatenate(parts).reshape(len(free), -1)
    fitted = problem.background.modes, problem.stiffness[0], model.state, _point(model)
    products = _products(images, np.sqrt(model.weights).ravel())
    return Jacobian(images, np.hstack(unknowns), products, *fitted)
