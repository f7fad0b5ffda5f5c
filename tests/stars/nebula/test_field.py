"""Kriging in one small image, against the textbook's dense formulae and against simulation."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from skysieve.stars.nebula.field import GasColumns, Kriging
from skysieve.stars.nebula.lines import group_lines
from skysieve.stars.nebula.modes import GasModes
from skysieve.stars.nebula.patch import Parts
from skysieve.stars.nebula.sharing import Lines, find_lines, share

SHAPE, FWHM = (24, 29), np.array([3.0, 3.0])
Y, X = np.indices(SHAPE)


def star(x, y):
    return 0.07 * (1 + (x**2 + y**2) / 7) ** -2.5


MODES = GasModes(SHAPE, star(*np.mgrid[-12:13, -12:13]), FWHM)
STARS = np.array([star(X - x, Y - y) for x, y in [(6.2, 7), (8.5, 8.1), (20, 15.4), (27.6, 2)]])
PRIOR = np.array([0, 1e-5, 0, 0])
WEIGHTS = (X + Y > 6) * (np.hypot(X - 18, Y - 14) > 2) / (1 + 30 * STARS[0] + 0.1 * X)
COLUMNS = GasColumns(MODES, STARS, PRIOR, WEIGHTS, 1 + 0.5 * np.sin(X / 5))


def test_kriging_is_generalised_least_squares_with_the_whole_covariance():
    law, live = np.array([9.0, -3, 0]), WEIGHTS > 0
    kriging = Kriging(COLUMNS, law)
    power = MODES.power(law)
    power[0] = 1e8
    assert kriging.count < len(power)
    field = (COLUMNS.shape * MODES.draw(np.diag(np.sqrt(power))))[:, live]
    precision = np.linalg.inv(field.T @ field + np.diag(1 / WEIGHTS[live]))
    covariance = np.linalg.inv(STARS[:, live] @ precision @ STARS[:, live].T + np.diag(PRIOR))

    images = kriging.noise(5, np.random.default_rng(1)) + 900 * STARS[2]
    amplitudes = np.random.default_rng(2).standard_normal((5, len(power) - 1))
    images[:, live] += amplitudes @ field[1:] + 50 * COLUMNS.shape[live]
    flux, error = images[:, live] @ precision @ STARS[:, live].T @ covariance, covariance.diagonal()
    assert_allclose(kriging.variance, error, rtol=0.05)
    assert np.abs((kriging.fit(images).flux - flux) / np.sqrt(error)).max() < 0.3
    assert np.all(kriging.variance[[0, 2]] > 10 * kriging.plain_variance[[0, 2]])


@pytest.mark.parametrize("slope", [-2.0, -4.0])
def test_the_spectrum_is_measured_from_a_start_that_is_far_off(slope):
    true = np.array([9.0, slope, 0])
    images = Kriging(COLUMNS, true).simulate(20, np.random.default_rng(3)) + 1e4 * STARS[0]
    law = np.array([6.0, -3, 0])
    for _ in range(4):
        kriging = Kriging(COLUMNS, law)
        law = kriging.likeliest_law(kriging.fit(images).amplitudes)
    assert kriging.suits(law)
    assert_allclose(law, true, atol=0.3)


def test_lines_are_grouped_without_being_cut():
    wavelength = 4750 + 1.25 * np.arange(1700)
    centres = np.array([4861, 4959, 5007, 5876, 6548, 6563, 6583, 6716, 6731])
    nebular = np.abs(wavelength[:, None] - centres).min(axis=1) < 4
    groups = [wavelength[planes] for planes in group_lines(wavelength, nebular)]
    assert [np.sum((centres > each[0]) & (centres < each[-1])) for each in groups] == [3, 1, 5]
    assert max(map(len, group_lines(wavelength, wavelength > 0))) <= 64


@pytest.mark.parametrize(
    ("centres", "forbidden"),
    [
        ((6548.0, 6562.8, 6583.5), [True, False, True]),
        ((6568.8, 6583.7, 6604.4), [True, False, True]),  # H-alpha is where [N II] is at rest
        ((6583.5,), [False]),
        ((6500.0, 6531.0), [False, False]),
    ],
)
def test_forbidden_lines_are_named_only_by_their_pattern(centres, forbidden):
    wavelength = 6400 + 1.25 * np.arange(200)
    brightness = np.exp(-0.5 * ((wavelength[:, None] - centres) / 1.2) ** 2).sum(axis=1)
    planes = np.flatnonzero(brightness > 1e-3)
    lines = find_lines(wavelength[planes], planes, brightness[planes])
    assert lines.forbidden[np.unique(lines.number, return_index=True)[1]].tolist() == forbidden


def test_forbidden_lines_show_the_gas_under_a_star_unless_they_are_its_own():
    rng, count = np.random.default_rng(4), 2000
    axes = np.c_[[0.5, 1, 0.5, 0.2, 0.1], np.eye(5)[:, 1:]]
    variance = np.tile([1e4, 1, 1, 1, 1], (count, 1))
    own = np.zeros((count, 5))
    own[:, :3], own[:100, 4] = 300, 100
    flux = own + (np.sqrt(variance) * rng.standard_normal(own.shape)) @ axes.T
    parts = Parts(flux, np.empty(0), np.tile(axes, (count, 1, 1)), variance, 0 * variance)
    lines = Lines(np.array([0, 0, 0, 1, 2]), np.arange(5) > 2)
    shared, excess = share(parts, np.ones(count, bool), lines, np.zeros(count))
    miss, error = (shared - own)[:, :3].sum(axis=1), np.sqrt(excess[:, :3].sum(axis=1))
    assert np.std(miss / error) == pytest.approx(1, abs=0.05)
    assert np.median(error[100:]) < 10
    assert_allclose(shared[:100], flux[:100])
    assert_allclose(error[:100], 200, rtol=0.01)
