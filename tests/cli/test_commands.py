import json
import shutil

import numpy as np
import pytest
from astropy.io import fits

import skysieve
from skysieve.cli.commands import app
from skysieve.stars.inputs.cube import open_cube


def summary(folder):
    return json.loads((folder / "summary.json").read_text())


def test_stars_writes_what_python_returns(command, field_files, star_result, tmp_path):
    cube, out = field_files / "cube.fits", tmp_path / "out"
    ended = command(
        "stars", cube, "--catalog", field_files / "catalog.csv", "--out", out, "--cubes"
    )
    assert ended.status == 0
    assert str(out / "report.html") in ended.out
    assert "report: " in ended.err
    np.testing.assert_array_equal(fits.getdata(out / "spectra.fits", "FLUX"), star_result.flux)
    whole = fits.getdata(out / "model.fits") + fits.getdata(out / "residual.fits")
    np.testing.assert_allclose(whole, fits.getdata(cube), rtol=1e-4, atol=1e-2)
    hint = open_cube(out / "model.fits").psf_hint  # from MPDAF's keywords
    np.testing.assert_allclose(hint.fwhm, star_result.psf["fwhm"], rtol=0.01)
    with fits.open(out / "starless.fits") as hdus:
        assert all(hdu.verify_checksum() == 1 for hdu in hdus)
    assert {"writing", "report"} < summary(out)["seconds"].keys()


def test_maps_prints_its_parameters_and_may_skip_the_report(command, patch_files, tmp_path):
    ended = command("maps", patch_files / "run.toml", "--out", tmp_path / "out", "--no-report")
    assert ended.status == 0
    assert "synchrotron.beta = -2." in ended.err
    names = {path.name for path in (tmp_path / "out").iterdir()}
    assert {"cmb.fits", "dust_wiener.fits", "power.ecsv", "summary.json"} < names
    assert "report.html" not in names


def test_a_typed_option_wins_over_the_run_file_even_at_its_default(command, patch_files, tmp_path):
    run = shutil.copytree(patch_files, tmp_path / "in") / "run.toml"
    run.write_text('method = "lagged"\n' + run.read_text())
    for options, method in (((), "lagged"), (("--method", "likelihood"), "likelihood")):
        command("maps", run, "--out", tmp_path / method, "--no-report", *options)
        assert summary(tmp_path / method)["settings"]["method"] == method


def test_apply_to_the_same_maps_gives_the_same_components(
    command, patch_files, map_result, tmp_path
):
    stored = map_result.write(tmp_path / "first", report=False)
    assert command("apply", stored, patch_files / "run.toml", "--out", tmp_path / "out").status == 0
    again = skysieve.read_result(tmp_path / "out")
    np.testing.assert_allclose(again.maps["cmb"], map_result.maps["cmb"], atol=0.01)


def test_export_writes_the_stars_asked_for(command, star_result, tmp_path):
    stored = star_result.write(tmp_path / "stars", report=False)
    ended = command(
        "export", stored, "--ids", *star_result.stars["id"][:3], "--out", tmp_path / "out"
    )
    assert ended.status == 0
    assert len(list((tmp_path / "out").glob("*.fits"))) == 3


def test_combine_lowers_the_errors(command, star_result, tmp_path):
    first = star_result.write(tmp_path / "first", report=False)
    other = skysieve.read_result(first)
    other.flux += other.error * np.random.default_rng(0).standard_normal(other.flux.shape, "f4")
    second = other.write(tmp_path / "second", report=False)
    assert command("combine", first, second, "--out", tmp_path / "out").status == 0
    ratio = np.median(skysieve.read_result(tmp_path / "out").error) / np.median(other.error)
    assert ratio == pytest.approx(0.5**0.5, rel=0.05)
    assert "2 exposures" in (tmp_path / "out/report.html").read_text()


def test_inspect_tells_inputs_apart(command, field_files, patch_files, map_result, tmp_path):
    stored = map_result.write(tmp_path / "stored", report=False)
    paths = field_files / "cube.fits", field_files / "catalog.csv", patch_files / "run.toml", stored
    ended = command("inspect", *paths)
    assert ended.status == 0
    for fact in ("40 x 40 spaxels", "ra, dec, in degrees", "30 GHz", "dust.beta"):
        assert fact in ended.out


def test_inspect_writes_a_run_file_that_runs_and_replaces_none(command, patch_files, tmp_path):
    line = "inspect", *sorted(patch_files.glob("*.fits")), "--write", tmp_path / "run.toml"
    assert command(*line).status == 0
    assert (
        command("maps", tmp_path / "run.toml", "--out", tmp_path / "out", "--no-report").status == 0
    )
    (tmp_path / "run.toml").write_text("edited")
    assert command(*line).status == 2
    assert (tmp_path / "run.toml").read_text() == "edited"


def test_a_fit_that_ends_on_a_bound_is_no_success(command, patch_files, tmp_path):
    run = shutil.copytree(patch_files, tmp_path / "in") / "run.toml"
    run.write_text(run.read_text() + "\n[synchrotron]\nbeta = { bounds = [-2.5, -2.0] }\n")
    ended = command("maps", run, "--out", tmp_path / "out", "--quiet")
    assert (ended.status, ended.out) == (1, "")
    assert "synchrotron.beta ended on its bound" in ended.err
    assert "Do not trust this result" in (tmp_path / "out/report.html").read_text()
    assert (
        command("apply", tmp_path / "out", run, "--out", tmp_path / "b", "--no-report").status == 1
    )
    with pytest.warns(skysieve.UntrustedWarning, match="bound") as caught:
        assert not skysieve.separate_maps(run).trusted
    assert caught[0].filename == __file__


@pytest.mark.parametrize(("typed", "bins"), [("20", 20), ("30 50 70", (30, 50, 70))])
def test_bins_are_a_width_or_edges(typed, bins):
    for line in (f"maps a --bins {typed} --out b", f"batch a --maps.bins {typed} --out b"):
        arguments = app.parse_args(line)[1].kwargs
        assert arguments.get("settings", arguments.get("maps")).given == {"bins": bins}
