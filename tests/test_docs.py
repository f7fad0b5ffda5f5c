"""The manual's commands run, its links lead somewhere, and its lists match the code."""

import re
import shlex
from dataclasses import fields
from pathlib import Path

import pytest

from skysieve.maps.settings import MapSettings
from skysieve.stars.model.flags import PLANE_FLAGS, REASONS, STAR_FLAGS
from skysieve.stars.settings import StarSettings

ROOT = Path(__file__).parents[1]


def text(name):
    return (ROOT / "docs" / name).read_text(encoding="utf-8")


def follow(page, command):
    """Run a page's shell and Python blocks in order, and return the Python's variables."""
    variables = {}
    for language, block in re.findall(r"```(sh|python)\n(.*?)```", text(page), re.DOTALL):
        if language == "python":
            exec(block, variables)
            continue
        for program, *words in map(shlex.split, block.splitlines()):
            ended = command(*words)
            assert (program, ended.status) == ("skysieve", 0), ended.err
    return variables


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_the_stars_tutorial(command):
    done = follow("tutorial-stars.md", command)
    assert done["np"].nanstd(done["pulls"]) == pytest.approx(1, abs=0.1)
    assert len(list(Path("spectra").glob("*.fits"))) > 30


def test_the_maps_tutorial(command):
    curvature = follow("tutorial-maps.md", command)["curved"].parameters["synchrotron.curvature"]
    assert abs(curvature.value) < 4 * curvature.error
    assert Path("applied/cmb.fits").exists()


def test_the_python_page(command):
    done = follow("python.md", command)
    beta = done["result"].parameters["dust.beta"]
    assert abs(beta.value - done["sky"].truth["dust.beta"]) < 4 * beta.error


def test_the_glossary_has_every_flag_as_the_code_defines_it():
    rows = [
        f"| {flag.value} | `{flag.name}` | {meaning} |"
        for flags in (STAR_FLAGS, PLANE_FLAGS)
        for flag, meaning in flags.items()
    ]
    rows += [f"| `{reason}` | {meaning} |" for reason, meaning in REASONS.items()]
    assert not set(rows) - set(text("glossary.md").splitlines())


def test_every_setting_is_listed():
    listed = set(re.findall(r"--(?:no-)?([a-z-]+)", text("commands.md")))
    assert {f.name.replace("_", "-") for f in fields(StarSettings) + fields(MapSettings)} <= listed


def test_links_lead_somewhere():
    for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]:
        for name, anchor in re.findall(r"\]\(([\w./-]*)(?:#([\w-]+))?\)", page.read_text("utf-8")):
            target = page.parent / (name or page.name)
            assert target.exists(), (page.name, name)
            if anchor:
                headings = re.findall(r"^#+ (.*)", target.read_text("utf-8").lower(), re.MULTILINE)
                anchors = [re.sub(r"[^\w -]", "", each).replace(" ", "-") for each in headings]
                assert anchor in anchors, (page.name, name, anchor)
