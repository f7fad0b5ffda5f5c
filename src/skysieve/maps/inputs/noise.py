"""A channel's noise, from whichever description it has, as a variance in uK_RJ^2."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from skysieve.core.arrays import Array
from skysieve.core.errors import InputError
from skysieve.maps.data.channels import Channel
from skysieve.maps.inputs.layers import NoiseKind, noise_layers, own_noise
from skysieve.maps.inputs.opening import open_polarised_weights, open_source
from skysieve.maps.inputs.plan import ChannelPlan
from skysieve.maps.inputs.source import Chunk, Source, writable
from skysieve.maps.inputs.units import UNIT_CHOICES, parse_unit, pixel_noise
from skysieve.maps.pixels.modes import slices

MAP_KEYS: dict[str, NoiseKind] = {
    "noise_rms_map": "rms",
    "noise_variance_map": "variance",
    "noise_inverse_variance_map": "inverse variance",
    "hits_map": "hits",
}
POWERS = {"rms": 1, "variance": 2, "inverse variance": -2}
SMOOTHED_BELOW = 0.4  # of the pixel-to-pixel scatter that the stated noise alone would give
SAMPLES = 20_000


@dataclass(frozen=True, eq=False)
class NoiseMap:
    """Layers of `source` that, times `scale`, are of this kind in powers of uK_RJ."""

    source: Source
    kind: NoiseKind
    layers: list[int]
    scale: float


def find_noise(plan: ChannelPlan) -> Array | NoiseMap | None:
    """A variance [stokes, 1], or a map of the noise, or None if it must be estimated."""
    variance = _even_variance(plan)
    return _noise_map(plan) if variance is None else variance


def in_words(plan: ChannelPlan, found: Array | NoiseMap | None) -> str:
    if isinstance(found, NoiseMap):
        label = found.source.labels[found.layers[0]]
        own = found.source.name == plan.source.name
        return f"{found.kind} from {label if own else found.source.name}"
    if found is None:
        return "to be estimated" + " from the splits" * (plan.spec.splits is not None)
    return f"{np.sqrt(found[0, 0]):.4g} uK_RJ a pixel"


def _even_variance(plan: ChannelPlan) -> Array | None:
    """[stokes, 1], if the channel states one level."""
    spec = plan.spec
    given = [key for key in ("noise_rms", *MAP_KEYS) if getattr(spec, key) is not None]
    level_key = "polarisation_noise_rms"
    if spec.polarisation_noise_rms is not None and spec.noise_rms is None:
        given.append(level_key)
    if len(given) > 1:
        raise InputError(plan.source.name, f"it has both {given[0]} and {given[1]}", "Keep one")
    keys = [
        level_key if letter != "I" and spec.polarisation_noise_rms is not None else "noise_rms"
        for letter in plan.stokes
    ]
    if all(getattr(spec, key) is None for key in keys):
        return None
    if any(getattr(spec, key) is None for key in keys):
        raise InputError(plan.source.name, "it gives no noise for I", "Add noise_rms")
    levels = [_level(plan, getattr(spec, key), key) for key in keys]
    return np.square(levels)[:, None]


def _noise_map(plan: ChannelPlan) -> NoiseMap | None:
    """The map that the channel names, or else its own noise columns."""
    spec, source = plan.spec, plan.source
    for key, kind in MAP_KEYS.items():
        if (given := getattr(spec, key)) is not None:
            other = open_source(companion(given, spec), f"{key} of {source.name}", source)
            return _scaled(plan, other, kind, noise_layers(other, kind, plan.stokes))
    own = own_noise(source, plan.layers, plan.stokes)
    if "Q" in plan.stokes and (own is None or own[0] == "hits") and (hits := _polarised_hits(plan)):
        source, own = hits, ("hits", ["IQU".index(letter) for letter in plan.stokes])
    if own is None and spec.sigma0 is not None:
        raise InputError(source.name, "it has sigma0 but no hit counts", "Add hits_map")
    # An archive map's noise columns no longer describe it once it has been smoothed.
    stale = plan.instrument is not None and not plan.native and not spec.instrument
    if (
        own
        and own[0] == "hits"
        and source is plan.source
        and plan.stokes != "I"
        and spec.sigma0 is None
    ):
        source, own = _shared_hits(source, own[1][0]), ("hits", [0, 1, 1][-len(plan.stokes) :])
    if own is None or (stale and spec.noise_beam is None and spec.sigma0 is None):
        return None
    if own[0] == "hits" and _sigma0(plan) is None:
        return None
    return _scaled(plan, source, *own)


def _polarised_hits(plan: ChannelPlan) -> Source | None:
    """The hits that count towards I, Q and U, from WMAP's matrix of weights in each pixel."""
    table = None if plan.source.in_memory else open_polarised_weights(plan.spec, plan.source)
    if table is None or "N_OBS" not in table.labels:
        return None
    columns = [table.labels.index(label) for label in ("N_OBS", "QQ", "QU", "UU")]

    def chunks(layers: Sequence[int]) -> Iterator[Chunk]:
        for where, (hits, qq, qu, uu) in table.chunks(columns):
            with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
                found = hits, qq - qu**2 / uu, uu - qu**2 / qq
            yield where, [found[layer] for layer in layers]

    return replace(table, labels=("N_OBS", "QQ", "UU"), units=("",) * 3, chunks=chunks)


def _shared_hits(source: Source, layer: int) -> Source:
    """With no such matrix, each observation counts half for Q and half for U."""

    def chunks(layers: Sequence[int]) -> Iterator[Chunk]:
        for where, (hits,) in source.chunks([layer]):
            yield where, [hits / (1 + polarised) for polarised in layers]

    return replace(
        source, labels=("N_OBS", "N_OBS / 2"), units=("",) * 2, chunks=chunks, array=None
    )


def companion(given: object, spec: Channel) -> Channel:
    """The description of a noise map or split that goes with `spec`."""
    return Channel(given, ordering=spec.ordering, frame=spec.frame, pixel_size=spec.pixel_size)


def to_variance(values: Array, kind: NoiseKind) -> Array:
    """The variance, which is infinite where `values` are not positive and finite."""
    values = writable(values)
    for part in slices(values.shape[-1]):
        chunk = values[:, part]
        chunk[~(chunk > 0)] = np.inf if kind in ("rms", "variance") else 0
        with np.errstate(divide="ignore", over="ignore"):
            if kind == "rms":
                np.square(chunk, out=chunk)
            elif kind != "variance":
                np.reciprocal(chunk, out=chunk)
    return values


def looks_smoothed(values: Array, variance: Array) -> bool:
    """Whether neighbouring pixels differ far less than independent noise would make them."""
    pixels = np.arange(1, values.shape[-1] - 1, max(values.shape[-1] // SAMPLES, 1))
    bend = values[0, pixels - 1] - 2 * values[0, pixels] + values[0, pixels + 1]
    scatter = np.abs(bend) / np.sqrt(6 * variance[0, pixels])
    scatter = scatter[np.isfinite(scatter)]
    return len(scatter) > 100 and bool(np.median(scatter) / 0.6745 < SMOOTHED_BELOW)


def _level(plan: ChannelPlan, value: object, key: str) -> float:
    arcmin = np.degrees(np.sqrt(plan.source.grid.pixel_area)) * 60
    return pixel_noise(value, plan.unit, plan.band, arcmin, plan.source.name, key)


def _sigma0(plan: ChannelPlan) -> float | None:
    if plan.spec.sigma0 is not None:
        return _level(plan, plan.spec.sigma0, "sigma0")
    if plan.instrument is None or plan.instrument.sigma0 is None:
        return None
    # A single radiometer's map has its own constant, in its header.
    stated = plan.source.header.get("SIGMA0", plan.source.header.get("SIGMA0_P"))
    if stated is None and "DA" in plan.source.header:
        return None
    return _level(plan, f"{stated or plan.instrument.sigma0} mK_CMB", "sigma0")


def _scaled(plan: ChannelPlan, source: Source, kind: NoiseKind, layers: list[int]) -> NoiseMap:
    if kind == "hits":
        if (sigma0 := _sigma0(plan)) is None:
            raise InputError(source.name, "hit counts need the noise of one hit", "Add sigma0")
        return NoiseMap(source, kind, layers, sigma0**-2)
    text, power = source.units[layers[0]], POWERS[kind]
    unit = parse_unit(text, power) or parse_unit(text)
    # Where `unit` corrects the map's header, it corrects the noise that shares that header's unit.
    if not text or (unit and unit == parse_unit(plan.source.units[plan.layers[0]])):
        unit = plan.unit
    if unit is None or unit.like(plan.unit).scale == "bare":
        remedy = f"Give it in {UNIT_CHOICES}, to the power {power}"
        raise InputError(source.name, f"the unit of its {kind}, '{text}', is unclear", remedy)
    return NoiseMap(source, kind, layers, unit.like(plan.unit).to_rj(plan.band) ** power)
