"""From the separated maps to the inputs' own pixels, zero levels and sense of Q and U."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from skysieve.core.arrays import Array
from skysieve.maps.data.channels import ChannelMap
from skysieve.maps.filtering.filters import Filters
from skysieve.maps.outputs.result import ComponentMaps, Separation
from skysieve.maps.pixels.native import Native

type Group = tuple[Filters, Sequence[ChannelMap]]
"""The filters of I or of QU, and the channels that they take, in order."""


def as_the_inputs[T: ComponentMaps](result: T, native: Native | None, groups: Sequence[Group]) -> T:
    kinds = ["maps", "wiener", *["posterior"] * isinstance(result, Separation)]
    for kind in kinds:
        _restore_levels(getattr(result, kind), *groups[0])
    if native is None:
        return result
    changes: dict[str, Any] = {
        kind: _each(getattr(result, kind), native, groups, kind) for kind in kinds
    }
    if isinstance(result, Separation):
        changes["errors"] = _each(result.errors, native, groups, "errors")
        changes["index_maps"] = {
            name: {key: _nearest(values, native) for key, values in layers.items()}
            for name, layers in result.index_maps.items()
        }
    filters, channels = groups[0]
    if "pixel window" in channels[0].facts and np.all(filters.gain == 1):
        own = result.descriptions.items()
        changes["descriptions"] = {name: replace(about, pixel_window=True) for name, about in own}
        for about in result.summary["components"].values():
            about["pixel_window"] = True
    return replace(result, grid=native.grid, **changes)


def _restore_levels(
    maps: dict[str, Array], filters: Filters, channels: Sequence[ChannelMap]
) -> None:
    """Foregrounds keep the zero levels of the inputs."""
    levels = np.array([channel.level for channel in channels])
    if levels.any():
        shares = filters.with_gain(filters.unit_weights())[0, 0] @ levels
        for index, name in enumerate(filters.components):
            if index != filters.cmb and name in maps:
                maps[name][0] += shares[index]


def _each(
    maps: dict[str, Array], native: Native, groups: Sequence[Group], kind: str
) -> dict[str, Array]:
    planes: dict[str, list[Array]] = {name: [] for name in maps}
    for filters, channels in groups if maps else ():
        spin = filters.layout.spin
        rows = slice(-2, None) if spin else slice(0, 1)
        weights = filters.wiener_weights() if kind == "wiener" else filters.unit_weights()
        finest = filters.with_gain(weights)[:, -1].mean(0)
        for name, own in zip(filters.components, finest, strict=True):
            if name not in maps:
                continue
            if kind == "errors":
                found = _variance(maps[name][rows] ** 2, native, filters, own)
                planes[name].append(np.sqrt(native.turned_variance(found) if spin else found))
            else:
                remainders = [np.asarray(c.remainder)[rows] for c in channels if native.samples]
                found = _values(maps[name][rows], native, spin, own, remainders)
                planes[name].append(native.turned(found, back=True) if spin else found)
    return {name: np.concatenate(own) for name, own in planes.items()}


def _values(
    values: Array, native: Native, spin: int, weights: Array, remainders: Sequence[Array]
) -> Array:
    """The scales that the stand-in grid lacks get the weights[channel] of its finest."""
    if native.samples is None:
        return values
    found = native.samples.from_grid(values, spin)
    for weight, remainder in zip(weights, remainders, strict=True):
        found += np.float32(weight) * np.nan_to_num(remainder)
    found[np.isnan(remainders).all(0)] = np.nan
    return native.placed(found)


def _variance(variance: Array, native: Native, filters: Filters, weights: Array) -> Array:
    """With the noise of those scales."""
    if (samples := native.samples) is None:
        return variance
    layout = filters.layout
    patterns = (1 if own is None else layout.crop(own) for own in layout.patterns)
    power = sum(
        level * np.nan_to_num(pattern, posinf=1)
        for level, pattern in zip(weights**2 * layout.noise[:, -1], patterns, strict=True)
    )
    more = 1 / samples.average(samples.area[None]) - 1 / samples.grid.pixel_area
    return _nearest(np.maximum(variance + power * more, variance / 2).astype(np.float32), native)


def _nearest(values: Array, native: Native) -> Array:
    if native.samples is None:
        return values
    blank = np.nan if values.dtype.kind == "f" else values.max()
    return native.placed(values[..., native.samples.owners], blank)
