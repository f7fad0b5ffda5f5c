"""Choosing as many moments, and as much of the instrument, as the cross-spectra call for.

Terms join one at a time: a score test ranks them, and the evidence of their fits decides.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from skysieve.core.arrays import Array
from skysieve.maps.moments.basis import all_moments
from skysieve.maps.moments.fit import BUDGET, CrossFit, with_source
from skysieve.maps.moments.likelihood import RED_PIVOT
from skysieve.maps.pixels.linear import invert_scaled

type Trial = tuple[float, CrossFit]
"""A term's significance in sigma, and the fit that would start with it."""

CALLED_FOR = 3.0  # sigma
REJECTED = 5.0  # sigma
MOST_TRIED = 2  # terms, in one round
ROUGH = 0.5  # of -ln L: how near its minimum a fit need come that will be solved again
TRIAL_SLOPES = np.array([-3.0, -2.0, -1.0, 0.0])  # of C_l, for a term not yet in the model
SCALE_WIDTH = 0.3  # of the logarithm of a level of noise that is wrong
RED_PRIOR = np.array([[-1.0, -2.0, 0.0], [3.0, 1.0, 0.2]])  # means and widths; see `red_powers`
STANDARD = np.array([[0.0, 1.0], [0.1, 0.05]])  # the same, of r and the lensing amplitude


def select_terms(fit: CrossFit, tolerances: Array) -> CrossFit:
    """tolerances[2, channel] are the priors on the gains and on the bands' relative shifts.

    In intensity it stops at the first moment: there they only compete with the instrument's terms.
    """
    polarised = bool(fit.cross.field.any())
    fit = fit.solved()
    while fit.steps < BUDGET:
        trials = [*_moment_trials(fit), *_instrument_trials(fit, tolerances), *_red_trials(fit)]
        ranked = sorted(trials, key=lambda trial: -trial[0])[:MOST_TRIED]
        tried = (trial.solved(ROUGH) for sigmas, trial in ranked if sigmas > CALLED_FOR)
        best = max(tried, key=lambda trial: trial.evidence, default=fit)
        if not best.evidence > fit.evidence:
            break
        if best.terms.moments and not polarised:
            return best
        fit = _about_its_theta(best)
    if "red" in fit.point and next(reversed(fit.point)) != "red":
        fit = max(fit, fit.without("red").solved(), key=lambda each: each.evidence)
    fit = replace(fit, seen=len(fit.terms.moments))
    fit = _with_unseen_moments(fit) if polarised else fit
    for name in ("shifts", "gains", "scale"):  # a later term may have taken the place of one
        if name in fit.point and not is_shown(
            fit.point[name], fit.errors_of(name), fit.spread[name]
        ):
            fit = fit.without(name).solved()
    return _steadied(fit) if polarised else fit


def with_free_noise(fit: CrossFit) -> CrossFit:
    """For noise that was only estimated."""
    each = np.eye(len(fit.terms.rms))
    return _with_red_noise(fit).having("level", 0 * each[0], SCALE_WIDTH**2 * each)


def is_shown(values: Array, covariance: Array, prior: Array) -> bool:
    """Whether parameters with this posterior are to be kept, rather than set to zero."""
    return _significance(values, covariance, prior) > CALLED_FOR


def _significance(values: Array, covariance: Array, prior: Array) -> float:
    """The sigmas of a single parameter that would have the same Savage-Dickey ratio."""
    occam = np.linalg.slogdet(prior)[1] - np.linalg.slogdet(covariance)[1]
    return float(np.sqrt(max(values @ invert_scaled(covariance) @ values - occam, 0)))


def _about_its_theta(fit: CrossFit) -> CrossFit:
    """With the moments taken about its parameters, unless the fit does not recover from that."""
    moved = replace(fit, terms=fit.terms.about(fit.point["theta"])).solved()
    return moved if moved.cost < fit.cost + REJECTED**2 else replace(fit, steps=moved.steps)


def _with_unseen_moments(fit: CrossFit) -> CrossFit:
    """A moment that is too faint to be seen may still matter, so each law gets its next one."""
    for owner in reversed(range(len(fit.terms.model.names))):
        if trials := list(_moment_trials(fit, owner)):
            lowest = min(trials, key=lambda t: (len(t[1].terms.moments[-1].parameters), -t[0]))
            fit = lowest[1].solved(ROUGH)
    return _about_its_theta(fit)


def _steadied(fit: CrossFit) -> CrossFit:
    """Refitted with BB as gravitational waves and lensing, unless the data reject that.

    Faint moments can mimic the CMB, and with its power free in each bin they take too much of it.
    The covariance stays that for a free power.
    """
    bins = np.count_nonzero(fit.cross.field)
    steady = fit.having("standard", STANDARD[0], np.diag(STANDARD[1] ** 2)).solved()
    if not 2 * (steady.cost - fit.cost) < bins + REJECTED * np.sqrt(2 * bins):
        return fit
    fit = replace(steady.without("standard"), standard=steady.point["standard"])
    return replace(fit, covariance=invert_scaled(fit.expected.scores()[1] + fit.precision))


def _instrument_trials(fit: CrossFit, tolerances: Array) -> Iterator[Trial]:
    count, size, every = tolerances.shape[1], len(fit.precision), fit
    widths = zip(
        ("gains", "shifts", "scale"), [*tolerances, np.full(count, SCALE_WIDTH)], strict=True
    )
    priors = {
        name: np.diag(np.maximum(own, 1e-7) ** 2)
        for name, own in widths
        if own.any() and name not in fit.point
    }
    for name, prior in priors.items():
        every = every.having(name, np.zeros(count), prior)
    gradient, information = every.expected.scores()
    for name, prior in priors.items():
        own = every.span(name)
        left = (
            information[own, own]
            - information[own, :size] @ fit.covariance @ information[:size, own]
        )
        covariance = invert_scaled(left + np.linalg.inv(prior))
        trial = fit.having(name, np.zeros(count), prior)
        yield _significance(covariance @ gradient[own], covariance, prior), trial


def _red_trials(fit: CrossFit) -> Iterator[Trial]:
    """Of 1/f noise in all channels, or in any one."""
    if "red" not in fit.point:
        each = np.eye(len(fit.terms.rms))
        scores = _score_test(fit, each, fit.cross.noise.sum(-1), np.vstack([each.sum(0), each]))[0]
        yield float(scores.max()), _with_red_noise(fit)


def _with_red_noise(fit: CrossFit) -> CrossFit:
    each = np.eye(len(fit.terms.rms))
    spread = np.kron(each, np.diag(RED_PRIOR[1] ** 2))
    return fit.having("red", np.tile(RED_PRIOR[0], (len(each), 1)), spread)


def _moment_trials(fit: CrossFit, owner: int | None = None) -> Iterator[Trial]:
    terms, theta = fit.terms, fit.point["theta"]
    if len(terms.model.names) + len(terms.moments) >= len(terms.rms):
        return  # the CMB needs a channel of its own
    taken = {moment.parameters for moment in terms.moments}
    options = [
        wider
        for moment in all_moments(terms.model, theta)
        if moment.parameters not in taken and moment.follows(terms.moments)
        if owner in (None, moment.owner) and (wider := terms.with_moment(moment, theta))
    ]
    if not options:
        return
    columns, each = np.array([own.extra[:, -1] for own in options]), np.eye(len(options))
    found = _score_test(fit, columns, np.outer(fit.cross.scale, each.sum(0)), each)
    for wider, scores, errors in zip(options, *found, strict=True):
        best, (parent, limit) = scores.argmax(), wider.limits[-1]
        start = np.log(max(scores[best], 1) * errors[best]) / 2
        start += TRIAL_SLOPES[best] / 2 * (terms.knots - np.log(RED_PIVOT))
        start = np.minimum(start, terms.ceiling(fit.point["amplitudes"][parent], limit) - 1)
        yield float(scores[best]), with_source(replace(fit, terms=wider), start, start)


def _score_test(fit: CrossFit, columns: Array, powers: Array, terms: Array) -> tuple[Array, Array]:
    """[term, slope]: the significance and the error of the amplitudes of terms[term, source].

    Those are sums of sources with columns[source, channel], and powers[row, source] times a power
    of ell.
    """
    shapes = (fit.cross.ell[:, None] / RED_PIVOT) ** TRIAL_SLOPES
    gradient, information = fit.expected.scores(columns, powers[..., None] * shapes[:, None])
    size, sums = len(fit.precision), np.kron(terms, np.eye(len(TRIAL_SLOPES)))
    shared = sums @ information[size:, :size]
    left = np.vecdot(sums @ information[size:, size:], sums)
    left -= np.vecdot(shared @ fit.covariance, shared)
    errors = np.maximum(left, 1e-300).reshape(len(terms), -1) ** -0.5
    return -(sums @ gradient[size:]).reshape(errors.shape) * errors, errors
