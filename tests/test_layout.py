"""Imports point one way, and the command starts without the numerical libraries."""

import ast
import subprocess
import sys
from pathlib import Path

import pytest

import skysieve

LAYERS = {"core": 0, "maps": 1, "stars": 1, "report": 2, "api": 3, "cli": 4}
HALVES = {
    "maps": "settings < pixels, model < emission, data, power, identifiability, densities"
    " < inputs, fitting < lagged, filtering < varying, moments < analysis < outputs"
    " < apply, simulate < pipeline < experiment",
    "stars": "settings < inputs, solver < psf, simulate < noise, model, alignment < nebula"
    " < fit, planes < chapter, outputs < pipeline, combine < experiment",
}
"""A name may import only those in the groups to its left."""
PACKAGE = Path(skysieve.__file__).parent
LOADED = """
import sys
from skysieve.cli.main import run
assert run(sys.argv[1:]) == 0
print(*{name.partition(".")[0] for name in sys.modules})
"""


def imports(folder):
    """Each module under a folder with each name of the package that it imports, in parts."""
    paths = [path for path in (PACKAGE / folder).rglob("*.py") if path.name != "__init__.py"]
    assert paths
    for path in paths:
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import | ast.ImportFrom):
                assert not getattr(node, "level", 0), path
                prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
                for alias in node.names:
                    package, *parts = (prefix + alias.name).split(".")
                    if package == "skysieve":
                        yield path.relative_to(PACKAGE).with_suffix("").parts, parts


@pytest.mark.parametrize("layer", LAYERS)
def test_a_layer_imports_only_those_below_it(layer):
    for module, (other, *_) in imports(layer):
        assert other == layer or LAYERS[other] < LAYERS[layer], module


@pytest.mark.parametrize("half", HALVES)
def test_each_half_imports_against_the_flow_of_its_data(half):
    groups = enumerate(HALVES[half].split("<"))
    level = {name.strip(): place for place, group in groups for name in group.split(",")}
    for module, name in imports(half):
        assert module[1] in level
        if name[0] == half and name[1] != module[1]:
            assert level[name[1]] < level[module[1]], (module, name)


def loaded_by(*line):
    ended = subprocess.run([sys.executable, "-c", LOADED, *line], capture_output=True, check=True)
    return set(ended.stdout.decode().splitlines()[-1].split())


@pytest.mark.parametrize("line", ["--help", "batch --help"])
def test_help_imports_no_numerical_library(line):
    assert not loaded_by(*line.split()) & {"numpy", "numba", "astropy", "scipy", "matplotlib"}


def test_a_run_with_no_report_imports_no_plotting(tmp_path):
    sky = skysieve.simulate_maps(preset="planck", nside=16).write(tmp_path / "sky")
    loaded = loaded_by("maps", sky / "run.toml", "--out", tmp_path / "out", "--no-report")
    assert "ducc0" in loaded
    assert "matplotlib" not in loaded
