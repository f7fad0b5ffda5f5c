import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import minimize, nnls

from skysieve.core.errors import FitError, InputError
from skysieve.core.journal import Journal
from skysieve.report.chapter_figures import listings, plots
from skysieve.stars.chapter.equations import alpha_from_fwhm
from skysieve.stars.chapter.lsq_grd import knot_planes, lsq_grd, lsq_grd_fast
from skysieve.stars.chapter.mixing import Mixing, to_sparse
from skysieve.stars.chapter.nmf import nmf
from skysieve.stars.experiment import run as experiment
from skysieve.stars.pipeline import extract
from skysieve.stars.settings import StarSettings
from skysieve.stars.simulate.field import simulate_field
from skysieve.stars.simulate.settings import FieldSettings


def scene(planes=12, **options):
    field = simulate_field(FieldSettings(24, planes, 10, seed=4, drift=0.1, **options))
    xy = [field.positions + field.optics.shift(at) for at in field.wavelength]
    return field, Mixing.around(xy, 30, (24, 24), 3), experiment.true_psf(field)


@pytest.mark.parametrize("method", [lsq_grd, lsq_grd_fast])
@pytest.mark.parametrize(("weighted", "wrong"), [(True, 0.9), (False, 1.1)])
def test_without_noise_the_truth_is_found_to_a_thousandth(method, weighted, wrong):
    field, mixing, (fwhm, beta) = scene(noise=0)
    data, weights = field.starlight(), 1 / field.cube["STAT"].data if weighted else None
    data[3], data[:, 7, 9] = np.nan, np.nan
    found = method(data, mixing, wrong * fwhm, wrong * beta, weights)
    live, rows = np.arange(12) != 3, experiment.inside(field)
    assert (found.converged == live).all() and np.isnan(found.flux[3]).all()
    assert_allclose([found.fwhm[live], found.beta[live]], [fwhm[live], beta[live]], rtol=1e-3)
    assert np.abs(found.flux / field.flux.T - 1)[live][:, rows].mean() < 1e-3


def test_lsq_grd_reaches_the_minimum_of_a_plain_search():
    field, mixing, _ = scene(1, noise=5)
    data, root = field.starlight(), field.cube["STAT"].data.astype(float) ** -0.5

    def cost(psf):
        matrix = to_sparse(mixing.at(0).matrix(alpha_from_fwhm(*psf), psf[1]), (24, 24)).toarray()
        return nnls(matrix * root.reshape(-1, 1), (data * root).ravel())[1] ** 2

    found = lsq_grd(data, mixing, 3, 4, root**2)
    best = minimize(cost, [4, 2.6], method="Nelder-Mead", options={"xatol": 1e-3, "fatol": 1e-3})
    assert cost([found.fwhm[0], found.beta[0]]) - best.fun < 0.1 < cost([3, 4]) - best.fun
    assert np.sum(((data - found.light) * root) ** 2) == pytest.approx(best.fun, abs=0.1)


def test_a_fit_that_ends_on_a_bound_has_not_converged():
    _, mixing, _ = scene(2)
    wings = [to_sparse(mixing.at(n).matrix(2, 1.02), (24, 24)).sum(axis=1) for n in (0, 1)]
    flat = np.reshape(wings, (2, 24, 24))
    assert not lsq_grd(flat, mixing, 3, 2.5).converged.any()
    with pytest.raises(FitError, match="any plane"):
        lsq_grd_fast(flat, mixing, 3, 2.5)


def test_knots_are_at_most_a_hundred_planes_apart():
    knots = knot_planes(3681)
    assert (knots[0], knots[-1], np.diff(knots).max()) == (0, 3680, 100)
    assert knot_planes(2).tolist() == [0, 1]


@pytest.mark.parametrize("noise", [0, 3])
def test_nmf_lowers_the_residual_with_positive_sparse_factors(noise):
    field, _, (fwhm, beta) = scene(noise=noise, wavelength_range=(6500, 6620))
    mixing, data = Mixing.around(field.positions, 9, (24, 24)), field.starlight()
    found = nmf(data, mixing, 1.1 * fwhm, 1.1 * beta, 1 / field.cube["STAT"].data, band=6)
    assert len(found.costs) == 2 and found.converged.all() and (found.flux >= 0).all()
    assert all((np.diff(costs) < 1e-6).all() and costs[-1] < 0.9 for costs in found.costs)
    matrix = to_sparse(found.matrices[7], (24, 24))
    assert matrix.min() == 0 and matrix.nnz < 0.5 * np.prod(matrix.shape)
    assert_allclose(matrix @ found.flux[7], found.light[7].ravel(), rtol=1e-4)


@pytest.mark.parametrize(
    ("method", "weighted"), [("nmf", True), ("lsq-grd", False), ("lsq-grd-fast", True)]
)
def test_on_a_cube_with_a_wrong_header_a_sky_and_defects(method, weighted):
    options = {"offset": (2, -1), "defects": True, "wavelength_range": (5700, 6100)}
    field = simulate_field(FieldSettings(36, 24, 16, seed=2, **options))
    settings = StarSettings(method=method, weighted=weighted)
    spectra = extract(field.cube, field.catalog, settings, Journal())
    default = extract(field.cube, field.catalog, StarSettings(), Journal())
    clear = np.asarray(spectra.stars["flags"] == 0)
    ratio = np.nanmean(spectra.flux / field.flux[spectra.stars["id"] - 1], axis=1)[clear]
    assert spectra.summary["trusted"] and clear.sum() > 5 and np.abs(ratio - 1).max() < 0.08
    assert np.nanmin(spectra.flux) >= 0 and np.nanmax(np.abs(spectra.flux - default.flux)) > 1
    assert (np.isnan(spectra.flux) == np.isnan(default.flux)).all()


def test_the_experiment_and_its_figures(monkeypatch):
    for name, value in {"PLANES": 8, "NOISES": (0.0, 1.0), "CROWDINGS": (0.2,)}.items():
        monkeypatch.setattr(experiment, name, value)
    done = experiment.run_experiment(Journal(), seed=3, jobs=1, size=24)
    table = done.tables["methods"]
    for row in table[table["noise"] == 0]:
        assert (max(row["psf_error"], row["spectrum_error"]) < 0.1) == (row["method"] != "nmf")
    assert all(plot.draw().axes[0].has_data() for plot in plots(done))
    assert [len(listing.rows) for listing in listings(done)] == [7, 14]
    with pytest.raises(InputError, match="--size"):
        experiment.run_experiment(Journal(), size=5000)
