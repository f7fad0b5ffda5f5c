from dataclasses import replace

import numpy as np
import pytest
from numpy.polynomial import legendre

from skysieve.stars.psf import parameters as par
from skysieve.stars.psf.drawing import Mosaic, Psf
from skysieve.stars.psf.models import PROFILES
from skysieve.stars.psf.optics import Optics
from skysieve.stars.solver.stamps import boxes_around

SHAPE, XY = (37, 50), np.array([[20.3, 17.8], [47.6, 1.2], [-2.5, 30.0]])
WHOLE = np.tile([0, SHAPE[1], 0, SHAPE[0]], (3, 1))


def form_for(fwhm, profile="halo", spaxel=(0.2, 0.2)):
    optics = Optics.first_guess(PROFILES[profile], fwhm, 7e3, (7e3, 7e3), (60, 60), spaxel)
    form = optics.form(7e3)
    form.values[par.ELONGATION] = 0.1, -0.15
    return form


def integrated(form, place):
    """A unit star by Gauss-Legendre quadrature over each spaxel."""
    nodes, weights = legendre.leggauss(10)
    y, x = ((np.arange(n)[:, None] + nodes / 2).ravel() for n in SHAPE)
    width, height = form.grid.spaxel
    samples = form.brightness(width * (x - place[0]), height * (y[:, None] - place[1]))
    return np.einsum("yaxb,a,b->yx", samples.reshape(SHAPE[0], 10, -1, 10), weights, weights) / 4


@pytest.mark.parametrize(
    "form",
    [
        form_for(1.1),
        form_for(3.0),
        form_for(8.0),
        form_for(2.4, spaxel=(1.36, 0.29)),
        form_for(2.5, "adaptive", (0.025, 0.025)),
    ],
)
def test_images_and_stamps_are_the_spaxel_integrals(form):
    psf = Psf.of(form, SHAPE)
    exact = np.array([integrated(form, place) for place in XY])
    limit = 3e-4 * exact.max()
    np.testing.assert_allclose(psf.image(XY, np.ones(3)), exact.sum(axis=0), atol=limit)
    np.testing.assert_allclose(psf.stamps(XY, WHOLE), exact.ravel(), atol=limit)


@pytest.mark.parametrize("profile", PROFILES)
def test_a_profile_holds_a_unit_of_light_and_states_its_width(profile):
    form = form_for(2.5, profile, (0.025, 0.025))
    form.values[par.ELONGATION] = 0
    radius = np.geomspace(1e-3, 1e5, 20_000)
    light = np.trapezoid(2 * np.pi * radius * form.brightness(radius, 0 * radius), radius)
    assert light == pytest.approx(1, abs=2e-3)
    peak, half = form.brightness(np.array([0, form.fwhm / 2]), np.zeros(2))
    assert half / peak == pytest.approx(0.5, abs=0.02)


def test_the_width_varies_over_the_field():
    form, local, place = form_for(3.0), form_for(3.0), XY[1:2]
    form.values[par.FIELD[0]] = 0.1
    local.values[par.WIDTH] += 0.1 * par.field_terms(place, SHAPE)[0, 1]
    image = Psf.of(form, SHAPE).image(place, np.ones(1))
    np.testing.assert_allclose(image, integrated(local, place[0]), atol=1e-3 * image.max())


@pytest.mark.parametrize("along", [0, 1])
def test_slopes_are_the_change_of_the_stamps_with_position(along):
    form = form_for(2.4, spaxel=(0.4, 0.2))
    form.values[par.FIELD[0]] = 0.1
    psf, boxes = Psf.of(form, SHAPE), boxes_around(XY, 5, SHAPE)
    step = 0.01 * np.eye(2)[along] / form.grid.spaxel
    change = (psf.stamps(XY + step, boxes) - psf.stamps(XY - step, boxes)) / 0.02
    np.testing.assert_allclose(psf.slopes(XY, boxes, along), change, atol=0.03 * change.max())


def test_each_spaxel_of_a_mosaic_has_its_own_pointings_psf():
    form, regions = form_for(3.0), (np.indices(SHAPE)[1] > 20).astype(int)
    form.values[par.REGIONS[1, 0]] = 0.3
    wider = replace(form, values=par.in_region(form.values, 1))
    exact = np.array([np.choose(regions, [integrated(f, at) for f in (form, wider)]) for at in XY])
    psf, limit = Mosaic.across(form, regions), 3e-4 * exact.max()
    np.testing.assert_allclose(psf.image(XY, np.ones(3)), exact.sum(axis=0), atol=limit)
    np.testing.assert_allclose(psf.stamps(XY, WHOLE), exact.ravel(), atol=limit)


def test_empirical_terms_change_the_shape_but_not_the_flux():
    terms = form_for(3.0).corrections(par.EMPIRICAL)
    assert np.linalg.matrix_rank(terms.reshape(len(terms), -1)) >= len(par.EMPIRICAL) - 1
    assert np.all(np.abs(terms.sum(axis=(1, 2))) < 1e-3 * np.abs(terms).sum(axis=(1, 2)))
