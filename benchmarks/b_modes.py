"""The tensor-to-scalar ratio on PySM's skies, over many seeds, as the referee scores it.

    python -m benchmarks.b_modes [SCENE...] [--seed N] [--seeds N]

Figures are in units of 0.001. It needs ../shared and healpy, and exits 1 if a limit is missed.
"""

import argparse
import sys
import tempfile
import warnings
from importlib import import_module
from pathlib import Path

import numpy as np

import skysieve
from benchmarks.measure import span
from benchmarks.referee import SHARED

LIMITS = {
    "lb-d0s0": {"r_error": 0.7},
    "lb-d1s1": {"r_error": 1.3, "foreground_low": 1.7, "foreground_bump": 2.4},
    "lb-d1s1-r": {"r_error": 1.3, "foreground_low": 1.7, "foreground_bump": 2.4},
    "lb-d1s1+patches": {"r_error": 1.3, "foreground_low": 1.7, "foreground_bump": 2.4},
    "lb-hard": {"r_error": 2, "foreground_low": 2.8, "foreground_bump": 7.2},
    "lb-gain": {"r_error": 1.3},
    "lb-shift": {"r_error": 1.3},
    "lb-angle": {"r_error": 1.3},
    "so-d0s0": {"r_error": 9},
    "so-hard-splits": {"r_error": 13},
}
MOST_MEAN_PULL, MOST_RMS_PULL = 1.0, 1.4
INTENSITY, MOST_SYNCHROTRON_MISS = "planck-free-free", 5
SHOWN = ("r", "r_error", "foreground_low", "foreground_bump", "residual_low", "residual_bump")


def one_seed(referee, name, seed, threads):
    scene, _, patches = name.partition("+")
    with tempfile.TemporaryDirectory() as work:
        sky, out, applied = (Path(work) / each for each in ("sky", "result", "applied"))
        referee.make(scene, sky, seed)
        options = {"patch_nside": 16} if patches else {}
        result = skysieve.separate_maps(sky / "run.toml", threads=threads, **options)
        left = skysieve.apply_filters(result, sky / "foregrounds/run.toml", threads=threads)
        found = referee.score(
            sky, result.write(out, report=False), left.write(applied, report=False)
        )
    low, high = result.b_modes.r.interval
    return found | {"covered": low <= referee.SCENES[scene].r <= high}


def free_free(referee, seeds, threads):
    """PySM's intensity in Planck's channels, fitted without its spinning dust."""
    rows = []
    for seed in seeds:
        with tempfile.TemporaryDirectory() as work:
            sky = Path(work) / "sky"
            referee.make(referee.INTENSITY, sky, seed)
            result = skysieve.separate_maps(sky / "run.toml", threads=threads)
            rows.append(referee.score(sky, result.write(Path(work) / "result", report=False)))
    keys = ("trusted", "cmb_rms", "synchrotron_miss_over_rms")
    print(f"\n{referee.INTENSITY}:", *(f"{k} {span([1 * row[k] for row in rows])};" for k in keys))
    return all(row["trusted"] and row[keys[-1]] <= MOST_SYNCHROTRON_MISS for row in rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("scenes", nargs="*", default=[*LIMITS, INTENSITY])
    parser.add_argument("--seed", type=int, default=101)
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--threads", type=int)
    options, missed = parser.parse_args(), []
    if not (SHARED / "referee").is_dir():
        print("Skipped: it needs the referee, in ../shared.")
        return 0
    sys.dont_write_bytecode = True
    sys.path.append(str(SHARED / "referee"))
    referee = import_module("bmodes")
    warnings.simplefilter("ignore", skysieve.UntrustedWarning)
    print("| scene | trusted | mean pull | rms pull | 95% covers |", " | ".join(SHOWN), "|")
    print("|---" * (5 + len(SHOWN)) + "|")
    seeds = range(options.seed, options.seed + options.seeds)
    for name in (name for name in options.scenes if name != INTENSITY):
        rows = [one_seed(referee, name, seed, options.threads) for seed in seeds]
        mean = {key: np.mean([row[key] for row in rows]) for key in rows[0]}
        rms = np.sqrt(np.mean([row["r_pull"] ** 2 for row in rows]))
        cells = [f"{mean['trusted']:.0%}", f"{mean['r_pull']:.2f}", f"{rms:.2f}"]
        cells.append(f"{mean['covered']:.0%}")
        cells += [f"{1e3 * mean[key]:.3g}" if key in mean else "" for key in SHOWN]
        print(f"| {name} |", " | ".join(cells), "|", flush=True)
        met = {key: 1e3 * mean[key] <= most for key, most in LIMITS[name].items()}
        met |= {"pulls": abs(mean["r_pull"]) <= MOST_MEAN_PULL and rms <= MOST_RMS_PULL}
        met |= {"trusted": mean["trusted"] == 1}
        missed += [f"{name}: {key}" for key, good in met.items() if not good]
    if INTENSITY in options.scenes and not free_free(referee, seeds, options.threads):
        missed.append(INTENSITY)
    print("Missed:", ", ".join(missed) or "nothing")
    return int(bool(missed))


if __name__ == "__main__":
    sys.exit(main())
