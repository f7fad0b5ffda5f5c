import numpy as np
from optional import healpy

from skysieve.maps.pixels.geometry import Sphere
from skysieve.report.sky_panels import Panel, panel_figure


def test_the_mollweide_projection_is_healpys():
    longitude, latitude = healpy.pix2ang(64, np.arange(12 * 64**2), lonlat=True)
    values = np.sin(np.radians(longitude)) * np.cos(np.radians(latitude)) + latitude / 90
    drawn = panel_figure(Sphere(64), [Panel("", values, "")]).axes[0].images[0].get_array()
    projector = healpy.projector.MollweideProj(xsize=drawn.shape[1])
    expected = projector.projmap(values, lambda *vector: healpy.vec2pix(64, *vector))
    on_sky = np.isfinite(expected) & ~drawn.mask
    assert on_sky.mean() > 0.75
    np.testing.assert_allclose(drawn[on_sky], expected[on_sky], atol=0.1)
