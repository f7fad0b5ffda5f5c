import astropy.units as u
import numpy as np
import pytest
from astropy.coordinates import EarthLocation, SkyCoord, get_body_barycentric_posvel
from astropy.table import Table
from astropy.time import Time
from astropy.utils import iers
from numpy.testing import assert_allclose, assert_array_equal
from star_samples import assert_conforms, sample_spectra, store

from skysieve.core.errors import InputError
from skysieve.core.journal import Journal
from skysieve.stars.combine.exposures import combine_spectra
from skysieve.stars.combine.frames import barycentric_velocity
from skysieve.stars.combine.stack import transparency
from skysieve.stars.model.flags import PlaneFlag, StarFlag
from skysieve.stars.outputs.result import read_spectra
from skysieve.stars.simulate.population import LIGHT_SPEED

GRID = np.arange(5000, 5750, 1.25)
LEVELS = np.geomspace(3000, 15, 30)[:, None]


def truth(wavelength=GRID, velocity=0.0):
    rest = wavelength / (1 + np.reshape(velocity, (-1, 1)) / LIGHT_SPEED)
    lines = sum(np.exp(-0.5 * ((rest - at) / 1.8) ** 2) for at in range(5100, 5700, 90))
    return LEVELS * (1 - 0.5 * lines)


def exposure(seed, flux=None, wavelength=GRID, **cards):
    flux = truth(wavelength) if flux is None else flux
    error = np.sqrt(25 + 0.3 * flux)
    noisy = np.random.default_rng(seed).normal(flux, error)
    return sample_spectra(wavelength, np.arange(1, 31), noisy, error, **cards)


def pulls(combined):
    return (combined.flux - truth(combined.wavelength)) / combined.error


def test_clouds_are_divided_out_and_errors_stay_true(tmp_path):
    clouds = [0.7, 1, 0.4 * (GRID / 5400) ** 2]
    parts = [exposure(n, truth() * cloud) for n, cloud in enumerate(clouds)]
    parts[2].flux[:, 200:260] = np.nan
    combined = combine_spectra([store(part, tmp_path / str(n)) for n, part in enumerate(parts)])
    assert_allclose(combined.exposures["transparency"], [0.7, 1, 0.4], atol=0.01)
    assert pulls(combined).std() == pytest.approx(1, abs=0.04) and abs(pulls(combined).mean()) < 0.1
    assert not combined.dq.any() and not combined.stars["flags"].any()
    assert combined.header["EXPTIME"] == 75
    again = read_spectra(store(combined, tmp_path / "all"))
    assert_array_equal(again.flux, combined.flux)
    assert (again.exposures == combined.exposures).all()
    assert_conforms(tmp_path / "all/spectra.fits")


@pytest.mark.parametrize("count", [2, 3, 4])
def test_cosmic_rays_go_and_a_variable_star_stays(count):
    parts = [exposure(n) for n in range(count)]
    parts[0].flux[:, 82] += 900
    parts[1].flux[:, 300] -= 900
    parts[1].flux[0] *= 1.3
    combined = combine_spectra(parts)
    assert np.abs(pulls(combined)[1:, [82, 300]]).max() < 4
    assert set(np.nonzero(combined.dq & PlaneFlag.OUTLIER)[1]) == {82, 300}
    assert not combined.stars["flags"].any()


@pytest.mark.parametrize("speed", [25, 300])
def test_moving_lines_are_flagged_and_not_clipped(speed):
    velocity = np.where(np.arange(30) == 4, speed, 0)
    combined = combine_spectra([exposure(1), exposure(2), exposure(3, truth(velocity=velocity))])
    assert np.flatnonzero(combined.stars["flags"] & StarFlag.LINES_MOVE).tolist() == [4]
    assert not combined.dq.any()


def test_other_grids_and_units_give_unbiased_sums():
    other = exposure(2, wavelength=GRID + 10.6)
    other.flux, other.error, other.unit = other.flux * 1e-20, other.error * 1e-20, "erg/(s cm2 AA)"
    combined = combine_spectra([exposure(1), other])
    assert len(combined.wavelength) == len(GRID) + 8 and np.isfinite(combined.flux).all()
    assert pulls(combined).reshape(30, -1, 16).sum(axis=2).std() / 4 == pytest.approx(1, abs=0.08)
    assert not combined.stars["flags"].any()


def test_the_barycentric_correction_is_made_once():
    moving = {"SPECSYS": "TOPOCENT", "TELESCOP": "ESO-VLT-U4"}
    with iers.conf.set_temp("auto_download", False), iers.conf.set_temp("auto_max_age", None):
        site = EarthLocation.from_geodetic(-70.4045, -24.6268)
        time = Time(56865.0828, format="mjd")
        expected = (
            site.get_gcrs_posvel(time)[1].xyz
            + get_body_barycentric_posvel("earth", time.tdb)[1].xyz
        )
    expected = (expected @ SkyCoord(30, 0, unit="deg").cartesian.xyz).to_value(u.km / u.s)
    assert barycentric_velocity("", exposure(1, **moving).header) == pytest.approx(
        expected, abs=0.005
    )
    combined = combine_spectra([exposure(1), exposure(2, truth(velocity=-expected), **moving)])
    assert_allclose(combined.exposures["velocity_correction"], [0, expected], atol=0.005)
    assert not combined.stars["flags"].any() and combined.header["SPECSYS"] == "BARYCENT"
    assert not combine_spectra([combined, exposure(3)]).exposures["velocity_correction"].any()


def test_a_merged_pair_is_kept_apart_from_a_split_one():
    pair = truth()
    pair[0] += pair[29]
    merged = exposure(1, pair)
    for key in ("flux", "error", "dq", "stars"):
        setattr(merged, key, getattr(merged, key)[:29])
    merged.skipped = Table({"id": [30], "reason": ["merged"], "merged_into": ["1"]})
    combined = combine_spectra([merged, exposure(2), exposure(3)])
    counts = dict(combined.stars.iterrows("id", "exposures"))
    assert (counts["1+30"], counts["1"], counts["30"], counts["2"]) == (1, 2, 2, 3)
    assert combined.skipped["id"].tolist() == [9999]


@pytest.mark.parametrize("faint", [False, True])
def test_a_found_companion_that_one_exposure_hides_splits_its_host_unless_it_is_faint(faint):
    host, pair = 0 if faint else 25, truth()
    pair[host] += pair[29]
    sharp, blurred = exposure(1), exposure(2, pair)
    sharp.stars["flags"][29] = StarFlag.FOUND
    for key, step in (("ra", 0), ("dec", 0.3 / 3600)):
        sharp.stars[key][29] = sharp.stars[key][host] + step
    for key in ("flux", "error", "dq", "stars"):
        setattr(blurred, key, getattr(blurred, key)[:29])
    stars = combine_spectra([sharp, blurred]).stars
    assert stars["exposures"][host] == 1 + faint and len(stars) == 31 - faint
    assert faint or (stars["id"][-1] == "26+-1" and stars["flags"][-1] == StarFlag.MERGED)


@pytest.mark.parametrize("catalogued", [0, 20])
def test_found_stars_are_matched_by_position(catalogued):
    first, second = exposure(1), exposure(2)
    for part in (first, second):
        part.stars["flags"][catalogued:] = StarFlag.FOUND
    second.stars["id"][catalogued:] = second.stars["id"][catalogued:][::-1].copy()
    second.stars["dec"] += 1.5 / 3600
    combined = combine_spectra([first, second])
    assert combined.stars["exposures"].tolist() == [2] * 30
    assert len(set(combined.stars["id"])) == 30 and np.abs(pulls(combined)).max() < 5.5


def test_an_untrusted_exposure_taints_the_result():
    bad, journal = exposure(2), Journal()
    bad.summary |= {"trusted": False, "problems": ["The PSF did not converge."]}
    assert not combine_spectra([exposure(1), bad], journal).summary["trusted"]


def test_refusals():
    def changed(change):
        part = exposure(2)
        change(part)
        return part

    for other, message in [
        (exposure(1), "same spectra"),
        (exposure(2, wavelength=GRID + 2000), "no wavelengths in common"),
        (exposure(2, SPECSYS="LSRK"), "velocity frame"),
        (changed(lambda part: setattr(part, "unit", "count")), "unit"),
        (changed(lambda part: part.spectral_header.set("CTYPE1", "WAVE")), "vacuum"),
        (changed(lambda part: part.stars["id"].put(range(30), range(30, 0, -1))), "other stars"),
    ]:
        with pytest.raises(InputError, match=message):
            combine_spectra([exposure(1), other])
    with pytest.raises(InputError, match="fewer than two"):
        combine_spectra([exposure(1)])


def test_no_exposure_counts_twice():
    again = exposure(1)
    again.flux += 0.3 * again.error * np.random.default_rng(5).standard_normal(again.flux.shape)
    again.flux *= 1.1
    again.error *= 1.2
    with pytest.raises(InputError, match="same exposure"):
        combine_spectra([exposure(1), exposure(2), again])
    with pytest.raises(InputError, match="count twice"):
        combine_spectra([combine_spectra([exposure(1), exposure(2)]), exposure(2)])
    nights = [exposure(n, **{"DATE-OBS": f"2014-07-2{n}T01:00:00"}) for n in (1, 2, 2)]
    nights[2].flux *= 1.01
    with pytest.raises(InputError, match="exposure of 2014-07-22"):
        combine_spectra([combine_spectra(nights[:2]), nights[2]])


def test_the_scale_error_covers_the_luck_of_the_clearest_exposure():
    rng, errors, pulls = np.random.default_rng(0), np.array([0.03] * 5 + [0.3]), []
    for _ in range(100):
        level = np.exp(rng.normal(0, errors))[:, None, None] * np.ones((6, 3, 1))
        clear, error = transparency(level, 1e-6 * level, errors[:, None])
        pulls.append(np.log(level[0, 0, 0] / clear[0, 0]) / error[0])
    assert np.sqrt(np.mean(np.square(pulls))) == pytest.approx(1, abs=0.2)


def test_shared_errors_are_carried():
    parts = [exposure(1, 0.5 * truth()), exposure(2)]
    for part, error in zip(parts, (0.01, 0.02), strict=True):
        part.scale_error, part.stars["continuum_error"] = np.full(len(GRID), error), 0.03
    combined = combine_spectra(parts)
    assert_allclose(combined.scale_error, 0.02, 1e-6)
    assert_allclose(combined.stars["continuum_error"], 0.03)
