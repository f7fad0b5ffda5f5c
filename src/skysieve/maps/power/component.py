"""One component's bandpowers and their covariance, from the spectra of its masked maps."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from skysieve.core.arrays import Array
from skysieve.maps.pixels.linear import diagonal
from skysieve.maps.power.bands import (
    Decoupling,
    decouple,
    gaussian_variance,
    unevenness,
    usable_beams,
)
from skysieve.maps.power.window import Window

CHANCE = 3.0  # sigma
GROUPS = (("TT",), ("EE", "BB"), ("TE",), ("TB",), ("EB",))
"""The spectra that a mask mixes, and that are therefore solved for together."""


@dataclass(frozen=True, eq=False)
class Bands:
    """One spectrum in the bands that were asked for. `windows` are keyed by their sources."""

    name: str
    pair: tuple[int, int]
    values: Array
    noise: Array | None
    covariance: Array
    windows: dict[str, Array]
    foregrounds: Array | None = None


class ComponentSpectra:
    """Of one component: masked[ell, set, field, set, field], beams and noise [field, ell], and
    for each field None or the pattern [pixel] of its noise variance."""

    def __init__(
        self,
        window: Window,
        fields: str,
        masked: Array,
        beams: Array,
        noise: Array,
        patterns: Sequence[Array | None],
    ) -> None:
        self.window, self.fields, self.masked, self.beams = window, fields, masked, beams
        self.solutions: dict[tuple[str, ...], Decoupling] = {
            group: decouple(window, group, beams[list(self._pair(group[0]))])
            for group in GROUPS
            if set(group[0]) <= set(fields)
        }
        self.floors = np.zeros((len(fields), len(window.averaging)))
        """[field, band]: the noise in the band means of the masked maps."""
        for group in set(GROUPS[:2]) & set(self.solutions):
            own = [fields.index(name[0]) for name in group]
            found = np.tensordot(self.solutions[group].rows, noise[own])
            self.floors[own] = found.reshape(len(own), -1)
        if window.purify and patterns[-1] is not None:
            self.floors[-1] *= window.pure_noise_ratio(patterns[-1])
        self.noise_couplings = [
            window.band_coupling if own is None else window.noise_coupling(own)
            for own in patterns[: len(fields.removesuffix("B"))]
        ]
        self.noise_couplings += self.noise_couplings[-1:] * ("B" in fields)  # it shares E's noise
        self._expected: Array | None = None

    def expect_in_t(self, spectrum: Array) -> None:
        """A band that falls below spectrum[ell] by chance is to get the sample variance of that."""
        rows = self.solutions["TT",].rows[:, 0]
        self._expected = rows @ (spectrum * self.beams[0] ** 2) + self.floors[0]

    def solve(self, group: tuple[str, ...]) -> Iterator[Bands]:
        window, solution, shown = self.window, self.solutions[group], self.window.shown
        pairs = [self._pair(name) for name in group]
        cross = [(self.masked[:, 0, x, -1, y] + self.masked[:, -1, x, 0, y]) / 2 for x, y in pairs]
        means = np.ravel(solution.gain * cross @ window.averaging.T)
        floors = np.concatenate([self.floors[x] * (x == y) for x, y in pairs])
        sample = [self._covariance(pair) for pair in pairs]
        transfer = self.beams[list(pairs[0])].prod(axis=0)
        blank = np.where(solution.measured, 1.0, np.nan)[shown]
        for name, pair, inverse in zip(
            group, pairs, np.split(solution.inverse, len(group)), strict=True
        ):
            rows, parts = inverse[shown], np.split(inverse[shown], len(group), axis=1)
            covariance = sum(a @ c @ a.T for a, c in zip(parts, sample, strict=True))
            windows = (np.tensordot(rows, solution.rows, 1) * transfer).swapaxes(0, 1)
            yield Bands(
                name,
                pair,
                rows @ (means - floors) * blank,
                rows @ floors * blank if floors.any() else None,
                covariance * np.outer(blank, blank),
                {
                    k: v
                    for k, v in zip(group, windows, strict=True)
                    if k == name or window.needs_maps
                },
            )

    def _pair(self, name: str) -> tuple[int, int]:
        return self.fields.index(name[0]), self.fields.index(name[1])

    def _covariance(self, pair: tuple[int, int]) -> Array:
        """[band, band] of the masked band means.

        This is the narrow-kernel approximation, with the masked spectra in place of the true ones.
        """
        window, sets, fields = self.window, np.array([0, 0, -1, -1]), np.array([*pair, *pair])
        emphasis = [window.emphasis(self.fields[index]) for index in pair]
        gain = (emphasis / usable_beams(window, self.beams[list(pair)])[0])[[0, 1, 0, 1]].T
        totals = self.masked[:, sets[:, None], fields[:, None], sets, fields]
        totals = totals * gain[:, None] * gain[..., None]
        means, same = np.tensordot(window.averaging, totals, 1), fields[:, None] == fields
        if self.masked.shape[1] > 1:
            same &= sets[:, None] == sets
            noise = same * np.maximum(diagonal(means) - diagonal(np.roll(means, 2, 2)), 0)[:, None]
        else:
            noise = same * self.floors[fields].T[:, None]
            # A band that falls below its own noise does so by chance, and is no better measured.
            means = np.where(same, np.maximum(means, noise), means)
        shape = np.sqrt(unevenness(window, totals[:, 0, 0]) * unevenness(window, totals[:, 1, 1]))
        if self._expected is not None and pair == (0, 0):
            scatter = np.sqrt(2 * np.diag(window.band_coupling) * shape) / window.mean_square
            level = np.maximum(np.sqrt(gaussian_variance(means) / 2), 1e-300)
            rise = np.clip(self._expected / level, 1, np.exp(CHANCE * np.minimum(scatter, 1)))
            means = means * rise[:, None, None]
        total, alone = (np.sqrt(gaussian_variance(own) * shape) for own in (means, noise))
        # Uneven noise has fewer independent modes than its mean would have.
        patchy = np.mean([self.noise_couplings[index] for index in pair], 0) - window.band_coupling
        covariance = np.outer(total, total) * window.band_coupling + np.outer(alone, alone) * patchy
        return np.asarray(covariance / window.mean_square**2)
