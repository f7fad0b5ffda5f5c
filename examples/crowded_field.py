"""Extract the spectra of a crowded field, and write a file for each good one.

python examples/crowded_field.py OUT [CUBE CATALOG]
"""

import sys
from pathlib import Path

import skysieve

out, inputs = Path(sys.argv[1]), sys.argv[2:]
if not inputs:
    field = skysieve.simulate_stars(size=40, planes=24, stars=20)
    inputs = [field.cube, field.catalog]

result = skysieve.extract_spectra(*inputs, progress=True)
print(f"Trusted: {result.trusted}. All fluxes share an error of {result.scale_error.max():.1%}.")
result.stars["id", "mag", "snr", "flags"][:5].pprint()

result.write(out / "result")
result.export(out / "spectra", style="table", min_snr=10)
