import numpy as np
import pytest
from astropy.coordinates import SkyCoord
from map_files import noise
from optional import healpy as hp

from skysieve.core.errors import InputError
from skysieve.maps.data.channels import Channel
from skysieve.maps.inputs.load import load_observation
from skysieve.maps.pixels.frames import frame_change

NSIDE = 32


def coefficients(lmax=40, b_modes=1.0):
    real, imaginary = noise(2, 3, hp.Alm.getsize(lmax)).astype(float)
    ell, m = hp.Alm.getlm(lmax)
    return (real + 1j * imaginary * (m > 0)) * (ell > 1) * np.array([[1], [1], [b_modes]])


def channel(values, frame="G", **keys):
    return Channel(values, "100 GHz", "uK_RJ", frame=frame, **keys)


def test_frames_agree_with_astropy():
    place = SkyCoord(83.6, 22.0, unit="deg")
    for code, frame in (("G", "galactic"), ("E", "barycentricmeanecliptic")):
        expected = place.transform_to(frame).cartesian.xyz
        np.testing.assert_allclose(
            frame_change("C", code) @ place.cartesian.xyz, expected, atol=1e-6
        )


@pytest.mark.parametrize("frame", ["C", "E"])
def test_another_frame_is_rotated_with_its_polarisation_and_holes(frame):
    rotator, alm = hp.Rotator(coord=["G", frame]), coefficients()
    galactic, other = hp.alm2map(alm, NSIDE), hp.alm2map(rotator.rotate_alm(alm), NSIDE)
    pair = [channel(other, frame), channel(galactic)]
    found = load_observation(pair, stokes="IQU")
    assert found.grid.frame == found.channels[0].grid.frame == "G"
    assert (found.channels[0].values - galactic).std() < 0.003 * galactic.std()

    other[:, hp.query_disc(NSIDE, rotator(np.array([1.0, 0, 0])), 0.2)] = np.nan
    values = load_observation(pair, stokes="IQU").channels[0].values
    assert np.isnan(values[:, hp.query_disc(NSIDE, [1, 0, 0], 0.15)]).all()
    assert np.nanstd(values - galactic) < 0.02 * galactic.std()


def test_a_patch_is_the_same_from_any_nside_and_frame():
    alm = coefficients()
    turned = hp.Rotator(coord=["G", "C"]).rotate_alm(alm)
    pair = [channel(hp.alm2map(alm, NSIDE)), channel(hp.alm2map(turned, 2 * NSIDE), "C")]
    found = load_observation(pair, stokes="IQU", patch_centre="40, 50", patch_size="40 deg")
    first, second = (each.values for each in found.channels)
    assert (first - second).std() < 0.003 * first.std()

    # On the central meridian the patch's axes are the sphere's.
    found = load_observation(pair, stokes="IQU", patch_centre="40 50", patch_pixels=31)
    lon, lat = found.grid.wcs.wcs_pix2world(np.full(31, 15), np.arange(31), 0)
    expected = hp.get_interp_val(hp.alm2map(alm, 256), lon, lat, lonlat=True)
    assert (found.channels[0].values[:, 15::31] - expected).std() < 0.01 * expected.std()


def test_a_patch_keeps_white_noise_at_the_stated_level():
    white = channel(noise(12 * 128**2), noise_rms="1 uK_RJ")
    found = load_observation([white], patch_centre="200 -30", patch_size="30 deg").channels[0]
    assert found.noise_beam is None
    assert found.values.var() == pytest.approx(found.variance[0, 0], rel=0.12)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"patch_centre": "40"}, "not a position"),
        ({"patch_centre": "40 100"}, "not a position"),
        ({"patch_centre": "40 0", "patch_size": "100 deg"}, "flat patch"),
        ({"patch_centre": "40 0", "patch_pixels": 10**6}, "limit"),
        ({"patch_size": "10 deg"}, "no centre"),
    ],
)
def test_bad_patches_are_refused(options, cause):
    with pytest.raises(InputError, match=cause):
        load_observation([channel(noise(12 * 64**2))], **options)
