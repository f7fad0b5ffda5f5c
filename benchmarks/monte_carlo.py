"""Both estimators over many draws of the noise, on the referee's patches.

    python -m benchmarks.monte_carlo [--seed N] [--jobs N] [--scheduler ADDRESS]

It exits 1 if a figure is outside its limits.
"""

import argparse
import runpy
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np

from benchmarks.referee import SHARED
from skysieve.maps.experiment.monte_carlo import monte_carlo
from skysieve.maps.inputs.load import load_inputs

REFEREE = SHARED / "referee" / "maps.py"
DRAWS = {"patch": 500, "patch-uneven": 200, "patch-faint": 200}
LIMITS = {
    ("patch", "lagged", "bias / scatter"): (-0.25, 0.25),
    ("patch", "likelihood", "bias / scatter"): (-0.25, 0.25),
    ("patch", "likelihood", "scatter / bound"): (0, 1.15),
    ("patch", "likelihood", "coverage"): (0.63, 0.73),
    ("patch-faint", "likelihood", "scatter / bound"): (0, 1.25),
    ("patch-faint", "likelihood", "coverage"): (0.60, 0.76),
}


def noise_free_scene(name, seed):
    """The referee's sky without its noise, the model, the true indices and their bound."""
    referee = runpy.run_path(str(REFEREE))
    scene = referee["SCENES"][name]
    with tempfile.TemporaryDirectory() as folder:
        referee["make"](scene, Path(folder), seed)
        observed, model, _ = load_inputs(Path(folder) / "run.toml")
        with np.load(Path(folder) / "truth.npz") as truth:
            theta, bound = truth["parameters"], truth["bound"]
        sources = referee["draw_sources"](scene, referee["Patch"](), np.random.default_rng(seed))
        signal = referee["mixing"](scene.ghz, *scene.truth) @ sources[0]
        channels = []
        for channel, values in zip(observed.channels, signal, strict=True):
            chi2 = np.mean((channel.values - values) ** 2 / channel.variance)
            assert abs(chi2 - 1) < 0.03, "this is not the sky in the referee's files"
            channels.append(replace(channel, values=values[None].astype(np.float32)))
    return replace(observed, channels=tuple(channels)), model, theta, bound


def figures(name, seed, **where):
    """Rows of (method, figure, values), with a value for each index unless it is for the fit."""
    sky, model, truth, bound = noise_free_scene(name, seed)
    lagged, likelihood = monte_carlo(sky, model, DRAWS[name], seed=seed, **where)
    variance = np.array([channel.variance.mean() for channel in sky.channels])
    for method, draws in (("lagged", lagged), ("likelihood", likelihood)):
        norms = draws.quality_norms(truth, variance, np.argmax(model.frequencies))
        scatter = np.where(draws.on_prior.mean(axis=0) > 0.5, np.nan, draws.scatter)
        yield method, "bias / scatter", draws.bias(truth) / scatter
        yield method, "scatter / bound", scatter / bound
        yield method, "coverage", draws.coverage(truth)
        yield method, "share on a prior", draws.on_prior.mean(axis=0)
        yield method, "share trusted", [draws.trusted.mean()]
        yield method, "median |Q - I|", [np.median(norms)]
    if not lagged.on_prior.any():
        yield "likelihood", "scatter / lagged's", likelihood.scatter / lagged.scatter


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("scenes", nargs="*", default=list(DRAWS))
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--jobs", type=int)
    parser.add_argument("--scheduler")
    options = parser.parse_args()
    if not REFEREE.exists():
        print("Skipped: the referee's scenes need ../shared.")
        return 0
    missed = False
    for name in options.scenes:
        print(f"\n{name}, seed {options.seed}, {DRAWS[name]} draws (synchrotron, dust)")
        rows = figures(name, options.seed, jobs=options.jobs, scheduler=options.scheduler)
        for method, figure, values in rows:
            line = f"  {method:11}{figure:20}" + "".join(f"{value:9.3g}" for value in values)
            if limits := LIMITS.get((name, method, figure)):
                met = all(limits[0] <= value <= limits[1] for value in values)
                line += f"   {'within' if met else 'OUTSIDE'} {limits[0]} to {limits[1]}"
                missed |= not met
            print(line)
    print("\nThe paper's |Q - I| is 0.0096 for even noise, and 0.0736 for uneven noise.")
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
