"""Flat maps: FITS images, and the flat grid that a celestial WCS describes."""

import math
import warnings
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from dataclasses import replace
from typing import Any

import numpy as np

from skysieve.core.errors import InputError, refuse_above
from skysieve.maps.data.channels import Channel
from skysieve.maps.inputs.source import Chunk, Source, frame_code
from skysieve.maps.inputs.tables import Reopen
from skysieve.maps.inputs.units import quantity
from skysieve.maps.pixels.geometry import Flat, Grid
from skysieve.maps.pixels.projection import pixel_centres, sky_vectors, steps

MAX_IMAGE_PIXELS = 500_000_000
MIN_SIDE = 8
MAX_SKEW = 0.02  # radians between the image's axes and a right angle
ALIGNMENT = 0.02  # pixels: how well two images must agree to be on one grid
_FRAMES = {"GLON": "G", "RA--": "C", "ELON": "E"}
_STOKES_CODES = {1: "I", 2: "Q", 3: "U"}


def image_source(
    name: str, hdu: Any, header: Any, reopen: Reopen | None, spec: Channel, like: Grid | None
) -> Source:
    """The planes of an image."""
    *lead, ny, nx = hdu.shape
    count = math.prod(lead)
    spec = replace(spec, polarisation_frame=spec.polarisation_frame or header.get("POLFRAME"))
    grid = flat_grid((ny, nx), spec.wcs or read_wcs(hdu.header, name), spec, name, like)

    def chunks(layers: Sequence[int]) -> Iterator[Chunk]:
        with reopen() if reopen else nullcontext(hdu) as image:
            planes = image.data.reshape(count, -1)
            yield slice(None), [planes[layer] for layer in layers]

    units = (str(header.get("BUNIT", "")).strip(),) * count
    return Source(name, header, _plane_labels(hdu.header, count), units, grid, chunks)


def read_wcs(header: Any, name: str) -> Any:
    """The celestial part of a header's WCS, or None."""
    if "CTYPE1" not in header:
        return None
    from astropy.wcs import WCS, FITSFixedWarning

    with warnings.catch_warnings():
        warnings.simplefilter("ignore", FITSFixedWarning)
        try:
            wcs = WCS(header, naxis=2)
        except (ValueError, KeyError, MemoryError) as error:
            cause = f"its WCS is malformed ({str(error).strip().splitlines()[-1]})"
            raise InputError(name, cause, "Mend the header") from error
    return wcs if wcs.has_celestial else None


def flat_grid(
    shape: tuple[int, int], wcs: Any, spec: Channel, name: str, like: Grid | None
) -> Flat:
    """From a WCS; else from `spec.pixel_size`; else the grid of the map that this one goes with."""
    refuse_above(name, "pixels", shape[0] * shape[1], MAX_IMAGE_PIXELS, "Cut out a smaller image")
    if min(shape) < MIN_SIDE:
        raise InputError(name, f"its shape {shape} is too small", f"Give {MIN_SIDE} pixels a side")
    if spec.pixel_size is not None:
        side = quantity(spec.pixel_size, "rad", name, "pixel_size")
        if wcs is not None or side <= 0:
            cause = "it has a WCS as well as a pixel_size" if wcs else "pixel_size is not positive"
            raise InputError(name, cause, "Give a WCS or a positive pixel_size")
        return Flat(shape, (side, side), None, frame_code(spec.frame, name))
    if wcs is None and like is not None and like.has_border:
        return replace(like, shape=shape)
    if not getattr(wcs, "has_celestial", False):
        remedy = 'Add a WCS to it, or set pixel_size, as in pixel_size = "3.5 arcmin"'
        raise InputError(name, "the image has no celestial WCS", remedy, "pixel_size")
    wcs = wcs.celestial
    centre, along_x, along_y = steps(wcs, np.array([shape[::-1]]) / 2 - 0.5)[:, 0]
    dx, dy = float(np.linalg.norm(along_x)), float(np.linalg.norm(along_y))
    if not abs(along_x @ along_y) < MAX_SKEW * dx * dy:
        cause = "its pixels are skewed or off the sky at the image's centre"
        raise InputError(name, cause, "Reproject it, for example to TAN or CAR")
    frame = _FRAMES.get(wcs.wcs.ctype[wcs.wcs.lng][:4])
    east_left = bool(np.cross(along_x, along_y) @ centre < 0)
    return Flat(shape, (dy, dx), wcs, frame, east_left, _on_axes(spec.polarisation_frame, name))


def _on_axes(polarisation_frame: object, name: str) -> bool:
    word = str(polarisation_frame or "meridian").strip().lower()
    if word not in ("meridian", "axes"):
        cause = f"its polarisation frame '{polarisation_frame}' is unknown"
        raise InputError(name, cause, 'Set polarisation_frame = "meridian" or "axes"')
    return word == "axes"


def check_same_image(grid: Flat, other: Flat, name: str, other_name: str) -> None:
    """Images are never resampled, since that would change their beams and noise."""
    remedy = "Reproject the images onto one grid"
    if grid.shape != other.shape:
        cause = f"its shape is {grid.shape}, but that of {other_name} is {other.shape}"
        raise InputError(name, cause, remedy)
    same = np.allclose(grid.pixel_size, other.pixel_size, rtol=ALIGNMENT / max(grid.shape), atol=0)
    if same and grid.wcs is not None and other.wcs is not None:
        landmarks = pixel_centres(grid.shape, 5)
        gap = sky_vectors(grid.wcs, landmarks) - sky_vectors(other.wcs, landmarks)
        same = grid.frame == other.frame and not (abs(gap) > ALIGNMENT * grid.pixel_size[0]).any()
    if not same:
        raise InputError(name, f"its pixels do not lie on those of {other_name}", remedy)


def _plane_labels(header: Any, count: int) -> tuple[str, ...]:
    for axis in (3, 4):
        if header.get(f"CTYPE{axis}") == "STOKES" and header.get(f"NAXIS{axis}") == count:
            offsets = np.arange(1, count + 1) - header.get(f"CRPIX{axis}", 0)
            codes = header.get(f"CRVAL{axis}", 0) + header.get(f"CDELT{axis}", 1) * offsets
            return tuple(_STOKES_CODES.get(round(code), f"STOKES {code:g}") for code in codes)
    return tuple(f"PLANE {index}" for index in range(count))
