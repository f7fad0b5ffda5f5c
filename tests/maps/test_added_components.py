"""Each component beyond the paper's three, and a user's own, recovered from a simulated sky."""

import numpy as np
import pytest

from skysieve import separate_maps
from skysieve.maps.data.channels import Channel
from skysieve.maps.model.components import component
from skysieve.maps.model.mixing import make_model
from skysieve.maps.pixels.geometry import Sphere
from skysieve.maps.simulate import fields

GHZ = (5, 11, 17, 23, 33, 44, 70, 100, 143, 217, 280, 353, 545, 857)
GRID = Sphere(16)


def haze(ghz, slope=-0.8, cutoff=60.0):
    return ghz**slope * np.exp(-ghz / cutoff)


CASES = {
    "free_free": (component("free_free"), {}),
    "spinning_dust": (component("spinning_dust").vary("width"), {"peak": 27.0, "width": 0.45}),
    "sz": (component("sz"), {}),
    "co": (component("co"), {"ratio_21": 0.8, "ratio_32": 0.45}),
    "synchrotron": (component("synchrotron").vary("curvature"), {"beta": -2.8, "curvature": -0.06}),
    "dust": (component("dust"), {"beta": 1.4, "temperature": 24.0}),
    "haze": (haze, {"slope": -1.0, "cutoff": 90.0}),
}


@pytest.mark.parametrize("name", CASES)
def test_parameters_and_map_are_recovered(name):
    entry, values = CASES[name]
    components = [*(each for each in ("cmb", "synchrotron", "dust") if each != name), entry]
    model, rng = make_model(components, GHZ), np.random.default_rng(8)
    truth = {p.name: p.start for p in model.free} | {f"{name}.{k}": v for k, v in values.items()}
    sources = np.array([30 * fields.power_law_field(GRID, -2.5, rng) for _ in components])
    maps = model.mixing(list(truth.values())) @ sources + rng.normal(size=(len(GHZ), GRID.size))
    channels = [
        Channel(own, f"{ghz} GHz", "uK_RJ", noise_rms="1 uK")
        for own, ghz in zip(maps, GHZ, strict=True)
    ]
    result = separate_maps(channels, components)
    assert result.trusted
    for key, value in truth.items():
        found = result.parameters[key]
        assert found.status == "fitted"
        assert abs(found.value - value) < 3.5 * found.error < 0.15 * abs(value)
    miss = result.maps[name][0] - sources[-1]
    assert miss.std() < 3
    assert 0.7 < np.std(miss / result.errors[name][0]) < 1.5
