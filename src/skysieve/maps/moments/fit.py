"""A fit of the cross-spectra with a given set of terms: its priors, its start and its solution."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from skysieve.core.arrays import Array
from skysieve.maps.data.covariance import Binned
from skysieve.maps.fitting.fit import Fit
from skysieve.maps.fitting.goodness import Goodness, goodness_of_fit
from skysieve.maps.fitting.likelihood import ProfileLikelihood
from skysieve.maps.fitting.minimise import minimise
from skysieve.maps.moments.cross import CrossSpectra
from skysieve.maps.moments.likelihood import Expected, Point, SkyTerms
from skysieve.maps.pixels.linear import diagonal, invert_scaled

KNOT_RATIO = 2.5  # in ell
# Priors on the logarithm of an amplitude: its level; its slope in ln(ell), which is half that of
# C_l; the change of that slope at each knot; and the difference of E and B, in all and at a knot.
LEVEL_WIDTH, SLOPE, SLOPE_WIDTH, BEND_WIDTH, FIELD_WIDTH = 4.0, -1.3, 0.6, 0.3, 0.2
LINK_WIDTH = 2.0  # times a link that correlates two sources fully
NOISE_WIDTH = 0.005  # of the logarithm of a stated level
TOLERANCE = 0.05  # of -ln L
# Steps that the fits of one sky may take in all, and each one after that. Only a fault that no term
# describes needs so many, and what is then left unexplained joins the errors.
BUDGET, SPARE_STEPS = 250, 25


@dataclass(frozen=True, eq=False)
class CrossFit:
    """`centre` and `spread` are the prior of `point`: its mean, and by name its covariance.

    The data called for the first `seen` moments. `standard` holds r and the lensing amplitude, if
    they describe BB. `steps` counts those of all the fits that led to this one.
    """

    terms: SkyTerms
    cross: CrossSpectra
    point: Point
    centre: Point
    spread: dict[str, Array]
    cost: float = np.inf
    covariance: Array = field(default_factory=lambda: np.zeros((0, 0)))
    seen: int = 0
    standard: Array | None = None
    steps: int = 0

    @cached_property
    def expected(self) -> Expected:
        return Expected(self.terms, self.point, self.cross)

    def span(self, name: str) -> slice:
        """Where these parameters are among all of them."""
        ends = dict(zip(self.point, np.cumsum([v.size for v in self.point.values()]), strict=True))
        return slice(ends[name] - self.point[name].size, ends[name])

    def errors_of(self, name: str) -> Array:
        return self.covariance[self.span(name), self.span(name)]

    @cached_property
    def precision(self) -> Array:
        size = sum(values.size for values in self.point.values())
        found = np.zeros((size, size))
        for name in self.point:
            found[self.span(name), self.span(name)] = invert_scaled(self.spread[name])
        return found

    @property
    def evidence(self) -> float:
        """Its logarithm, by Laplace's approximation."""
        return float(np.linalg.slogdet(self.covariance @ self.precision)[1] / 2 - self.cost)

    @property
    def ceiling(self) -> Array:
        """The bounds on the amplitudes."""
        amplitudes, limits = self.point["amplitudes"], self.terms.limits
        found = np.full_like(amplitudes, np.inf)
        for row, (parent, limit) in zip(found[len(found) - len(limits) :], limits, strict=True):
            row[:] = self.terms.ceiling(amplitudes[parent], limit)
        return found

    @cached_property
    def goodness(self) -> Goodness:
        """Of what neither the CMB nor any source could explain, whatever their power."""
        cross, expected = self.cross, self.expected
        noise, ell = np.where(cross.live, expected.noise, np.inf), np.tile(cross.ell, (3, 1)).T
        binned = Binned(cross.covariance, noise, cross.count, cross.field, ell, noise[None])
        return goodness_of_fit(
            ProfileLikelihood(binned, np.c_[self.terms.cmb_column(self.point), expected.columns])
        )

    def having(
        self, name: str, centre: Array, spread: Array, start: Array | None = None
    ) -> CrossFit:
        return replace(
            self,
            point=self.point | {name: centre if start is None else start},
            centre=self.centre | {name: centre},
            spread=self.spread | {name: spread},
        )

    def without(self, name: str) -> CrossFit:
        return replace(self, point={key: own for key, own in self.point.items() if key != name})

    def solved(self, tolerance: float = TOLERANCE) -> CrossFit:
        spans = {name: self.span(name) for name in self.point}
        start, centre = (_joined(each, spans) for each in (self.point, self.centre))

        def at(values: Array) -> Point:
            return {k: values[span].reshape(self.point[k].shape) for k, span in spans.items()}

        def evaluate(values: Array) -> tuple[float, Callable[[], tuple[Array, Array]]]:
            slope = self.precision @ (values - centre)

            try:
                expected = Expected(self.terms, at(values), self.cross)
            except np.linalg.LinAlgError:  # no step goes here, and a fit that starts here stays
                return np.inf, lambda: (0 * slope, self.precision)

            def slopes() -> tuple[Array, Array]:
                gradient, information = expected.scores()
                return gradient + slope, information + self.precision

            return expected.cost + float((values - centre) @ slope) / 2, slopes

        bounds = np.tile([-np.inf, np.inf], (len(start), 1))
        bounds[spans["theta"]] = self.terms.model.bounds
        bounds[spans["amplitudes"], 1] = self.ceiling.ravel()
        bounds[spans.get("standard", slice(0)), 0] = 0
        start = np.clip(start, *bounds.T)
        widths = np.sqrt(_joined({name: np.diag(own) for name, own in self.spread.items()}, spans))
        allowed = max((BUDGET - self.steps) // 2, SPARE_STEPS)
        best = minimise(evaluate, start, bounds, np.minimum(3 * widths, 1), tolerance, allowed)
        covariance, steps = invert_scaled(best.information), self.steps + best.steps
        return replace(
            self, point=at(best.point), cost=best.cost, covariance=covariance, steps=steps
        )


def _joined(blocks: dict[str, Array], order: dict[str, slice]) -> Array:
    return np.concatenate([blocks[name].ravel() for name in order])


def first_guess(cross: CrossSpectra, first: Fit) -> CrossFit:
    """With the laws alone. `cross` is in bins, and `first` is their fit with no moments."""
    model, theta, cmb = first.model, first.theta, first.model.cmb
    assert cmb is not None
    noise = np.where(cross.live, cross.noise.sum(-1), np.inf)
    rms = np.sqrt(np.min(noise / cross.scale[:, None].clip(1e-30), axis=0))
    rms[~np.isfinite(rms)] = 1e30
    span = np.log([cross.ell.min(), 1.01 * cross.ell.max()])
    knots = np.linspace(span[0], span[1], 2 + int(np.ptp(span) / np.log(KNOT_RATIO)))
    slopes = np.delete(model.frequency_slopes(theta), cmb, 1)
    terms = SkyTerms(model, cmb, rms, knots, (), np.zeros((len(rms), 0)), slopes)

    columns = np.c_[terms.laws(theta), model.column(cmb, theta)]
    unmixing = np.linalg.pinv(columns / np.sqrt(noise)[..., None]) / np.sqrt(noise)[:, None]
    power = diagonal(unmixing @ cross.covariance @ unmixing.mT)[:, :-1]
    floor = np.sum(unmixing**2 * np.where(cross.live, noise, 0)[:, None], -1)[:, :-1]
    signal = np.maximum(power - floor, floor / cross.count[:, None] + 1e-100)
    fit = CrossFit(terms, cross, {}, {}, {})
    fit = fit.having("level", np.zeros(len(rms)), NOISE_WIDTH**2 * np.eye(len(rms)))
    mean, width = np.reshape([p.prior or (p.start, p.spread) for p in model.free], (-1, 2)).T
    fit = fit.having("theta", mean, np.diag(width**2), theta)
    design = np.eye(cross.field.max() + 1)[cross.field][..., None] * terms.hats(cross.ell)[:, None]
    design, (shape, spread) = design.reshape(len(design), -1), _amplitude_prior(fit)
    for own, noisy in zip(signal.T, (1 + floor / signal).T, strict=True):
        # A straight fit of the logarithms, in which a bin that is lost in the noise counts little.
        weights, logarithm = cross.count / noisy**2, np.log(own / cross.scale.clip(1e-30)) / 2
        centre = shape + np.average(logarithm - design @ shape.ravel(), weights=weights)
        normal = design.T * weights @ design + np.linalg.inv(spread)
        change = np.linalg.solve(normal, weights * (logarithm - design @ centre.ravel()) @ design)
        fit = with_source(fit, centre, centre + change.reshape(shape.shape))
    return fit


def _amplitude_prior(fit: CrossFit) -> tuple[Array, Array]:
    """The mean [field, knot], but for its level, and the covariance of one source's amplitudes."""
    knots, fields = fit.terms.knots, fit.cross.field.max() + 1
    bends, x = np.maximum(knots[:, None] - knots[1:-1], 0), knots - knots.mean()
    bends -= bends.mean(0)
    shared = LEVEL_WIDTH**2 + SLOPE_WIDTH**2 * np.outer(x, x) + BEND_WIDTH**2 * bends @ bends.T
    own = FIELD_WIDTH**2 * (1 + np.eye(len(x)))
    spread = np.kron(np.ones((fields, fields)), shared) + np.kron(np.eye(fields), own)
    return np.tile(SLOPE * x, (fields, 1)), spread


def with_source(fit: CrossFit, centre: Array, start: Array) -> CrossFit:
    """One more, from the logarithms [field, knot] of its prior and its starting amplitudes."""
    none = np.zeros((0, *centre.shape))
    centres = np.concatenate([fit.centre.get("amplitudes", none), [centre]])
    starts = np.concatenate([fit.point.get("amplitudes", none), [start]])
    spread = np.kron(np.eye(len(centres)), _amplitude_prior(fit)[1])
    ratios = LINK_WIDTH * np.exp((start - starts[:-1]).mean((1, 2)))
    widths = np.append(np.diag(fit.spread.get("links", np.eye(0))), ratios**2)
    links = np.append(fit.point.get("links", []), 0 * ratios)
    fit = fit.having("amplitudes", centres, spread, starts)
    return fit.having("links", 0 * links, np.diag(widths), links)
