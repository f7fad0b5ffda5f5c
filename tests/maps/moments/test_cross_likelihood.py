"""The likelihood of the cross-spectra, against a plain dense one and its differences."""

from dataclasses import replace

import numpy as np
import pytest
from map_scenes import sky

from skysieve.core.journal import Journal
from skysieve.maps.analysis.groups import estimate_group
from skysieve.maps.moments.basis import all_moments
from skysieve.maps.moments.cross import measure_cross
from skysieve.maps.moments.fit import BUDGET, SPARE_STEPS, first_guess, with_source
from skysieve.maps.moments.likelihood import Expected, SkyTerms
from skysieve.maps.moments.select import _about_its_theta, with_free_noise
from skysieve.maps.power.window import make_window
from skysieve.maps.settings import MapSettings


@pytest.fixture(scope="module")
def fit():
    simulated = sky("litebird", nside=8)
    _, found = estimate_group(simulated.observe(), simulated.model, MapSettings(), Journal())
    cross = measure_cross(found.stack, None, make_window(simulated.grid), found.fit.mixing[:, 0])
    fit = with_free_noise(first_guess(cross.binned(), found.fit))
    terms = fit.terms.with_moment(all_moments(simulated.model, found.fit.theta)[0], found.fit.theta)
    fit = with_source(replace(fit, terms=terms), *[fit.point["amplitudes"][0] - 3] * 2)
    each, rng = np.eye(len(terms.rms)), np.random.default_rng(0)
    for name in ("gains", "shifts"):
        fit = fit.having(name, 1e-4 * rng.normal(size=len(each)), each)
    return fit.having("standard", np.array([0.01, 1.0]), np.eye(2))


def test_the_cost_is_that_of_a_gaussian(fit):
    expected, cross = fit.expected, fit.cross
    model = expected.root @ expected.root.mT + expected.noise[:, None] * np.eye(cross.live.shape[1])
    model += expected.power[:, None, None] * expected.cmb[..., None] * expected.cmb[:, None]
    plain = np.trace(np.linalg.solve(model, cross.covariance), axis1=1, axis2=2)
    plain += np.linalg.slogdet(model)[1] - 2 * np.log(fit.terms.rms).sum()
    assert expected.cost == pytest.approx(cross.count @ plain / 2, rel=1e-6)


def test_every_kind_of_parameter_has_the_gradient_of_the_cost(fit):
    gradient, information = fit.expected.scores()
    for name, values in fit.point.items():
        span = fit.span(name)
        step = np.random.default_rng(1).normal(size=values.size)
        step *= 1e-3 / np.sqrt(step @ information[span, span] @ step)
        above, below = (
            Expected(
                fit.terms, fit.point | {name: values + way * step.reshape(values.shape)}, fit.cross
            )
            for way in (1, -1)
        )
        found = (above.cost - below.cost) / 2
        assert gradient[span] @ step == pytest.approx(found, rel=0.02, abs=1e-5), name


def test_the_information_is_that_of_the_dense_derivatives(fit):
    expected, cross = fit.expected, fit.cross
    columns = np.random.default_rng(2).normal(size=(2, len(fit.terms.rms))) * fit.terms.rms
    u, v, kind, factor = expected.derivatives(expected.whitening.mT)
    changes = (u[..., None] * v[..., None, :])[:, kind] * factor[..., None, None]
    added = columns @ expected.whitening.mT
    changes = np.hstack([changes + changes.mT, added[..., None] * added[..., None, :]])
    plain = np.einsum("r,rpij,rqij->pq", cross.count / 2, changes, changes, optimize=True)
    cmb = np.matvec(expected.whitening, expected.cmb)
    cmb /= np.linalg.norm(cmb, axis=1, keepdims=True)
    shared = np.einsum("ri,rpij,rj->rp", cmb, changes, cmb)
    plain -= shared.T * (cross.count / 2 * (cross.field == 0) * (expected.power > 0)) @ shared
    found = expected.scores(columns, np.ones((len(u), 2, 1)))[1]
    scale = np.sqrt(np.outer(np.diag(plain), np.diag(plain)))
    np.testing.assert_allclose(found / scale, plain / scale, atol=1e-6)


def test_a_fit_that_has_spent_its_budget_takes_few_more_steps(fit):
    assert fit.solved().steps > 2 * SPARE_STEPS
    assert replace(fit, steps=BUDGET).solved().steps == BUDGET + SPARE_STEPS


def test_a_fit_is_kept_if_moving_its_moments_spoils_it(fit, monkeypatch):
    solved = replace(fit.without("gains").without("shifts"), steps=BUDGET).solved()
    wrong = solved.terms.model.calibrated(0.1 * (-1) ** np.arange(len(fit.terms.rms)))
    assert _about_its_theta(solved).terms is not solved.terms
    monkeypatch.setattr(SkyTerms, "about", lambda terms, _: replace(terms, model=wrong))
    kept = _about_its_theta(solved)
    assert kept.terms is solved.terms
    assert kept.steps > solved.steps
