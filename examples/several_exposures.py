"""Extract several exposures of one field on all cores, and combine them.

python examples/several_exposures.py OUT CATALOG CUBE CUBE...
"""

import sys
from pathlib import Path

import skysieve

if __name__ == "__main__":  # a batch starts processes, which import this file
    out, catalog, *cubes = map(Path, sys.argv[1:])
    outcomes = skysieve.run_batch(cubes, out / "exposures", catalog=catalog, progress=True)
    good = [row["name"] for row in outcomes if row["outcome"] in ("done", "skipped")]

    combined = skysieve.combine_spectra([out / "exposures" / name for name in good])
    combined.exposures["source", "transparency", "rejected"].pprint()
    combined.write(out / "combined")
