"""`skysieve reproduce maps`: section 6 of Bedini et al., on a simulated patch."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from skysieve.core.arrays import Array
from skysieve.core.journal import Journal
from skysieve.maps.experiment import published
from skysieve.maps.experiment.cases import METHODS, NoiseCase, noise_free, simulate_at
from skysieve.maps.experiment.monte_carlo import monte_carlo
from skysieve.maps.experiment.tables import make_tables
from skysieve.maps.lagged.algebra import source_covariances
from skysieve.maps.lagged.covariances import lagged_covariances
from skysieve.maps.lagged.estimator import free_pairs
from skysieve.maps.lagged.minimise import PAPER_ITERATIONS, minimise_alternating, minimise_fast
from skysieve.maps.lagged.separation import spectra_from_covariances
from skysieve.maps.simulate.settings import SkySimulation

OTHER_NOISE = (0.1, 0.6, 1.2)
OTHER_DRAWS = 0.4
"""The share of the draws that those levels, and the faint patch, get."""
SPECTRUM_LAGS = np.arange(48)


@dataclass(frozen=True, eq=False)
class MapExperiment:
    """
    cases      "even", "uneven" and "faint" at the paper's noise, then "even" at other levels.
    histories  by minimiser: the norm in eq. 14 at each iteration, for "even".
    spectrum   [2, point]: multipoles, and the CMB's C_l from its fitted covariances, for "even".
    """

    cases: dict[str, NoiseCase]
    histories: dict[str, Array]
    spectrum: Array
    tables: dict[str, Any]


def run_experiment(
    journal: Journal,
    *,
    seed: int = 0,
    jobs: int | None = None,
    scheduler: str | None = None,
    draws: int = 500,
    pixels: int = 256,
    iterations: int = PAPER_ITERATIONS,
) -> MapExperiment:
    """`pixels` is the side of the patch, and `iterations` are those of the paper's minimiser."""
    even = SkySimulation("patch", seed, pixels=pixels)
    fewer = max(round(OTHER_DRAWS * draws), 2)
    plans = {
        "even": (even, published.NOISE, draws),
        "uneven": (
            SkySimulation("patch", seed, pixels=pixels, uneven_noise=True),
            published.NOISE,
            draws,
        ),
        "faint": (SkySimulation("faint-patch", seed, pixels=pixels), published.NOISE, fewer),
        **{f"even, {noise:.0%}": (even, noise, fewer) for noise in OTHER_NOISE},
    }
    cases, methods = {}, list(METHODS.values())
    with journal.stage("noise draws", sum(count for *_, count in plans.values())) as advance:
        for name, (settings, noise, count) in plans.items():
            sky = simulate_at(settings, noise)
            found = monte_carlo(
                noise_free(sky),
                sky.model,
                count,
                methods,
                seed=seed,
                jobs=jobs,
                scheduler=scheduler,
            )
            cases[name] = NoiseCase(name, noise, sky, dict(zip(METHODS, found, strict=True)))
            for method, own in cases[name].draws.items():
                if failed := np.count_nonzero(~own.trusted):
                    journal.warn(
                        f"In the case '{name}', {failed} of {count} fits by {method} did not "
                        "converge or ended on a bound. The tables include them."
                    )
            advance(count)
    with journal.stage("minimisers"):
        histories = _histories(cases["even"], iterations)
    with journal.stage("maps and spectra"):
        return MapExperiment(cases, histories, _spectrum(cases["even"]), make_tables(cases))


def _histories(case: NoiseCase, iterations: int) -> dict[str, Array]:
    model = case.sky.model
    problem = (model, case.signal_covariances(case.true_covariances.lags), free_pairs(model))
    found = {
        "as published": minimise_alternating(*problem, iterations=iterations, extrapolate=False),
        "alternating": minimise_alternating(*problem),
        "fast": minimise_fast(*problem),
    }
    return {name: minimum.history for name, minimum in found.items()}


def _spectrum(case: NoiseCase) -> Array:
    grid = case.sky.grid
    lags = lagged_covariances(grid, case.maps[:1], SPECTRUM_LAGS[: grid.shape[0] // 2]).lags
    sources = source_covariances(case.mixing("lagged"), case.signal_covariances(lags))
    ell = np.arange(100, published.HIGHEST_MULTIPOLE + 1, 20)
    return np.array([ell, spectra_from_covariances(grid, lags, sources, ell)[:, 0, 0]])
