"""Index maps and their errors, fitted by turns with the values that all patches share."""

from dataclasses import dataclass, replace

import numpy as np

from skysieve.core.arrays import Array
from skysieve.maps.data.stack import Stack
from skysieve.maps.fitting.fit import Fit
from skysieve.maps.pixels.linear import unmix
from skysieve.maps.varying import shared
from skysieve.maps.varying.cells import choose_cells, patch_side
from skysieve.maps.varying.scores import Linearised, average_channels, linearise
from skysieve.maps.varying.windows import LocalFit, fit_windows, patch_errors, times

EQUAL_AREA = 0.664  # the FWHM of a window that is as noisy as a square patch of unit side
DRAWS = 12
MOST_ROUNDS = 30
SETTLED = 0.5  # the mean square of a step, in errors
MOST_FALL = 0.5  # of a source's brightness, in one step
FAINT = 0.5  # of a parameter's spread: a patch with a larger error rests on the wider fit
HIDDEN = 0.4  # of a patch's own error: what may hide in a direction that no channel measures
FELL_BACK, ON_BOUND = 1, 2


@dataclass(frozen=True, eq=False)
class IndexMaps:
    """`fit` holds the means over the sky. The rest is for the parameters listed in `varying`.

    values   [parameter, cell], on cells of this `shape`.
    offsets  [channel, stokes, cell], in the stack's maps.
    """

    fit: Fit
    shape: tuple[int, ...]
    varying: Array
    values: Array
    offsets: Array


@dataclass(frozen=True, eq=False)
class IndexFit(IndexMaps):
    """
    patches  [parameter]: the side in radians of a patch that is as noisy as the finest window.
    errors, flags  [parameter, cell]; seen [cell] is true in the fit's region.
    leaks    [component, stokes, cell]: the error that those of the indices leave in each map.
    determined  whether there are enough channels to fix every index in a bright enough patch.
    misfit   the mean factor on the noise variance that covers what no index explains.
    """

    patches: Array
    errors: Array
    flags: Array
    seen: Array
    leaks: Array
    determined: bool
    misfit: float


def fit_index_maps(stack: Stack, first: Fit, trusted: bool) -> IndexFit:
    """`first` is the global fit. If `trusted`, it explains the data, and is the widest fit."""
    state = _State(stack, first, trusted)
    step, rounds = state.fit_shared()
    point = state.linearise()
    local = state.fit_locally(point, state.patches, step.covariance, DRAWS)
    fit = replace(first, converged=rounds < MOST_ROUNDS, iterations=rounds)
    return state.result(fit, point, local, step.covariance)


class _State:
    """theta[parameter, cell] and offsets[channel, stokes, order], as they improve."""

    def __init__(self, stack: Stack, first: Fit, trusted: bool) -> None:
        layout, free = stack.layout, first.model.free
        self.model = first.model
        self.varying = varying = np.flatnonzero([p.patch_nside or 0 for p in free])
        self.uniform = np.setdiff1d(np.arange(len(free)), varying)
        asked = np.array([patch_side(p.patch_nside) for p in free if p.patch_nside])
        self.cells = choose_cells(layout.grid, asked.min(), np.radians(layout.fwhm.max() / 60))
        self.patches = _doubled(asked, 1.5 * self.cells.side)
        self.maps = average_channels(stack, self.cells)
        self.spread = np.array([free[index].spread for index in varying])
        priors = [p.prior or (value, p.spread) for p, value in zip(free, first.theta, strict=True)]
        self.centre, self.width = np.transpose(priors)
        self.common = trusted * first.covariance[np.ix_(varying, varying)]
        if trusted:
            self.centre[varying], self.width[varying] = first.theta[varying], 1e-4 * self.spread
        self.theta = np.repeat(first.theta[:, None], self.cells.size, axis=1)
        self.guess, self.reach = self._guess_offsets(stack, first)
        self.offsets = self.guess.copy()
        self.determined = len(self.model.bands) - len(self.model.names) >= len(varying)
        if not self.determined:  # nor then are the zero levels, which would run away
            self.reach /= 10

    def linearise(self) -> Linearised:
        return linearise(self.maps, self.model, self.theta, self.offsets)

    def fit_shared(self) -> tuple[shared.SharedStep, int]:
        """The last step and the number of rounds. The index maps here are kept too smooth to take
        up the errors of the shared values."""
        point, uniform = self.linearise(), self.uniform
        tiles = shared.tile_sides(self.maps, point, self.varying, self.spread)
        rough = self.spread**2 / 100
        for rounds in range(1, MOST_ROUNDS + 1):
            distance = (self.centre - self.theta[:, 0])[uniform], self.guess - self.offsets
            prior = np.append(*distance), np.append(self.width[uniform], self.reach)
            variances = rough, self.spread**2
            step = shared.step_shared(self.maps, point, self.varying, tiles, variances, prior)
            # Where the data say little, whole steps can go round in circles.
            moved = step.step * min(1.0, MOST_ROUNDS / 4 / rounds)
            moved *= self._safe_share(point, moved[len(uniform) :].reshape(self.offsets.shape))
            self._set(uniform, self.theta[uniform] + moved[: len(uniform), None])
            self.offsets += moved[len(uniform) :].reshape(self.offsets.shape)
            wide = _doubled(self.patches, 1.3 * tiles * self.cells.side)
            rough = self.fit_locally(self.linearise(), wide, step.covariance, DRAWS // 3).unresolved
            if rounds > 1 and step.length < SETTLED:
                break
            point = self.linearise()
            if rounds == 1:
                tiles = shared.smaller_tiles(self.maps, point, self.varying, tiles, rough)
        return step, rounds

    def fit_locally(
        self, point: Linearised, patches: Array, covariance: Array, draws: int
    ) -> LocalFit:
        """`covariance` is that of the shared values."""
        varying, centre = self.varying, self.centre[self.varying, None]
        information = point.information(varying)
        score = point.score[varying] + times(information, self.theta[varying] - centre)
        scores = [score[None], shared.draw_errors(self.maps, point, varying, covariance, draws)]
        widths, prior = EQUAL_AREA * patches, self.width[varying] ** 2
        local = fit_windows(self.cells, np.vstack(scores), information, widths, self.spread, prior)
        self._set(varying, centre + local.shifts[0])
        return local

    def result(self, fit: Fit, point: Linearised, local: LocalFit, of_shared: Array) -> IndexFit:
        model, varying, uniform, seen = self.model, self.varying, self.uniform, self.maps.seen
        information, widths = point.information(varying), EQUAL_AREA * self.patches
        alone = patch_errors(self.cells, information, widths, self.spread)
        flags = np.where(alone > FAINT * self.spread[:, None], FELL_BACK, 0)
        flags[(self.theta[varying, :, None] == model.bounds[varying, None]).any(-1)] = ON_BOUND
        hidden = (HIDDEN * alone * (not self.determined)) ** 2
        own, carried = local.covariance + np.diag(local.unresolved)[..., None], local.shifts[1:]
        variance = np.einsum("kkp->kp", own + self.common[..., None]) + hidden
        errors = np.sqrt(variance + np.sum(carried**2, axis=0))

        means, covariance = self.theta[:, seen].mean(1), np.zeros_like(fit.covariance)
        means[uniform] = self.theta[uniform, 0]
        covariance[np.ix_(uniform, uniform)] = of_shared[: len(uniform), : len(uniform)]
        windows = np.maximum(seen.sum() / np.array(list(map(self.cells.in_window, widths))), 1)
        of_mean = (np.maximum(alone**2, variance) / windows[:, None] + hidden)[:, seen].mean(1)
        carried = carried[..., seen].mean(-1)
        covariance[np.ix_(varying, varying)] = self.common + carried.T @ carried + np.diag(of_mean)

        vague = np.diag(covariance) > np.array([(FAINT * p.spread) ** 2 for p in model.free])
        on_prior = tuple(p.name for p, on in zip(model.free, vague, strict=True) if on)

        slopes = model.slopes(means)[varying][..., None, None] * self.maps.weights
        leaks = np.einsum("cdsp,kdsp->cksp", point.unmixing, slopes)
        leaks *= point.sources[model.owners[varying]]
        return IndexFit(
            fit=replace(fit, theta=means, covariance=covariance, on_prior=on_prior),
            shape=self.cells.shape,
            varying=varying,
            patches=self.patches,
            values=self.theta[varying],
            errors=errors,
            flags=flags,
            seen=seen,
            offsets=self.offsets @ self.maps.basis,
            leaks=np.sqrt(np.abs(np.einsum("cksp,klp,clsp->csp", leaks, own, leaks))),
            determined=self.determined,
            misfit=float(point.misfit[seen].mean()),
        )

    def _safe_share(self, point: Linearised, step: Array) -> float:
        """How much of a step in the offsets leaves the faint sky positive. Where a source crosses
        zero its index diverges, and the fit does not find its way back."""
        used, seen = np.unique(self.model.owners[self.varying]), self.maps.seen
        unmixing, size = point.unmixing[used], np.abs(point.sources[used][..., seen])
        change = np.einsum("cdsp,dsp->csp", unmixing, step @ self.maps.basis * self.maps.weights)
        noise = np.linalg.norm(unmixing, axis=1)[..., seen]
        room = np.maximum(size, np.median(size, axis=-1, keepdims=True) / 5) + noise
        return MOST_FALL / max(
            np.percentile(change[..., seen] / room, 99, axis=-1).max(), MOST_FALL
        )

    def _set(self, parameters: Array, values: Array) -> None:
        self.theta[parameters] = np.clip(values, *self.model.bounds[parameters].T[..., None])

    def _guess_offsets(self, stack: Stack, first: Fit) -> tuple[Array, Array]:
        """A guess [channel, stokes, order], and how far off it may be.

        It takes the dipoles as given. In intensity it ignores the given zero levels, and puts each
        foreground's a little below its faintest cells.
        """
        maps = self.maps
        values, basis = maps.values[..., maps.seen], maps.basis[:, maps.seen]
        guess = np.zeros((*values.shape[:2], len(basis)))
        if stack.removed is not None:
            guess -= stack.removed
        values = values - guess @ basis
        if not stack.layout.spin:
            mean = values.mean(-1)
            unmixing = unmix(first.mixing, maps.weights[:, 0].mean(-1) ** -2)
            sources = np.zeros((len(unmixing), self.cells.size))
            sources[:, maps.seen] = unmixing @ (values[:, 0] - mean)
            # Smoothed, so that noise does not pass for faint sky.
            sums = self.cells.smooth(np.vstack([maps.seen, sources]), 8 * self.cells.side)
            faintest = np.percentile(sums[1:, maps.seen] / sums[0, maps.seen], 1, axis=1)
            guess[:, 0, 0] += (mean[:, 0] + 1.1 * first.mixing @ faintest) / basis[0].mean()
        span = np.ptp(np.percentile(values, [16, 84], axis=-1), axis=0) + 1e-30
        return guess, span[..., None] / np.sqrt(np.mean(basis**2, axis=1))


def _doubled(sizes: Array, least: Array | float) -> Array:
    """Each size, doubled until it is at least `least`."""
    return np.asarray(sizes * 2 ** np.ceil(np.log2(np.maximum(least / sizes, 1))))
