"""Separating maps, against FGBuster and against the floor of one transform a channel."""

import os
import resource
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import healpy
import numpy as np

import skysieve
from benchmarks.floors import transform_floor
from benchmarks.measure import REPEATS, Rows, apart, command, quickest
from benchmarks.referee import has_peer, job, peer, referee, scene, score
from skysieve.core.threads import available_cores, use_threads
from skysieve.maps.analysis.groups import fit_indices
from skysieve.maps.fitting.fit import Fit
from skysieve.maps.inputs.load import load_inputs
from skysieve.maps.model import emission

DEGRADED_NSIDE, PATCH_NSIDE = 64, 8
SKIES = 3  # FGBuster's time changes severalfold from one to the next
ARCHIVE_MEMORY = 20e9  # bytes, to make that scene at nside 2048


def tables(work: Path, seed: int) -> Iterator[Rows]:
    skies = [scene(work, "sky", each) for each in range(seed, seed + SKIES)]
    sky, patch = skies[0], scene(work, "patch", seed)
    floor = apart(transform_floor, sky / "run.toml")
    races = [
        ([apart(_separate, sky, threads) for threads in (None, 1)], sky, None),
        *(([apart(_separate, other, None)], other, None) for other in skies[1:]),
        ([apart(_fit, sky, "likelihood")], sky, DEGRADED_NSIDE),
        ([apart(_fit, patch, method) for method in ("likelihood", "lagged")], patch, None),
    ]
    rows = []
    for ours, folder, nside in races:
        theirs = [apart(_fgbuster, folder, work, nside)] if has_peer("fgbuster") else []
        for row in theirs + ours:
            row |= {"times faster": theirs[0]["seconds"] / row["seconds"]} if theirs else {}
            row |= {"floors": row["seconds"] / floor} if folder in skies else {}
            rows.append({"scene": folder.name.replace("-", ", seed "), **row})
    yield rows
    yield b_mode_race(work, seed)
    sizes = (("sky", None), ("sky", 2048), ("archive", 1024))
    yield [_whole_process(work, name, seed, nside, "--no-report") for name, nside in sizes]
    if os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") > ARCHIVE_MEMORY:
        yield [_whole_process(work, "archive", seed, 2048)]


def b_mode_race(work: Path, seed: int) -> Rows:
    """PySM's d1s1 in LiteBIRD's channels: the moments and r, against indices in patches.

    The function is set against FGBuster's fit, and the command against its whole process.
    """
    folder = work / f"lb-d1s1-{seed}"
    referee("bmodes.py", "make", "lb-d1s1", folder, "--seed", seed)
    run, out = folder / "run.toml", work / "result"
    seconds = {
        "separate_maps": apart(quickest, partial(skysieve.separate_maps, run)),
        "the command": command(*job(folder), "--no-report", out=out, repeats=REPEATS).seconds,
    }
    if not has_peer("fgbuster"):
        return [{"lb-d1s1": name, "seconds": own} for name, own in seconds.items()]
    observation = load_inputs(run)[0]
    channels, arcmin = observation.channels, np.degrees(observation.grid.pixel_area**0.5) * 60
    np.savez(
        work / "peer-in.npz",
        maps=[c.values / c.band.rj_per_cmb for c in channels],
        ghz=[c.band.frequency for c in channels],
        fwhm=[c.beam.fwhm for c in channels],
        depth=[np.sqrt(c.variance.mean()) * arcmin / c.band.rj_per_cmb for c in channels],
        mask=observation.mask,
    )
    driver = Path(__file__).with_name("fgbuster_patches.py")
    fit = partial(peer, driver, work / "peer-in.npz", PATCH_NSIDE, blas_threads=available_cores())
    rows = []
    for label, tolerance in (("its defaults", ()), ("tol=1", (1,))):
        cost = fit(*tolerance)
        theirs = float(cost.output.split()[-1]), cost.seconds
        for (name, own), other in zip(seconds.items(), theirs, strict=True):
            times = {"seconds": own, "FGBuster's": other, "times faster": other / own}
            rows.append({"lb-d1s1": name, "FGBuster with": label} | times)
    return rows


def _whole_process(
    work: Path, name: str, seed: int, nside: int | None, *options: str
) -> dict[str, object]:
    folder, out = scene(work, name, seed, nside), work / "result"
    floor = apart(transform_floor, folder / "run.toml")
    repeats = 1 if not options else 2 if nside else REPEATS
    cost = command(*job(folder), *options, out=out, repeats=repeats)
    return {
        " ".join(["skysieve maps", *options]): f"{name}, nside {nside or 512}",
        "seconds": cost.seconds,
        "floors": cost.seconds / floor,
        "GB": cost.gigabytes,
        "unbiased_over_oracle": score(folder, out)["unbiased_over_oracle"],
    }


def _separate(folder: Path, threads: int | None) -> dict[str, object]:
    channels = [
        skysieve.Channel(
            channel.values[0],
            frequency=f"{channel.band.frequency} GHz",
            unit="uK_RJ",
            ordering="ring",
            noise_rms=f"{np.sqrt(channel.variance.item())} uK_RJ",
        )
        for channel in load_inputs(folder / "run.toml")[0].channels
    ]
    call = partial(
        skysieve.separate_maps, channels, ["cmb", "synchrotron", "dust"], threads=threads
    )
    seconds, result = quickest(call), call()
    return {
        "run": "separate_maps" + (", one thread" if threads else ""),
        "seconds": seconds,
        "GB": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9,
        **_errors(
            folder, [result.parameters[name].value for name in result.fitted], result.maps["cmb"]
        ),
    }


def _fit(folder: Path, method: str) -> dict[str, object]:
    observation, model, settings = load_inputs(folder / "run.toml")

    def call() -> Fit:
        # A new model, so that no repeat finds its checks already made.
        return fit_indices(observation, replace(model), replace(settings, method=method))

    with use_threads(None):
        return {
            "run": f"fit, {method}",
            "seconds": quickest(call, 7),
            **_errors(folder, call().theta),
        }


def _fgbuster(folder: Path, work: Path, nside: int | None) -> dict[str, object]:
    channels, truth = load_inputs(folder / "run.toml")[0].channels, np.load(folder / "truth.npz")
    maps = np.array([channel.values[0] for channel in channels])
    sigma, degrading = np.sqrt([channel.variance.item() for channel in channels]), 0.0
    if nside:
        degrading = quickest(partial(healpy.ud_grade, maps, nside))
        maps, sigma = healpy.ud_grade(maps, nside), sigma * nside / truth["nside"]
    fixed = {"t_dust": 18.0} if len(truth["parameters"]) == 2 else {}
    ghz = [channel.band.frequency for channel in channels]
    np.savez(work / "peer-in.npz", maps=maps, freq_ghz=ghz, sigma=sigma, **fixed)
    runs = []
    for _ in range(1 if maps.size > 10**7 else REPEATS):
        files = work / "peer-in.npz", work / "peer.npz"
        cost = peer("run_fgbuster.py", *files, blas_threads=available_cores())
        runs.append(float((found := np.load(files[1]))["seconds"]))
    values = [found[key] for key in ("beta_s", "beta_d", "t_dust")[: len(truth["parameters"])]]
    cmb = (
        found["comps"][0] / emission.cmb(np.array(100.0)) if truth["nside"] and not nside else None
    )
    return {
        "run": "FGBuster" + (f", degraded to nside {nside}" if nside else ""),
        "seconds": min(runs) + degrading,
        "GB": cost.gigabytes,
        **_errors(folder, values, cmb),
    }


def _errors(folder: Path, values: object, cmb: np.ndarray | None = None) -> dict[str, float]:
    truth = np.load(folder / "truth.npz")
    miss = np.abs(np.array(values, float) - truth["parameters"]) / truth["bound"]
    errors = {"worst miss over bound": float(miss.max())}
    return errors if cmb is None else errors | {"CMB error, uK": float(np.std(cmb - truth["cmb"]))}
