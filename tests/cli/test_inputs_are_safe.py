"""No command or call replaces or removes a file that it reads."""

import shutil
from pathlib import Path

import pytest

import skysieve


@pytest.fixture
def work(tmp_path, monkeypatch, field_files, patch_files, star_result, map_result):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(field_files, "field")
    shutil.copytree(patch_files, "sky")
    star_result.write("stars", report=False)
    map_result.write("maps", report=False)
    Path("link").symlink_to("field")
    Path("cube.fits").symlink_to("link/cube.fits")
    Path("run.toml").write_text(Path("sky/run.toml").read_text().replace('map = "', 'map = "sky/'))
    Path("batch").mkdir()
    Path("batch/.skysieve-batch").touch()
    shutil.copytree(patch_files, "batch/first")
    Path("list.csv").write_text("input,name\nrun.toml,first\nbatch/first/run.toml,second\n")
    before = contents()
    yield
    assert contents() == before


def contents():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


@pytest.mark.usefixtures("work")
@pytest.mark.parametrize(
    "line",
    [
        "export stars --out stars",
        "export stars/spectra.fits --out stars/../stars",
        "combine stars stars --out stars",
        "stars field/cube.fits --out link",
        "stars cube.fits --out field",
        "stars cube.fits --region maps/cmb.fits --out maps",
        "maps sky/run.toml --out sky",
        "maps run.toml --out sky",
        "maps run.toml --mask maps/cmb.fits --out maps",
        "apply maps run.toml --out maps",
        "apply maps run.toml --out sky",
        "batch list.csv --out batch",
    ],
)
def test_commands(command, line):
    ended = command(*line.split(), "--overwrite")
    assert ended.status == 2 and "it is an input" in ended.err


@pytest.mark.usefixtures("work")
def test_calls():
    stars, maps = skysieve.read_result("stars"), skysieve.read_result("maps")
    applied = skysieve.apply_filters(maps, "run.toml")
    for attempt in (
        lambda: stars.export("stars", overwrite=True),
        lambda: stars.write("stars", overwrite=True),
        lambda: applied.write("sky", overwrite=True),
        lambda: applied.write("maps", overwrite=True),
        lambda: skysieve.extract_spectra("cube.fits", out="field", overwrite=True),
    ):
        with pytest.raises(skysieve.InputError, match="it is an input"):
            attempt()


def test_an_input_that_the_user_put_in_the_folder_stays(command, map_result, patch_files, tmp_path):
    out = map_result.write(tmp_path / "out", report=False)
    run = shutil.copytree(patch_files, out / "inputs") / "run.toml"
    assert command("maps", run, "--out", out, "--overwrite", "--no-report").status == 0
    assert run.exists()
