"""How often a separation is wrong and trusted, or right and not, on random skies.

    python -m benchmarks.maps_verdict [--seed 1] [--count 300]

Odd seeds have a user's mistake or an effect that the model lacks. A result is wrong if any holds:

- map: inside the mask, the CMB map's rms difference from the truth is over 3 of its errors,
  with its calibration error added in quadrature;
- foreground: the same of another map, less its offset and dipole, if that is over 5% of its rms;
- index: a fitted parameter is off by more than 5 of its errors, with its calibration error and any
  true spread over the sky added in quadrature;
- power: the pulls of the CMB's TT or EE bands have an rms over 3, or a mean over 5 of its errors;
- r: the tensor-to-scalar ratio, which is 0, is off by more than 5 of its errors.
"""

import argparse
import time
from collections import Counter, defaultdict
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
from skysieve.maps.simulate.fields import cmb_spectra, power_law_field, white_modes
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


def _red_noise(scene: Scene) -> None:
    grid = scene.sky.grid
    knee, ell = scene.rng.uniform(0.1, 0.5) * grid.lmax, grid.modes().ell
    shape = np.sqrt(grid.pixel_area) * knee / np.maximum(ell, 0.05 * grid.lmax)
    for own, rms in zip(scene.values, scene.sky.rms[:, 0], strict=True):
        own += rms * grid.synthesise(white_modes(grid, scene.rng, len(own)) * shape)


def _wider_beam(scene: Scene) -> None:
    channel, grid = scene.pick(), scene.sky.grid
    signal, pixel = scene.sky.signal[channel], np.degrees(np.sqrt(grid.pixel_area)) * 60
    scene.values[channel] += smooth(grid, signal, Beam(scene.rng.uniform(0.3, 1) * pixel)) - signal


def _wrong_frequency(scene: Scene) -> None:
    channel = scene.pick()
    ghz = scene.sky.model.frequencies[channel] * scene.rng.uniform(0.95, 1.05)
    scene.keys[channel]["frequency"] = f"{ghz} GHz"


def _wrong_convention(scene: Scene) -> None:
    """The sign of U; in intensity, NESTED pixels or an image that is upside down."""
    own, grid = scene.values[scene.pick()], scene.sky.grid
    if len(own) > 1:
        own[-1] *= -1
    elif grid.has_border:
        own[0] = own[0].reshape(grid.shape)[::-1].ravel()
    else:
        own[0] = own[0, grid.base.nest2ring(np.arange(grid.size))]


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
    "1/f noise that is not stated": _red_noise,
    "a beam wider than stated": _wider_beam,
    "a frequency off by up to 5%": _wrong_frequency,
    "a wrong ordering or sign of U": _wrong_convention,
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
    sky = scene.sky
    for name, truth in zip(sky.model.names, sky.sources.swapaxes(0, 1), strict=True):
        if beam := result.descriptions[name].beam:
            truth = smooth(sky.grid, truth, Beam(beam))
        seen = np.isfinite(result.maps[name]).all(0) & (True if scene.mask is None else scene.mask)
        miss, harmless = (result.maps[name] - truth)[:, seen], 0.0
        common = result.summary["quality"][sky.stokes]["calibration_error"][name]
        errors = np.hypot(result.errors[name][:, seen], common)
        if name != "cmb":
            scale = errors.max(0)
            low = np.c_[np.ones(seen.sum()), sky.grid.positions(np.flatnonzero(seen))]
            miss -= (low @ np.linalg.lstsq(low / scale[:, None], (miss / scale).T)[0]).T
            harmless = 0.05 * truth[:, seen].std()
        rms = np.mean((miss / errors) ** 2) ** 0.5
        if not (rms <= 3 or miss.std() < harmless):
            yield f"{name} map {rms:.3g}"
    if (found := result.summary["b_modes"]) and abs(found["r"]["value"]) > 5 * found["r"]["error"]:
        yield f"r {found['r']['value'] / found['r']['error']:.3g}"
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
    kept = np.isfinite(table[column].value)
    errors, covariance = table[f"{column}_error"].value[kept], result.power.covariances[column]
    pulls = (table[column].value - theory)[kept] / errors
    spread = np.sqrt(1 / errors @ covariance[np.ix_(kept, kept)] @ (1 / errors))
    if len(pulls) and not (np.mean(pulls**2) <= 9 and abs(pulls.sum()) <= 5 * spread):
        yield f"power {np.mean(pulls**2) ** 0.5:.3g}"


def judge(seed: int) -> tuple[str, str, str, tuple[object, ...], float]:
    """The scene's fault, its outcome, the details, its kind, and the seconds that it took."""
    scene, fault = draw(seed)
    stated = any(key.startswith("noise") for key in scene.keys[0])
    kind = scene.sky.settings.preset, scene.sky.grid.size
    about = "{}, {} pixels, noise {}".format(*kind, "stated" if stated else "estimated")
    start = time.process_time()
    try:
        result = run(scene)
    except (FitError, InputError) as error:
        return fault, "refused", f"{about}: {error}", kind, time.process_time() - start
    seconds = time.process_time() - start
    broken, problems = list(misses(scene, result)), result.summary["problems"]
    outcome = f"{'wrong' if broken else 'right'}, {'distrusted' if problems else 'trusted'}"
    return fault, outcome, f"{about}: {'; '.join(broken + problems)}", kind, seconds


OUTCOMES = ("right, trusted", "right, distrusted", "wrong, distrusted", "wrong, trusted", "refused")


def table(seeds: range) -> Rows:
    counts: Counter[tuple[str, str]] = Counter()
    times = defaultdict(list)
    for seed in seeds:
        fault, outcome, details, kind, seconds = judge(seed)
        counts.update([(fault, outcome), ("all", outcome)])
        times[kind].append((seconds, seed, fault))
        needless = outcome == "right, distrusted" or (fault, outcome) == ("none", "refused")
        if needless or outcome == "wrong, trusted":
            print(f"seed {seed}, {fault}: {outcome}. {details}", flush=True)
    for (preset, size), own in sorted(times.items()):
        # Timed again in turns, since the machine's speed drifts.
        median, (_, seed, fault) = sorted(own)[len(own) // 2][1], max(own)
        usual, seconds = np.min([[judge(n)[-1] for n in (median, seed)] for _ in range(3)], axis=0)
        print(
            f"{preset}, {size} pixels: usually {usual:.2f} s. The slowest took {seconds:.2f} s, "
            f"{seconds / usual:.1f} times that: seed {seed}, {fault}."
        )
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
