"""The descent to the most probable optics, over one band or all of them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from skysieve.core.arrays import Array
from skysieve.core.threads import over_items
from skysieve.stars.fit.band_model import fit_band
from skysieve.stars.fit.linearise import BandFit, Jacobian, differentiate, linearise
from skysieve.stars.fit.posterior import Posterior
from skysieve.stars.fit.state import FitState
from skysieve.stars.model.band import Band

_MOST_STEPS = 30
_SMALL_STEP = 0.02
"""In strides. What such a step leaves undone is far below the noise of a plane."""
_IDLE_GAIN = 0.2
"""A fall in chi-square, for each coefficient or two stars, after which one step is enough."""


@dataclass(frozen=True)
class Descent:
    state: FitState
    posterior: Posterior
    """About the last point but one, which is a small step from `state`."""
    converged: bool

    @property
    def fits(self) -> Sequence[BandFit]:
        return self.posterior.fits[: len(self.state.bands)]


def descend(
    bands: Sequence[Band], state: FitState, most_steps: int | None = None, coarse: bool = False
) -> Descent:
    """Fit the free parameters. A step that raises the cost is taken back and tried shorter.

    The pixels' variances are measured at the start and can then only fall, so the fit cannot hide
    a worse model under them.
    """
    jacobians: dict[int, Jacobian] = {}
    here, reach = _linearised(bands, state, jacobians, coarse, hold_variances=False), 1.0
    most_steps = most_steps or _MOST_STEPS
    for steps in range(1, most_steps + 1):
        step, gain = here.step(reach)
        trial, length = _moved(state, here, step), here.strides(step)
        # Weights still inflated by an earlier, worse fit would hide what is left to gain.
        pairs = zip(state.bands, trial.bands, strict=True)
        settled = all(old.misfit < 3 * new.misfit + 0.01 for old, new in pairs)
        unknowns = step.shape[1] * min(len(step), len(bands)) + len(here.fits[0].flux) / 2
        idle = 1 + _IDLE_GAIN * unknowns / here.redundancy
        converged = bool(settled and (length < _SMALL_STEP or gain < idle))
        if converged:  # a long step that gains little can leave a curved valley, unchecked
            trial = _moved(state, here, here.step(2 * _SMALL_STEP)[0])
        if converged or steps == most_steps:
            break
        there = _linearised(bands, trial, jacobians, coarse, hold_variances=True)
        there = replace(there, redundancy=min(there.redundancy, here.redundancy))
        achieved = _fall(here, there)
        if np.mean(list(map(_is_tighter, there.fits, here.fits, strict=True))) > 0.5:
            achieved = max(achieved, gain / 2)
        if achieved > 0:
            state, here = trial, there
        else:
            state = replace(state, bands=trial.bands)
        if achieved < gain / 4:
            reach = length / (2 if achieved > 0 else 4)
        elif achieved > gain / 2:
            reach = min(1, 2 * reach)
    return Descent(trial, here, converged)


def descend_from_afar(bands: Sequence[Band], state: FitState, coarse_steps: int) -> Descent:
    """`descend` from a poor start, first with a background too coarse to take up the misfit."""
    return descend(bands, descend(bands, state, coarse_steps, coarse=True).state)


def _linearised(
    bands: Sequence[Band],
    state: FitState,
    jacobians: dict[int, Jacobian],
    coarse: bool,
    hold_variances: bool,
) -> Posterior:
    """`jacobians` holds each band's latest, and is updated."""

    def fit(index: int) -> BandFit:
        model = fit_band(bands[index], state, index, coarse=coarse, hold_variances=hold_variances)
        if index not in jacobians or not jacobians[index].serves(model):
            jacobians[index] = differentiate(model)
        return linearise(model, jacobians[index])

    return Posterior.of(state.optics, over_items(fit, range(len(bands))))


def _moved(state: FitState, here: Posterior, step: Array) -> FitState:
    """With the bands' scales that the step is expected to give."""
    bands = []
    for fit in here.fits:
        growth = fit.scale_slope @ (here.optics.basis(fit.wavelength) @ step)
        bands.append(replace(fit.state, scale=fit.state.scale * float(np.exp(growth))))
    return replace(state, optics=here.optics.moved(step), bands=tuple(bands))


def _is_tighter(new: BandFit, old: BandFit) -> bool:
    """Residuals whose scatter has clearly fallen are better, whatever the background has cost."""
    return new.state.floor < old.state.floor or new.state.misfit < old.state.misfit


def _fall(here: Posterior, there: Posterior) -> float:
    """In the cost, under the variances that the second fit was made with."""
    pairs = zip(here.fits, there.fits, strict=True)
    misfit = sum(old.cost(new.weights) - new.cost(new.weights) for old, new in pairs)
    return misfit / here.redundancy + here.prior_cost - there.prior_cost
