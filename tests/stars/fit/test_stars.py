"""Which stars are resolved, found and moved."""

from dataclasses import replace

import numpy as np
import pytest
from astropy.table import Table, vstack
from scipy.spatial import KDTree
from star_fields import SMALL, assert_honest, extracted, field_with, pulls, rms, run

from skysieve.stars.fit.identity import restore_identities
from skysieve.stars.model.flags import StarFlag
from skysieve.stars.model.star_list import StarList
from skysieve.stars.simulate.field import simulate_field


def with_stars(*rows, **changes):
    """The small field, with (x, y, mag, listed) rows as stars 1, 2, ... in a clearing."""
    added, crowd = Table(rows=rows, names=("x", "y", "mag", "listed")), field_with()
    clear = KDTree(np.c_[added["x"], added["y"]]).query(crowd.positions)[0] > 5
    stars = vstack([added, crowd.stars[added.colnames][clear]])
    return simulate_field(replace(SMALL, **changes), stars=stars)


def flagged(spectra, flag):
    return spectra.stars[spectra.stars["flags"] & flag > 0]


def test_faint_stars_become_unresolved_light_and_every_row_is_accounted_for():
    field, spectra = field_with(faint_stars=400), extracted(faint_stars=400)
    assert_honest(field, spectra)
    assert sorted([*spectra.stars["id"], *spectra.skipped["id"]]) == sorted(field.catalog["id"])
    assert set(spectra.skipped["reason"]) >= {"unresolved", "outside"}
    assert spectra.stars["mag"].max() < 23


def test_an_inseparable_pair_is_merged_and_a_star_outside_is_modelled():
    field = with_stars((20, 20, 19.0, True), (20.05, 20, 19.5, True), (-5, 30, 14.0, True))
    spectra = run(field.cube, field.catalog)
    (host,) = flagged(spectra, StarFlag.MERGED)
    assert (host["id"], host["members"]) == (1, 2)
    assert rms((spectra.flux[0] - field.flux[:2].sum(axis=0)) / spectra.error[0]) < 1.3
    reasons = {row["id"]: (row["reason"], row["merged_into"]) for row in spectra.skipped}
    assert (reasons[2], reasons[3]) == (("merged", "1"), ("outside", ""))
    assert_honest(field, spectra, least_stars=25)


def test_a_star_listed_twice_keeps_its_light_when_its_position_is_refined():
    field = with_stars((20, 20, 15.0, True), position_error=0.01, seed=1)
    again = field.catalog[field.catalog["id"] == 1]
    again["id"], again["mag"], again["dec"] = 999, 16.5, again["dec"] + 0.017 / 3600
    spectra = run(field.cube, vstack([field.catalog, again]))
    (host,) = np.flatnonzero(spectra.stars["id"] == 1)
    assert np.mean(spectra.flux[host] / field.flux[0]) == pytest.approx(1, abs=0.005)


def test_a_blend_names_its_neighbour():
    field = with_stars((20, 20, 17.0, True), (21, 20, 17.5, True))
    first, second = run(field.cube, field.catalog).stars[:2]
    assert (first["blend_id"], second["blend_id"]) == ("2", "1")
    assert first["blend_correlation"] < -0.8
    assert first["flags"] & StarFlag.BLENDED


def test_missing_stars_are_found_beside_a_listed_one_and_beyond_the_edge():
    field = with_stars((20, 20, 20.0, True), (21.5, 21, 17.0, False), (-1.5, 30, 16.5, False))
    spectra = run(field.cube, field.catalog)
    found = flagged(spectra, StarFlag.FOUND)
    assert np.all(found["id"] < 0)
    assert np.hypot(found["x"] - 21.5, found["y"] - 21).min() < 0.05
    assert len(found) <= 2
    assert_honest(field, spectra, least_stars=25)
    assert rms(pulls(field, spectra)[0]) < 2
    assert not flagged(run(field.cube, field.catalog, find_missing=False), StarFlag.FOUND)


def test_a_catalogue_is_built_from_the_cube():
    field = field_with()
    spectra, listed = run(field.cube, None), extracted()
    clear = listed.stars[(listed.stars["snr"] > 10) & (listed.stars["flags"] == 0)]
    tree = KDTree(np.c_[spectra.stars["x"], spectra.stars["y"]])
    assert len(clear) > 10
    assert tree.query(np.c_[clear["x"], clear["y"]])[0].max() < 0.3
    assert len(flagged(spectra, StarFlag.FOUND)) == len(spectra.stars) <= len(field.stars)


def test_old_positions_are_refined_and_exact_ones_kept():
    field, spectra = field_with(position_error=0.06), extracted(position_error=0.06)
    assert_honest(field, spectra, within=0.15)
    bright = spectra.stars[spectra.stars["snr"] > 20]
    assert rms(np.c_[bright["x"], bright["y"]] - field.positions[bright["id"] - 1]) < 0.06
    assert len(flagged(spectra, StarFlag.MOVED)) > 25
    assert not extracted().stars["shift"].any()
    fixed = run(field.cube, field.catalog, refine_positions=False, find_missing=False)
    assert not fixed.stars["shift"].any()


def test_a_giant_without_a_magnitude_is_measured():
    field = field_with()
    catalog, giant = field.catalog.copy(), np.argmin(field.catalog["mag"])
    catalog["mag"][giant] = 99
    spectra = run(field.cube, catalog)
    assert flagged(spectra, StarFlag.NO_MAGNITUDE)["id"].tolist() == [catalog["id"][giant]]
    assert_honest(field, spectra)


@pytest.mark.parametrize("found_too", [False, True])
def test_a_row_that_a_bright_neighbour_captured_goes_home(found_too):
    catalog_xy, flux = np.array([[10.0, 10], [30, 30], [40, 10], [10, 40]]), np.full(4, 100.0)
    star_list = StarList.of(catalog_xy, flux, np.arange(4))
    moved, measured = np.r_[[[12.0, 10]], catalog_xy[1:]], np.r_[3000, flux[1:]]
    star_list = replace(
        star_list, listed=flux, xy=moved, measured=measured, flux=measured, error=flux / 100
    )
    star_list.position_prior[0] = np.inf
    if found_too:
        star_list += StarList.of(catalog_xy[:1], flux[:1])
    mended, count = restore_identities(star_list, fwhm=3.0)
    assert (count, len(mended), mended.row[4]) == (1, 5, -1)
    assert mended.xy[[0, 4]].tolist() == [[10, 10], [12, 10]]
    assert mended.flux[0] == pytest.approx(100)


def test_blends_do_not_widen_the_psf_of_a_crowded_field_with_no_catalogue():
    field = field_with(size=64, stars=240, planes=400, fwhm=0.75, beta=3.6, axis_ratio=0.85, seed=2)
    spectra = run(field.cube, None)
    true = 0.2 * field.optics.fwhm(field.wavelength[200])
    assert spectra.psf["fwhm"][200] == pytest.approx(true, rel=0.015)
    assert len(spectra.stars) > 145
    tree = KDTree(field.positions)
    assert tree.query(np.c_[spectra.stars["x"], spectra.stars["y"]])[0].max() < 2
