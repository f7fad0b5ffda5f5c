"""Turning whatever was given as a map into a `Source`."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from astropy.io import fits

from skysieve.core.errors import InputError, suggest
from skysieve.core.fits import open_fits
from skysieve.maps.data.channels import Channel
from skysieve.maps.inputs.images import flat_grid, image_source
from skysieve.maps.inputs.partial import within
from skysieve.maps.inputs.source import Chunk, Source, frame_code
from skysieve.maps.inputs.tables import Reopen, checked_nside, is_nested, table_source
from skysieve.maps.pixels.cap import Cap
from skysieve.maps.pixels.geometry import Grid, Sphere
from skysieve.maps.pixels.modes import slices

MAX_STOKES = 3
_IMAGE_HDUS = (fits.PrimaryHDU, fits.ImageHDU, fits.CompImageHDU)


def open_source(spec: Channel, name: str, like: Source | None = None) -> Source:
    """Look at `spec.map`, without reading its pixels.

    A path may end in [NAME], for an HDU or a column. `name` stands for a map in memory. `like` is
    the map that this one goes with, whose layout an array or a bare image is taken to share.
    """
    source = _open(spec, name, like)
    return within(source, like.grid) if like and isinstance(like.grid, Cap) else source


def _open(spec: Channel, name: str, like: Source | None) -> Source:
    grid = like.grid if like else None
    if isinstance(spec.map, str | os.PathLike):
        return _from_path(Path(spec.map), spec, grid)
    if isinstance(spec.map, (fits.HDUList, fits.BinTableHDU, *_IMAGE_HDUS)):
        hdus = spec.map if isinstance(spec.map, fits.HDUList) else [spec.map]
        index = _choose_hdu(hdus, spec.hdu, name)
        return _from_hdu(name, hdus, index, None, spec, grid)
    if like and like.nested:
        spec = replace(spec, ordering="nested")
    return _from_array(spec, name, grid)


def open_polarised_weights(spec: Channel, like: Source) -> Source | None:
    """The table of QQ, QU and UU that follows the maps in WMAP's files, if there is one."""
    ordering = "nested" if like.nested else "ring"
    try:
        table = open_source(Channel(spec.map, hdu=2, ordering=ordering), like.name, like)
    except InputError:
        return None
    return table if {"QQ", "QU", "UU"} <= set(table.labels) else None


def _from_path(path: Path, spec: Channel, like: Grid | None) -> Source:
    part, name = None, str(path)
    if not path.exists() and (found := re.fullmatch(r"(.+)\[(.+)\]", path.name)):
        path, part = path.with_name(found[1]), found[2].strip().upper()

    @contextmanager
    def reopen() -> Iterator[Any]:
        with open_fits(path, memmap=False) as again:
            yield again[index]

    with open_fits(path, memmap=False) as hdus:
        is_hdu = part is not None and (part.isdigit() or part in [h.name.upper() for h in hdus])
        index = _choose_hdu(hdus, part if is_hdu else spec.hdu, name)
        source = _from_hdu(name, hdus, index, reopen, spec, like)
    if part is None or is_hdu:
        return source
    if part not in source.labels:
        raise InputError(path, f"it has no HDU or column '{part}'", suggest(part, source.labels))
    layer = source.labels.index(part)
    return replace(
        source,
        labels=(part,),
        units=(source.units[layer],),
        chunks=lambda layers: source.chunks([layer] * len(layers)),
    )


def _choose_hdu(hdus: Sequence[Any], wanted: int | str | None, name: str) -> int:
    def holds_map(hdu: Any) -> bool:
        image = isinstance(hdu, _IMAGE_HDUS) and len(hdu.shape) >= 2
        return image or isinstance(hdu, fits.BinTableHDU)

    maps = [index for index, hdu in enumerate(hdus) if holds_map(hdu)]
    if not maps:
        raise InputError(name, "it holds no image and no HEALPix table", "Give a file with a map")
    for index in maps:
        if wanted is None or str(wanted).upper() in (str(index), hdus[index].name.upper()):
            return index
    listed = ", ".join(f"{index} ({hdus[index].name})" for index in maps)
    raise InputError(name, f"it has no map in HDU {wanted}", f"The HDUs with maps are: {listed}")


def _from_hdu(
    name: str,
    hdus: Sequence[Any],
    index: int,
    reopen: Reopen | None,
    spec: Channel,
    like: Grid | None,
) -> Source:
    hdu = hdus[index]
    try:
        header = hdu.header.copy()
        header.extend(hdus[0].header, unique=True)
        list(header.values())
        if isinstance(hdu, _IMAGE_HDUS):
            return image_source(name, hdu, header, reopen, spec, like)
        return table_source(name, hdu, header, reopen, spec)
    except fits.VerifyError as error:
        raise InputError(name, f"its header is malformed ({error})", "Mend that card") from error


def _from_array(spec: Channel, name: str, like: Grid | None) -> Source:
    given = spec.map
    container = hasattr(given, "uncertainty")  # an NDData
    data = np.asarray(given.data if container else _stacked(given, name))
    if data.dtype.kind not in "fiub" or not 1 <= data.ndim <= 3:
        remedy = "Give a path, an array, a Quantity, an NDData or an HDU"
        raise InputError(name, f"a {type(given).__name__} of shape {data.shape} is no map", remedy)
    wcs = spec.wcs or getattr(given, "wcs", None)
    grid: Grid
    flat = wcs or spec.pixel_size is not None or (like is not None and like.has_border)
    if data.ndim > 1 and (flat or data.ndim == 3 or len(data) > MAX_STOKES):
        grid, nested = flat_grid(data.shape[-2:], wcs, spec, name, like), False
    else:
        nested = is_nested(spec.ordering or "ring", name)
        grid = Sphere(checked_nside(data.shape[-1], nested, name), frame_code(spec.frame, name))
    planes = data.reshape(-1, grid.size)
    layers = list(planes)
    labels = [f"PLANE {index}" for index in range(len(planes))]
    units = [str(getattr(given, "unit", None) or "")] * len(planes)
    if container and given.uncertainty is not None:
        from astropy.nddata import VarianceUncertainty

        with np.errstate(divide="ignore"):
            variance = given.uncertainty.represent_as(VarianceUncertainty)
        layers += list(np.broadcast_to(variance.array, data.shape).reshape(planes.shape))
        labels += [f"{label}_COV" for label in labels]
        units += [str(variance.unit or "")] * len(planes)
    hidden = getattr(given, "mask", None)
    masked = hidden is not None and bool(np.any(hidden))
    if masked:
        hidden = np.broadcast_to(np.asarray(hidden, bool), data.shape).reshape(planes.shape)

    def chunks(wanted: Sequence[int]) -> Iterator[Chunk]:
        for part in slices(grid.size):
            found = [layers[layer][part] for layer in wanted]
            if masked and hidden is not None:
                gaps = (hidden[layer % len(planes), part] for layer in wanted)
                found = [np.where(gap, np.nan, v) for gap, v in zip(gaps, found, strict=True)]
            yield part, found

    meta = getattr(given, "meta", None)
    header = meta if isinstance(meta, fits.Header) else fits.Header()
    source = Source(name, header, tuple(labels), tuple(units), grid, chunks, nested, in_memory=True)
    return source if masked else replace(source, array=planes)


def _stacked(given: Any, name: str) -> Any:
    """An array as it is. A list of maps must be plain, or its units and masks would be lost."""
    if isinstance(given, list | tuple) and given and np.ndim(given[0]):
        special = any(hasattr(part, "unit") or hasattr(part, "mask") for part in given)
        if special or len({np.shape(part) for part in given}) > 1:
            cause = "its parts differ in shape, or carry units or masks"
            raise InputError(name, cause, "Stack them into one [stokes, pixel] array")
    return given
