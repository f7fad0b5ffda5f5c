"""How often a separation is wrong and trusted, or right and not, on random skies.

    python -m benchmarks.maps_verdict [--seed 1] [--count 300]

Odd seeds have a user's mistake or an effect that the model lacks. A result is wrong if any holds:

- map: inside the mask, the CMB map's rms difference from the truth is over 3 of its errors;
- index: a fitted parameter is off by more than 5 of its errors, with its calibration error and any
  true spread over the sky added in quadrature;
- power: the pulls of the CMB's TT or EE bands have an rms over 3, or a mean over 5 of its errors.
"""

import argparse
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from benchmarks.measure import Rows, markdown
from skysieve.core.arrays import Array, Flags
from skysieve.core.errors import FitError, InputError
from skysieve.core.journal import Journal
from skysieve.core.threads import use_threads
from skysieve.maps.data.channels import Beam, Channel
from skysieve.maps.inputs.load import load_inputs
from skysieve.maps.model import emission
from skysieve.maps.outputs.result import Separation
from skysieve.maps.pipeline import separate
from skysieve.maps.simulate.fields import cmb_spectra, power_law_field
from skysieve.maps.simulate.settings import SkySimulation
from skysieve.maps.simulate.sky import SimulatedSky, simulate_sky, smooth


@dataclass
class Scene:
    """What the user hands in: values[channel, stokes, pixel], and each channel's other keys."""

    sky: SimulatedSky
    values: Array
    keys: list[dict[str, Any]]
    rng: np.random.Generator
    mask: Flags | None = None

    def pick(self) -> int:
        return int(self.rng.integers(len(self.keys)))

    def along(self) -> Array:
        """[pixel]: from -1 to 1 in a random direction."""
        places = self.sky.grid.positions(np.arange(self.sky.grid.size))
        found = places @ self.rng.normal(size=places.shape[1])
        return 2 * (found - found.min()) / np.ptp(found) - 1

    def add(self, pattern: Array, spectrum: Array) -> None:
        for own, beam, size in zip(self.values, self.sky.beams, spectrum, strict=True):
            plane = np.broadcast_to(pattern, own.shape).astype(np.float32)
            own += size * (smooth(self.sky.grid, plane, beam) if beam.fwhm else plane)


def _wrong_prefix(scene: Scene) -> None:
    scene.values[scene.pick()] *= scene.rng.choice([1e-6, 1e-3, 1e3])


def _cmb_units(scene: Scene) -> None:
    channel = scene.pick()
    scene.values[channel] /= scene.sky.model.bands[channel].rj_per_cmb


def _dead(scene: Scene) -> None:
    channel = scene.pick()
    scene.values[channel] -= scene.sky.signal[channel]


def _copied(scene: Scene) -> None:
    channel = scene.pick()
    scene.values[channel] = scene.values[channel - 1]


def _swapped(scene: Scene) -> None:
    first = max(scene.pick(), 1)
    scene.values[[first - 1, first]] = scene.values[[first, first - 1]]


def _zeros(scene: Scene) -> None:
    scene.values[..., scene.along() > scene.rng.uniform(-0.2, 0.7)] = 0


def _dipole_on_a_cut_sky(scene: Scene) -> None:
    if scene.sky.stokes == "I":
        offsets = scene.rng.normal(0, 300, (len(scene.keys), 1, 1))
        cmb = np.array([band.rj_per_cmb for band in scene.sky.model.bands])[:, None, None]
        scene.values += offsets + cmb * 3360 * scene.along() * (not scene.sky.grid.has_border)
    scene.values[..., scene.along() > scene.rng.uniform(-0.3, 0.5)] = np.nan


def _masked_junk(scene: Scene) -> None:
    scene.mask = np.abs(scene.along()) > 0.15
    pixels = scene.rng.choice(np.flatnonzero(~scene.mask), scene.rng.integers(1, 30))
    scene.values[scene.pick()][:, pixels] = 10 ** scene.rng.uniform(4, 7, len(pixels))


def _gains(scene: Scene) -> None:
    scene.values *= scene.rng.normal(1, 0.005, (len(scene.keys), 1, 1))


def _wrong_noise(scene: Scene) -> None:
    factor = scene.rng.choice([0.3, 0.6, 1.5])
    for keys, rms in zip(scene.keys, scene.sky.rms[:, 0], strict=True):
        keys |= {"noise_rms": f"{factor * rms} uK_RJ", "noise_rms_map": None}


def _free_free(scene: Scene) -> None:
    spectrum = emission.free_free(scene.sky.model.frequencies, 7000.0)
    strength = 0.3 * scene.sky.sources[0, 1].std() * scene.sky.model.mixing(scene.sky.theta)[0, 1]
    pattern = power_law_field(scene.sky.grid, -2.5, scene.rng)
    scene.add(pattern * strength, spectrum / spectrum[0])


def _point_sources(scene: Scene) -> None:
    pattern, ghz = np.zeros(scene.sky.grid.size), scene.sky.model.frequencies
    pattern[scene.rng.integers(len(pattern), size=5)] = 100 * scene.values[0].std()
    scene.add(pattern, (ghz / ghz[0]) ** -2.2)


def _varying_indices(scene: Scene) -> None:
    other = simulate_sky(replace(scene.sky.settings, index_spread=0.05))
    scene.values += other.signal - scene.sky.signal
    scene.sky = replace(scene.sky, settings=other.settings)


FAULTS: dict[str, Callable[[Scene], None]] = {
    "a wrong prefix": _wrong_prefix,
    "CMB units given as RJ": _cmb_units,
    "a dead channel": _dead,
    "a copied channel": _copied,
    "two channels swapped": _swapped,
    "zeros for unobserved sky": _zeros,
    "offsets and a dipole on a cut sky": _dipole_on_a_cut_sky,
    "junk under the mask": _masked_junk,
    "gains off by 0.5%": _gains,
    "a wrong noise level": _wrong_noise,
    "unmodelled free-free": _free_free,
    "point sources": _point_sources,
    "unmodelled varying indices": _varying_indices,
}


def draw(seed: int) -> tuple[Scene, str]:
    rng = np.random.default_rng([seed, 16])
    preset = str(rng.choice(["patch", "faint-patch", "planck", "planck", "litebird"]))
    settings = SkySimulation(
        preset,  # type: ignore[arg-type]
        seed,
        nside=int(rng.choice([16, 32])),
        pixels=int(rng.choice([48, 64, 96])),
        beams=bool(rng.random() < 0.3),
        uneven_noise=bool(rng.random() < 0.2),
        noise=10 ** rng.uniform(-0.5, 0.7),
        foregrounds=10 ** rng.uniform(-0.7, 0.3),
    )
    sky = simulate_sky(settings)
    stated, keys = settings.uneven_noise or rng.random() < 0.6, []
    for band, beam, rms in zip(sky.model.bands, sky.beams, sky.rms[:, 0], strict=True):
        own = {"frequency": f"{band.frequency} GHz", "beam": f"{beam.fwhm} arcmin"}
        if sky.grid.has_border:
            own |= {"wcs": sky.grid.wcs}
        if settings.uneven_noise:
            own["noise_rms_map"] = (rms * sky.pattern).reshape(sky.grid.shape)
        elif stated:
            own["noise_rms"] = f"{rms} uK_RJ"
        keys.append(own)
    scene = Scene(sky, np.array([c.values for c in sky.observe().channels], float), keys, rng)
    fault = list(FAULTS)[seed // 2 % len(FAULTS)] if seed % 2 else "none"
    if fault in FAULTS:
        FAULTS[fault](scene)
    return scene, fault


def run(scene: Scene) -> Separation:
    sky, journal = scene.sky, Journal()
    channels = [
        Channel(values.reshape(-1, *sky.grid.shape), unit="uK_RJ", **keys)
        for values, keys in zip(scene.values, scene.keys, strict=True)
    ]
    mask = None if scene.mask is None else scene.mask.reshape(sky.grid.shape)
    components = [
        replace(c, parameters=tuple(replace(p, patch_nside=None) for p in c.parameters))
        for c in sky.model.components
    ]
    return separate(
        *load_inputs(channels, components, journal, stokes=sky.stokes, mask=mask), journal
    )


def misses(scene: Scene, result: Separation) -> Iterator[str]:
    """The rules that the result breaks."""
    sky, beam = scene.sky, result.descriptions["cmb"].beam
    truth = smooth(sky.grid, sky.sources[:, 0], Beam(beam)) if beam else sky.sources[:, 0]
    pulls = (result.maps["cmb"] - truth) / result.errors["cmb"]
    judged = np.isfinite(result.maps["cmb"]) & (True if scene.mask is None else scene.mask)
    if not (rms := np.mean(pulls[judged] ** 2) ** 0.5) <= 3:
        yield f"map {rms:.3g}"
    for name, value in sky.truth.items():
        found = result.parameters[name]
        error = np.linalg.norm(
            [found.error, found.calibration_error or 0, sky.settings.index_spread]
        )
        if abs(found.value - value) > 5 * error:
            yield f"index {name} {(found.value - value) / error:.3g}"
    column = "cmb" if sky.stokes == "I" else "cmb_ee"
    table, windows = result.power.table, result.power.windows[column]
    theory = windows @ cmb_spectra(np.arange(windows.shape[1]))[int(sky.stokes != "I")]
    pulls = np.array((table[column].value - theory) / table[f"{column}_error"].value)
    pulls = pulls[np.isfinite(pulls)]
    if len(pulls) and (np.mean(pulls**2) > 9 or abs(pulls.sum()) > 5 * len(pulls) ** 0.5):
        yield f"power {np.mean(pulls**2) ** 0.5:.3g}"


def judge(seed: int) -> tuple[str, str, str]:
    """The scene's fault, its outcome, and the details."""
    scene, fault = draw(seed)
    about = f"{scene.sky.settings.preset}, {len(scene.keys[0]) > 2 + scene.sky.grid.has_border}"
    about = about.replace("True", "noise stated").replace("False", "noise estimated")
    try:
        result = run(scene)
    except (FitError, InputError) as error:
        return fault, "refused", f"{about}: {error}"
    broken, problems = list(misses(scene, result)), result.summary["problems"]
    outcome = f"{'wrong' if broken else 'right'}, {'distrusted' if problems else 'trusted'}"
    return fault, outcome, f"{about}: {'; '.join(broken + problems)}"


OUTCOMES = ("right, trusted", "right, distrusted", "wrong, distrusted", "wrong, trusted", "refused")


def table(seeds: range) -> Rows:
    counts: Counter[tuple[str, str]] = Counter()
    for seed in seeds:
        fault, outcome, details = judge(seed)
        counts.update([(fault, outcome), ("all", outcome)])
        if outcome in ("right, distrusted", "wrong, trusted") or (fault, outcome) == (
            "none",
            "refused",
        ):
            print(f"seed {seed}, {fault}: {outcome}. {details}", flush=True)
    return [
        {"fault": fault} | {outcome: counts[fault, outcome] for outcome in OUTCOMES}
        for fault in ("none", *FAULTS, "all")
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--count", type=int, default=300)
    options = parser.parse_args()
    with use_threads(1):
        print(markdown(table(range(options.seed, options.seed + options.count))))


if __name__ == "__main__":
    main()
