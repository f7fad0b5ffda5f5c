"""Separate the CMB from foregrounds, and run the same filters on another sky.

python examples/cmb_and_foregrounds.py OUT
"""

import sys
from pathlib import Path

import skysieve

out = Path(sys.argv[1])
sky = skysieve.simulate_maps(preset="planck", nside=32).write(out / "sky")

dust = skysieve.component("dust").vary("temperature", prior=(19.6, 2))
result = skysieve.separate_maps(sky / "run.toml", ["cmb", "synchrotron", dust])
for name in result.fitted:
    print(f"{name} = {result.parameters[name].value:.3f} +- {result.parameters[name].error:.3f}")
result.power.table["ell_min", "ell_max", "cmb", "cmb_error"][:5].pprint()
result.write(out / "result")

other = skysieve.simulate_maps(preset="planck", nside=32, seed=1).write(out / "other")
skysieve.apply_filters(result, other / "run.toml").write(out / "applied")
