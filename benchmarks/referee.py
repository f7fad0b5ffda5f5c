"""The independent referee's scenes and scores, and the drivers of the peers.

They live in a folder `shared` beside the checkout. Set SKYSIEVE_PEER_PYTHON to an interpreter that
can import the peers, if this one cannot.
"""

import json
import os
import subprocess
import sys
from pathlib import Path
from typing import Any

from benchmarks.measure import Cost, Unavailable, process

SHARED = Path(__file__).resolve().parents[2] / "shared"
CUBES = ("small", "rough", "turbulence", "injected", "full")
PEER_PYTHON = os.environ.get("SKYSIEVE_PEER_PYTHON", sys.executable)


def referee(script: str, *arguments: object) -> str:
    if not (SHARED / "referee").is_dir():
        raise Unavailable("it needs the referee, in ../shared")
    return process(sys.executable, "-B", SHARED / "referee" / script, *arguments).output


def scene(work: Path, name: str, seed: int, nside: int | None = None) -> Path:
    """Made once, and kept."""
    folder = work / "-".join(str(part) for part in (name, nside, seed) if part)
    if not (folder / "truth.npz").exists():
        maker = ("cubes.py" if name in CUBES else "maps.py", "make", name)
        size = ("--nside", nside) if nside else ()
        referee(*(("injected.py",) if name == "injected" else maker), folder, "--seed", seed, *size)
    return folder


def job(folder: Path) -> tuple[object, ...]:
    """The default command line for a scene, the referee's or skysieve's own."""
    if (folder / "cube.fits").exists():
        return "stars", folder / "cube.fits", "--catalog", folder / "catalog.csv"
    return "maps", folder / "run.toml"


def score(folder: Path, result: Path) -> dict[str, Any]:
    if (folder / "cube.fits").exists():
        return json.loads(referee("cubes.py", "score", folder, result / "spectra.fits"))
    return json.loads(referee("maps.py", "score", folder, result))


def has_peer(module: str) -> bool:
    line = [PEER_PYTHON, "-c", f"import {module}"]
    return subprocess.run(line, capture_output=True, check=False).returncode == 0


def peer(driver: str | Path, *arguments: object, blas_threads: int) -> Cost:
    """Run one of the shared drivers by its name, or another by its absolute path."""
    threads = dict.fromkeys(("OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS"), str(blas_threads))
    return process(PEER_PYTHON, "-B", SHARED / "peers" / driver, *arguments, env=threads)
