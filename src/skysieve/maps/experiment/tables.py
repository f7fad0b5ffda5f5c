"""The experiment's numbers, with the paper's beside them."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
from astropy.table import Table

from skysieve.maps.experiment import published
from skysieve.maps.experiment.cases import METHODS, REFERENCE, NoiseCase, cramer_rao_bound
from skysieve.maps.lagged.algebra import (
    correlation_coefficients,
    covariance_errors,
    source_covariances,
)

Rows = Iterator[dict[str, Any]]
INDEX_SIGNS = {"n_s": -1, "m": 1}
"""The paper's indices, and the signs that they have as synchrotron.beta and dust.beta."""
SPECTRUM_RANGES = ((2, 1000), (1000, 1500), (1500, published.HIGHEST_MULTIPOLE))


def make_tables(cases: Mapping[str, NoiseCase]) -> dict[str, Any]:
    shown = [cases[name] for name in ("even", "uneven", "faint")]
    parts: dict[str, Iterable[Rows]] = {
        "paper": map(_beside_paper, shown[:2]),
        "monte_carlo": map(_monte_carlo, cases.values()),
        "maps": map(_map_errors, shown),
        "densities": map(_densities, shown),
        "spectra": map(_spectra, shown),
    }
    return {name: Table([row for rows in own for row in rows]) for name, own in parts.items()}


def _beside_paper(case: NoiseCase) -> Rows:
    """The paper gives one draw of the noise, so these are for one too, but for the median."""
    name, sky, true = case.name, case.sky, case.true_covariances

    def row(quantity: str, paper: float, ours: Iterable[Any]) -> dict[str, Any]:
        found = dict(zip(METHODS, ours, strict=True))
        return {"noise": name, "quantity": quantity, "paper": paper, **found}

    for place, (index, sign) in enumerate(INDEX_SIGNS.items()):
        values = (sign * draws.theta[0, place] for draws in case.draws.values())
        yield row(index, published.INDICES[name][place], values)
    norms = [d.quality_norms(sky.theta, sky.rms[:, 0] ** 2, REFERENCE) for d in case.draws.values()]
    yield row("|Q - I|", published.QUALITY_NORM[name], (own[0] for own in norms))
    yield row("|Q - I|, median of all draws", np.nan, map(np.median, norms))
    signal = case.signal_covariances(true.lags)
    sources = [source_covariances(case.mixing(method), signal) for method in METHODS]
    found = (correlation_coefficients(own[0])[1, 2] for own in sources)
    yield row("correlation of synchrotron and dust", published.CORRELATION, found)
    errors = [covariance_errors(own, true.covariances) for own in sources]
    for (i, j), paper in np.ndenumerate(published.COVARIANCE_ERRORS[name]):
        yield row(
            f"E of {sky.model.names[i]}, {sky.model.names[j]}", paper, (e[i, j] for e in errors)
        )


def _monte_carlo(case: NoiseCase) -> Rows:
    truth, bound = case.sky.theta, cramer_rao_bound(case.sky)
    for place, (index, sign) in enumerate(INDEX_SIGNS.items()):
        for method, draws in case.draws.items():
            yield {
                "case": case.name,
                "noise": case.noise,
                "draws": len(draws.theta),
                "index": index,
                "method": method,
                "bias": sign * draws.bias(truth)[place],
                "scatter": draws.scatter[place],
                "bound": bound[place],
                "coverage": draws.coverage(truth)[place],
                "on_prior": draws.on_prior[:, place].mean(),
            }


def _map_errors(case: NoiseCase) -> Rows:
    for name, true in zip(case.sky.model.names, case.sky.sources[0], strict=True):
        errors = {
            k: np.std(own.wiener[name] - true) / true.std() for k, own in case.results.items()
        }
        yield {"case": case.name, "source": name, **errors}


def _densities(case: NoiseCase) -> Rows:
    result = case.results["lagged"]
    for place, (name, density) in enumerate(result.densities.items()):
        source, true = case.sky.sources[0, place], case.true_density(place)
        histogram, deconvolved = (
            np.abs(own - true) @ np.diff(density.edges) / 2
            for own in (density.observed, density.source)
        )
        yield {
            "case": case.name,
            "source": name,
            "noise_over_rms": np.std(result.maps[name] - source) / source.std(),
            "histogram": histogram,
            "deconvolved": deconvolved,
        }


def _spectra(case: NoiseCase) -> Rows:
    for method, result in case.results.items():
        table, true = result.power.table, case.true_spectrum(method)
        miss, row = np.asarray(table["cmb"]) - true, {}
        for low, high in SPECTRUM_RANGES:
            within = (low <= table["ell"]) & (table["ell"] < high)
            row[f"ell_{low}_{high}"] = np.sqrt(np.mean((miss / true)[within] ** 2))
        yield {"case": case.name, "method": method, **row}
