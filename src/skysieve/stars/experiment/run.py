"""The chapter's tests, on simulated fields, with the default method beside its three.

As in the chapter, its methods are given the true positions, data with no background, and a PSF that
is 10% wrong. The default is given only the cube and the catalogue.
"""

import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial

import numpy as np
from astropy.table import Table

from skysieve.core.arrays import Array
from skysieve.core.errors import InputError
from skysieve.core.journal import Journal
from skysieve.core.workers import map_tasks
from skysieve.stars.chapter.equations import alpha_from_fwhm
from skysieve.stars.chapter.lsq_grd import lsq_grd, lsq_grd_fast
from skysieve.stars.chapter.mixing import Mixing
from skysieve.stars.chapter.nmf import Factors, nmf
from skysieve.stars.outputs.result import star_rows
from skysieve.stars.pipeline import extract
from skysieve.stars.planes.batch import Refit
from skysieve.stars.settings import StarSettings
from skysieve.stars.simulate.field import Field, simulate_field
from skysieve.stars.simulate.optics import PIXEL
from skysieve.stars.simulate.settings import FieldSettings

SIZE = 40
"""Spaxels along each side."""
PLANES = 200
NOISES = (0.0, 0.3, 1.0, 3.0, 10.0)
"""Factors on the noise of an ordinary exposure."""
CROWDINGS = (0.05, 0.2, 0.6)
"""Stars to a square FWHM."""
USUAL_NOISE, USUAL_CROWDING = 1.0, 0.2
START_ERROR = 0.1
PUBLISHED = {"psf_error": 1.4, "spectrum_error": 0.8}
"""Per cent, for both versions of LSQ-Grd without noise (Meganem's thesis, 2012)."""

_METHODS: dict[str, Callable[..., Refit]] = {
    "nmf": nmf,
    "lsq-grd": lsq_grd,
    "lsq-grd-fast": lsq_grd_fast,
}
_SIZES = (20, 100)
_WAVELENGTHS = (5600.0, 7200.0)
_SCORED_PLANES = 12


@dataclass(frozen=True)
class Case:
    noise: float
    crowding: float
    method: str
    weighted: bool


@dataclass(frozen=True)
class Outcome:
    """One method on one field. Errors are in per cent."""

    case: Case
    flux: Array
    """[star, plane], for the stars whose centres are in the field."""
    fwhm: Array
    """[plane], in pixels."""
    beta: Array
    star_errors: Array
    """[star]: the norm of a spectrum's error over the spectrum's norm."""
    psf_error: float
    """The norm of M's error over M's norm, averaged over wavelength."""
    converged: float
    """The share of the planes."""
    seconds: float
    """Of one core."""
    costs: list[Array]
    """See `Factors`; empty for the other methods."""


@dataclass(frozen=True)
class Experiment:
    outcomes: list[Outcome]
    example: Field
    """The field of usual noise and crowding."""
    tables: dict[str, Table]


def run_experiment(
    journal: Journal,
    *,
    seed: int = 1,
    jobs: int | None = None,
    scheduler: str | None = None,
    size: int | None = None,
) -> Experiment:
    """Every method at each noise level and each crowding, on fields of `size` spaxels a side."""
    size = SIZE if size is None else size
    if not _SIZES[0] <= size <= _SIZES[1]:
        raise InputError("--size", f"{size} is out of range", "Give {} to {}".format(*_SIZES))
    example = simulate_case(USUAL_NOISE, USUAL_CROWDING, seed, size)
    fields = {(noise, USUAL_CROWDING) for noise in NOISES} | {(USUAL_NOISE, c) for c in CROWDINGS}
    methods = [*_METHODS, "joint"]
    cases = [Case(*field, method, True) for field in sorted(fields) for method in methods]
    cases += [Case(n, USUAL_CROWDING, name, False) for n in (0, USUAL_NOISE) for name in _METHODS]
    with journal.stage("compare methods"):
        run = partial(run_case, seed=seed, size=size)
        outcomes = map_tasks(run, cases, jobs=jobs, scheduler=scheduler)
    return Experiment(outcomes, example, {"methods": _table(outcomes)})


def simulate_case(noise: float, crowding: float, seed: int, size: int) -> Field:
    stars = max(3, round(crowding * (size * PIXEL / FieldSettings.fwhm) ** 2))
    return simulate_field(
        FieldSettings(
            size, PLANES, stars, seed=seed, wavelength_range=_WAVELENGTHS, noise=noise, drift=0
        )
    )


def inside(field: Field) -> Array:
    """The rows of the stars that are scored."""
    xy = field.positions
    return np.flatnonzero(np.all((xy >= 0) & (xy <= field.settings.size - 1), axis=1))


def true_psf(field: Field) -> tuple[Array, Array]:
    """FWHM in pixels, and beta, [plane]."""
    fwhm, beta = np.array(
        [(field.optics.fwhm(at), field.optics.beta(at)) for at in field.wavelength]
    ).T
    return fwhm, beta


def run_case(case: Case, seed: int, size: int) -> Outcome:
    field = simulate_case(case.noise, case.crowding, seed, size)
    rows, truth = inside(field), true_psf(field)
    mixing = Mixing.around(field.positions, size + 2, (size, size), truth[0].min())
    solve = partial(_default, field) if case.method == "joint" else _chapter(case, field, mixing)
    _warm_up()
    start = time.process_time()
    result = solve()
    seconds = time.process_time() - start

    def matrix(fwhm: float, beta: float) -> Array:
        return mixing.matrix(alpha_from_fwhm(fwhm, beta), beta).values

    errors = []
    for plane in np.linspace(0, PLANES - 1, _SCORED_PLANES).astype(int).tolist():
        true = matrix(truth[0][plane], truth[1][plane])
        if isinstance(result, Factors):
            found = result.matrices[plane].values
        else:
            found = matrix(result.fwhm[plane], result.beta[plane])
        errors.append(np.linalg.norm(found - true) / np.linalg.norm(true))
    flux, true = result.flux.T[rows], field.flux[rows]
    return Outcome(
        case=case,
        flux=flux,
        fwhm=result.fwhm,
        beta=result.beta,
        star_errors=100 * np.linalg.norm(flux - true, axis=1) / np.linalg.norm(true, axis=1),
        psf_error=100 * float(np.mean(errors)),
        converged=float(result.converged.mean()),
        seconds=seconds,
        costs=result.costs if isinstance(result, Factors) else [],
    )


@cache
def _warm_up() -> None:
    """Compile or load the kernels, which is no part of any method's time."""
    _default(simulate_field(FieldSettings(size=32, planes=8, stars=20, defects=True)))


def _chapter(case: Case, field: Field, mixing: Mixing) -> Callable[[], Refit]:
    start = [(1 + START_ERROR) * each for each in true_psf(field)]
    weights = 1 / field.cube["STAT"].data if case.weighted else None
    return partial(_METHODS[case.method], field.starlight(), mixing, *start, weights)


def _default(field: Field) -> Refit:
    """Every star is asked for by id, so that all methods are scored on the same ones."""
    rows = inside(field)
    ids = tuple(map(str, field.stars["id"][rows]))
    spectra = extract(field.cube, field.catalog, StarSettings(include=ids), Journal())
    flux = np.full(field.flux.shape, np.nan)
    flux[rows] = spectra.flux[star_rows(spectra, ids)]
    fwhm, beta = np.array(spectra.psf["fwhm"]) / PIXEL, np.array(spectra.psf["beta"])
    return Refit(flux.T, np.empty(0), fwhm, beta, np.full(PLANES, spectra.summary["trusted"]))


def _table(outcomes: list[Outcome]) -> Table:
    rows = [
        {
            **vars(outcome.case),
            "stars": len(outcome.star_errors),
            "psf_error": outcome.psf_error,
            "spectrum_error": outcome.star_errors.mean(),
            "median_spectrum_error": np.median(outcome.star_errors),
            "converged": 100 * outcome.converged,
            "seconds": outcome.seconds,
        }
        for outcome in outcomes
    ]
    shares = ("psf_error", "spectrum_error", "median_spectrum_error", "converged")
    return Table(rows, units=dict.fromkeys(shares, "%") | {"seconds": "s"})
