import numpy as np
import pytest
from matplotlib.colors import Normalize
from optional import healpy

from skysieve.maps.pixels.cap import Cap
from skysieve.maps.pixels.geometry import Sphere
from skysieve.report.projections import Lambert, Mollweide, choose_projection, graticule
from skysieve.report.sky_panels import Panel, panel_figure
from skysieve.report.style import POSITIVE


def image_of(grid, panel):
    return np.asarray(panel_figure(grid, [panel]).axes[0].images[0].get_array())


def test_the_mollweide_projection_is_healpys():
    longitude, latitude = healpy.pix2ang(64, np.arange(12 * 64**2), lonlat=True)
    values = np.sin(np.radians(longitude)) * np.cos(np.radians(latitude)) + latitude / 90
    norm = Normalize(-1.5, 1.5)
    drawn = image_of(Sphere(64), Panel("", values, "", norm=norm))
    projector = healpy.projector.MollweideProj(xsize=drawn.shape[1])
    expected = projector.projmap(values, lambda *vector: healpy.vec2pix(64, *vector))
    on_sky = np.isfinite(expected) & (drawn < 255).any(axis=-1)
    assert on_sky.mean() > 0.75
    colours = POSITIVE(norm(expected[on_sky]), bytes=True)
    np.testing.assert_allclose(drawn[on_sky], colours, atol=15)


@pytest.mark.parametrize("projection", [Mollweide(), Lambert(3.0, -0.9, 0.3), Lambert(1, 1.5, 0.5)])
def test_the_grid_is_where_the_picture_puts_its_coordinates(projection):
    x, y = np.random.default_rng(0).uniform(-0.4, 0.4, (2, 50))
    a, b, c = projection.directions(x, y)[1].T
    np.testing.assert_allclose(
        projection.project(np.arctan2(b, a), np.arcsin(c)), [x, y], atol=1e-4
    )
    labels = graticule(projection)[1]
    assert len(labels) >= 5
    for x, y, text in labels:
        [(a, b, c)] = projection.directions(np.array([0.99999 * x]), np.array([y]))[1]
        misses = np.degrees([np.arctan2(b, a), np.arcsin(c)]) - float(text[:-1])
        assert np.abs((misses + 180) % 360 - 180).min() < 0.05


@pytest.mark.parametrize("listed", [False, True])
def test_a_small_field_fills_its_panel_with_east_to_the_left(listed):
    grid = Sphere(128)
    x, y, z = grid.positions(np.arange(grid.size)).T
    values = np.where(0.8 * x - 0.6 * z > np.cos(0.2), y, np.nan)
    assert isinstance(choose_projection(grid, y), Mollweide)
    if listed:
        grid, values = Cap(128, "G", np.flatnonzero(np.isfinite(values))), y[np.isfinite(values)]
    image = image_of(grid, Panel("", values, "", signed=True))
    assert (image[..., :3] != 0xBB).any(axis=-1).mean() > 0.55
    row = image[len(image) // 2].astype(int)
    redness = row[:, 0] - row[:, 2]
    assert redness[len(row) // 4] > 0 > redness[3 * len(row) // 4]


def test_the_mask_is_a_veil_over_just_its_own_sky():
    grid = Sphere(16)
    z = grid.positions(np.arange(grid.size))[:, 2]
    bare, veiled = (image_of(grid, Panel("", z, "", masked=own)) for own in (None, z > 0.5))
    changed = (bare != veiled).any(axis=-1)[:, bare.shape[1] // 4 : -bare.shape[1] // 4]
    rows = len(changed)
    assert changed[int(0.75 * rows) : int(0.9 * rows)].all()
    assert not changed[int(0.1 * rows) : int(0.65 * rows)].any()
