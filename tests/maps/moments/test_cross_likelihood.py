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
from skysieve.maps.moments.likelihood import Expected
from skysieve.maps.moments.select import with_free_noise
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


def test_a_fit_that_has_spent_its_budget_takes_few_more_steps(fit):
    far = replace(fit, point=fit.point | {"amplitudes": fit.point["amplitudes"] + 6})
    assert far.solved().steps > SPARE_STEPS
    assert replace(far, steps=BUDGET).solved().steps == BUDGET + SPARE_STEPS
