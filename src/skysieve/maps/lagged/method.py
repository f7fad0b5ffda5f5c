"""`--method lagged`: from a stack of channels to a fit, with priors where they are needed."""

from collections.abc import Sequence
from dataclasses import asdict

import numpy as np

from skysieve.core.arrays import Array, Flags
from skysieve.core.errors import InputError
from skysieve.core.journal import Journal
from skysieve.maps.data.stack import Stack
from skysieve.maps.fitting.fit import Fit, weakest
from skysieve.maps.identifiability import check_identifiable, count_unknowns
from skysieve.maps.lagged.covariances import Lags, measure_lags
from skysieve.maps.lagged.estimator import (
    LaggedFit,
    Noise,
    fit_covariances,
    free_pairs,
    signal_covariances,
)
from skysieve.maps.lagged.uncertainty import response_kernel
from skysieve.maps.model.mixing import SkyModel
from skysieve.maps.model.source_fit import SourceFit
from skysieve.maps.settings import MapSettings


def fit_lagged(stack: Stack, model: SkyModel, settings: MapSettings, journal: Journal) -> Fit:
    """Bedini et al.'s estimator. The stack's noise must be known, or already estimated."""
    maps, noise = _at_one_beam(stack)
    measured = measure_lags(stack.layout.grid, maps, settings.lags, stack.layout.region)
    correlated, held = _constraints(model, measured, journal)
    priors = np.reshape([p.prior or (p.start, p.spread) for p in model.free], (-1, 2))
    names = np.array([parameter.name for parameter in model.free], str)
    while True:
        reduced = model.fix(dict(zip(names[held], priors[held, 0], strict=True)))
        alternating = settings.minimiser == "alternating"
        fit = fit_covariances(
            reduced, measured, noise, correlated=correlated, alternating=alternating
        )
        inside = (reduced.bounds[:, 0] < fit.theta) & (fit.theta < reduced.bounds[:, 1])
        if (weak := weakest(np.sqrt(np.diag(fit.covariance)), priors[~held, 1], ~inside)) is None:
            break
        held[np.flatnonzero(~held)[weak]] = True

    if np.any(fit.disagreement > 1):
        journal.warn(
            "Regions of the sky disagree on the spectral parameters by more than the noise allows, "
            f"so their errors were raised by up to {fit.disagreement.max():.3g} times."
        )
    signal = signal_covariances(measured, noise)
    theta, covariance = _with_priors(model, fit, held, priors, signal, correlated)
    count = count_unknowns(
        len(model.bands), len(theta), correlated, len(fit.lags) - 1, symmetric=measured.symmetric
    )
    details = {
        **asdict(count),
        "lags": fit.lags,
        "source_covariances": fit.sources,
        "correlations": fit.correlations,
        "cost_history": fit.history,
    }
    on_prior = tuple(p.name for p, on in zip(model.free, held, strict=True) if on and not p.prior)
    response = np.zeros((2, len(model.bands), len(theta)))
    if not held.all():
        response[..., ~held] = _calibration_response(fit, signal, correlated)
    steps, cost = len(fit.history) - 1, float(fit.history[-1])
    return Fit(model, theta, covariance, fit.converged, steps, cost, on_prior, details, response)


def _calibration_response(fit: LaggedFit, signal: Array, correlated: Flags) -> Array:
    """As `Fit.response`, for the parameters that were fitted."""
    mixing, sources = fit.mixing, SourceFit(fit.mixing, signal, correlated)
    changes = np.array([mixing, mixing * fit.model.frequency_slopes(fit.theta)])
    changes = changes[:, None] * np.eye(len(mixing))[..., None]
    kernel = response_kernel(sources.jacobian(fit.model.derivatives(fit.theta)))
    moved = sources.slopes(changes.reshape(-1, *mixing.shape))
    return np.asarray(np.einsum("ptde,qtde->qp", kernel, moved).reshape(2, len(mixing), -1))


def _at_one_beam(stack: Stack) -> tuple[Sequence[Array], Noise]:
    """[channel][stokes, pixel] at the widest beam, as eq. 2 assumes, and the noise that is left."""
    layout = stack.layout
    if layout.same_beam:
        return stack.values, Noise(layout.noise, layout.patterns)
    gain = layout.ratio.min(axis=0) / layout.ratio
    gain[:, -1] = 0  # the scales beyond the band limit
    smoothed = layout.modes.scale(stack.coefficients, gain[:, None])
    maps = list(layout.grid.synthesise(smoothed, spin=layout.spin))
    return maps, Noise(layout.noise * gain**2, layout.patterns)


def _constraints(model: SkyModel, measured: Lags, journal: Journal) -> tuple[Flags, Flags]:
    """The pairs of sources that may correlate, and the parameters that cannot be determined."""

    def undetermined(correlated: Flags) -> tuple[str, ...]:
        shifts, symmetric = len(measured.lags) - 1, measured.symmetric
        return check_identifiable(model, shifts, symmetric=symmetric, correlated=correlated)

    try:
        loose = undetermined(free_pairs(model))
    except InputError:
        loose = None
    correlated, lost = model.correlated, () if loose == () else undetermined(model.correlated)
    # A temperature is better left on its prior than learnt from the absence of chance correlations.
    if loose is not None and not any(name.endswith(".beta") for name in set(loose) - set(lost)):
        correlated, lost = free_pairs(model), loose
    else:
        journal.note("With so few channels, the fit takes the CMB to correlate with no foreground.")
    return correlated, np.array([parameter.name in lost for parameter in model.free], bool)


def _with_priors(
    model: SkyModel, fit: LaggedFit, held: Flags, priors: Array, signal: Array, correlated: Flags
) -> tuple[Array, Array]:
    """All the parameters and their covariance, given a fit with some `held` at priors[:, 0]."""
    theta, fitted = priors[:, 0].copy(), np.ix_(~held, ~held)
    covariance = np.diag(priors[:, 1] ** 2)
    theta[~held], covariance[fitted] = fit.theta, fit.covariance
    if held.any() and not held.all():
        jacobian = SourceFit(fit.mixing, signal, correlated).jacobian(model.derivatives(theta))
        follow = np.eye(len(theta))
        kernel = response_kernel(jacobian[~held])
        follow[np.ix_(~held, held)] = -np.einsum("ptde,qtde->pq", kernel, jacobian[held])
        covariance = follow @ covariance @ follow.T
    # Eq. 14 is no likelihood, so a user's prior is combined with its result.
    for index, parameter in enumerate(model.free):
        if parameter.prior and not held[index]:
            gain = covariance[index] / (covariance[index, index] + priors[index, 1] ** 2)
            theta = theta + gain * (priors[index, 0] - theta[index])
            covariance = covariance - np.outer(gain, covariance[index])
    return np.clip(theta, *model.bounds.T), covariance
