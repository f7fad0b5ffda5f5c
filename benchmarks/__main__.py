"""Run the benchmarks, and print each one's table as Markdown."""

import argparse
import os
import tempfile
from pathlib import Path

from benchmarks.measure import apart, print_tables

PARTS = (
    "observed",
    "accuracy",
    "fields",
    "adaptive_psf",
    "stars_verdict",
    "real_speed",
    "stars_speed",
    "threads",
    "maps_speed",
    "features",
    "scaling",
)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(PARTS)}; default: all")
    parser.add_argument("--seed", type=int, default=101)
    kept = Path(tempfile.gettempdir()) / "skysieve-bench"
    parser.add_argument("--work", type=Path, default=kept, help="where scenes are kept: 20 GB")
    options = parser.parse_args()
    if unknown := set(options.parts) - set(PARTS):
        parser.error(f"unknown: {', '.join(unknown)}")
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # an installed package has its bytecode
    options.work.mkdir(parents=True, exist_ok=True)
    for part in options.parts or PARTS:
        print(f"\n## {part}\n", flush=True)
        # Apart, since a child inherits the peak memory of the process that starts it.
        apart(print_tables, part, options.work, options.seed)


if __name__ == "__main__":
    main()
