"""Every command line in the manual runs. The tutorials' are run in order by test_docs.py."""

import re
import shlex
import shutil
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from astropy.io import fits
from astropy.table import Table

import skysieve
from skysieve.maps.experiment import run as bedini

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
LINES = dict.fromkeys(
    tuple(shlex.split(re.sub(r"(--out|--write) \S+", r"\1 new", line), comments=True))
    for page in PAGES
    if not page.name.startswith("tutorial")
    for block in re.findall(
        r"```(?:ba)?sh\n(.*?)```|\n\n((?:    [^\n]*\n)+)", page.read_text("utf-8"), re.DOTALL
    )
    for line in re.findall(r"^ *skysieve (.*)", "".join(block).replace("\\\n", ""), re.MULTILINE)
)


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    """A folder of cubes and one of maps, with the names that the manual uses."""
    stars, maps = (tmp_path_factory.mktemp(name) for name in ("stars", "maps"))
    (stars / "cubes").mkdir()
    field = skysieve.simulate_stars(size=40, planes=24, stars=20)
    field.catalog["id"][np.argsort(field.catalog["mag"])[:2]] = 10554, 10561
    result = skysieve.extract_spectra(field.cube, field.catalog)
    flux = result.flux
    fits.writeto(stars / "psf.fits", result.psf_image(field.wavelength[12]))
    for night in (1, 2, 3):
        result.flux = np.float32(np.random.default_rng(night).normal(flux, result.error))
        result.write(stars / f"night{night}", report=False)
    shutil.copytree(stars / "night1", stars / "result")
    skysieve.combine_spectra([stars / "night1", stars / "night2"]).write(
        stars / "combined", report=False
    )
    for name in ("stars", "cluster"):
        field.catalog.write(stars / f"{name}.csv")
    for name in ("cube.fits", "cubes/first.fits"):
        field.cube.writeto(stars / name)
    with fits.open(stars / "cube.fits", "append") as hdus:
        data, stat = field.cube["DATA"], field.cube["STAT"].data
        hdus.append(fits.ImageHDU(data.data, data.header, "SCIENCE"))
        hdus.append(fits.ImageHDU(np.sqrt(stat), name="NOISE"))
        hdus.append(fits.ImageHDU(np.uint8(stat <= 0), name="BADPIX"))

    patch = skysieve.simulate_maps(pixels=64).write(maps, report=False)
    (stars / "list.csv").write_text(f"input,catalog\n{patch}/run.toml,\n")
    return stars, patch


def wmap_files(folder):
    folder.mkdir()
    rng, size = np.random.default_rng(0), 12 * 512**2
    cmb, synchrotron = (np.repeat(each, 4**4) for each in rng.normal(0, 0.07, (2, size // 4**4)))
    for band, ghz, sigma0 in (("K", 22.8, 1.429), ("Q", 40.7, 2.188), ("V", 60.8, 3.131)):
        sky = np.float32(cmb + synchrotron * (ghz / 22.8) ** -3 + rng.normal(0, 0.2, size))
        hits = np.full(size, (sigma0 / 0.2) ** 2, np.float32)
        table = Table(
            {"TEMPERATURE": sky, "N_OBS": hits}, meta={"ORDERING": "NESTED", "TELESCOP": "WMAP"}
        )
        hdu = fits.BinTableHDU(table)
        hdu.columns["TEMPERATURE"].unit = "mK,thermodynamic"
        hdu.writeto(folder / f"wmap_band_imap_r9_9yr_{band}_v5.fits")


@pytest.mark.usefixtures("brisk")
@pytest.mark.parametrize("line", LINES, ids=" ".join)
def test_it_runs(command, inputs, tmp_path, monkeypatch, line):
    folder = tmp_path / "work"
    if {"--patch-centre", "--bins"} & set(line):
        skysieve.simulate_maps(preset="planck", nside=64, stokes="IQU").write(folder, report=False)
    elif line[1].startswith("wmap"):
        wmap_files(folder)
    else:
        shutil.copytree(inputs[line[0] in ("maps", "apply") or line[0] == "inspect"], folder)
    monkeypatch.chdir(folder)
    words = [
        found for word in line for found in (sorted(Path().glob(word)) if "*" in word else [word])
    ]
    if line[0] == "reproduce":
        small = partial(bedini.run_experiment, pixels=176, iterations=20)
        for name, value in {"PLANES": 4, "NOISES": (0.0,), "CROWDINGS": (0.2,)}.items():
            monkeypatch.setattr(f"skysieve.stars.experiment.run.{name}", value)
        monkeypatch.setattr(bedini, "run_experiment", small)
        monkeypatch.setattr("skysieve.report.page.Plot.png", b"")
        words += ["--jobs", 1, *(("--draws", 3) if line[1] == "maps" else ("--size", 20))]
    ended = command(*words)
    assert ended.status == 0, ended.err
