"""The examples and tables of the pages on map inputs."""

import re
from dataclasses import fields
from pathlib import Path

import numpy as np
import pytest
from map_files import run_file

from skysieve.maps.data.channels import Channel
from skysieve.maps.inputs.load import load_inputs
from skysieve.maps.model.components import BUILT_IN
from skysieve.maps.simulate.output import write_sky
from skysieve.maps.simulate.settings import SkySimulation
from skysieve.maps.simulate.sky import simulate_sky

DOCS = Path(__file__).parents[2] / "docs"


def page(name):
    return (DOCS / f"{name}.md").read_text(encoding="utf-8")


def examples(name, language):
    return re.findall(rf"```{language}\n(.*?)```", page(name), re.DOTALL)


@pytest.mark.parametrize("name", ["components", "from-fgbuster"])
def test_the_python_examples_find_the_dust_index(name, tmp_path, monkeypatch):
    sky = simulate_sky(SkySimulation("planck", nside=16))
    write_sky(sky, tmp_path)
    monkeypatch.chdir(tmp_path)
    to_cmb, arcmin = (
        1 / sky.model.mixing(sky.theta)[:, 0],
        np.degrees(sky.grid.pixel_area**0.5) * 60,
    )
    scope = {
        "maps": [c.values[0] * k for c, k in zip(sky.observe().channels, to_cmb, strict=True)],
        "ghz": sky.model.frequencies,
        "depths": sky.rms[:, 0] * to_cmb * arcmin,
    }
    for code in examples(name, "python"):
        exec(code, scope)
        [beta] = [p for key, p in scope["result"].parameters.items() if key.endswith("dust.beta")]
        assert beta.value == pytest.approx(sky.truth["dust.beta"], abs=0.01)


def test_the_component_tables_are_understood(tmp_path):
    model = load_inputs(run_file(tmp_path, examples("run-toml", "toml")[1]))[1]
    assert [p.patch_nside for p in model.free] == [4, 16, 16, None]


def test_every_channel_key_and_component_is_listed():
    assert all(f"`{entry.name}`" in page("run-toml") for entry in fields(Channel))
    assert all(f"| `{name}` |" in page("components") for name in BUILT_IN)
