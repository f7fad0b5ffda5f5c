"""Moving a HEALPix channel to another frame, or onto a flat patch, through its harmonics.

Interpolating between pixels would change the beam and the noise by an amount that varies from pixel
to pixel. Harmonics change both by a known function of multipole.
"""

import re
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import ducc0
import numpy as np

from skysieve.core.arrays import Array
from skysieve.core.errors import InputError, refuse_above
from skysieve.core.threads import thread_count
from skysieve.maps.data.channels import Beam, ChannelMap
from skysieve.maps.inputs.images import MIN_SIDE
from skysieve.maps.inputs.units import quantity, split_quantity
from skysieve.maps.pixels.frames import frame_change
from skysieve.maps.pixels.geometry import Flat, Sphere
from skysieve.maps.pixels.projection import angles, sky_vectors
from skysieve.maps.pixels.scattered import filled, harmonics

DEFAULT_PATCH_SIZE = "15 deg"  # Bedini et al.'s
MAX_PATCH_DEGREES = 40.0  # pixels at the edge are then a tenth smaller than at the centre
MAX_PATCH_PIXELS = 4096
FILL_DEPTH = 24  # pixels over which a map is continued into a hole


def rotate(channel: ChannelMap, frame: str | None) -> ChannelMap:
    """The channel in another frame, with the same nside, beam and noise spectrum."""
    old = channel.grid
    new = replace(old, frame=frame)
    if old.frame in (None, frame) or old.has_border or new.has_border:
        return replace(channel, grid=new)
    matrix, lmax = frame_change(old.frame, frame), old.highest_ell
    # Euler angles about the fixed axes z, y and z, in the order in which they are applied.
    euler = (
        np.arctan2(matrix[2, 1], -matrix[2, 0]),
        np.arccos(matrix[2, 2]),
        np.arctan2(matrix[1, 2], matrix[0, 2]),
    )

    def move(coefficients: Array, spin: int) -> Array:
        turned = [ducc0.sht.rotate_alm(row, lmax, *euler, thread_count()) for row in coefficients]
        return new.synthesise(np.array(turned)[:, new.modes(lmax).order], lmax, spin)

    moved = _resampled(channel, old, lmax, move, lambda values: old.nearest(values, new))
    return replace(moved, grid=new)


def patch_grid(centre: Any, size: Any, pixels: int | None, coarsest: Sphere) -> Flat:
    """A tangent-plane image about a galactic position.

    By default its pixels are twice the coarsest map's, the finest at which the noise stays white.
    """
    from astropy.wcs import WCS

    degrees = quantity(size or DEFAULT_PATCH_SIZE, "deg", "patch_size", "patch_size")
    if not 0 < degrees <= MAX_PATCH_DEGREES:
        remedy = f"Give up to {MAX_PATCH_DEGREES:g} deg, or use a mask on the sphere"
        raise InputError("patch_size", f"{degrees:g} deg is not the side of a flat patch", remedy)
    side = pixels or 2 * round(np.radians(degrees) / np.sqrt(coarsest.pixel_area) / 4)
    refuse_above("patch_size", "pixels a side", side, MAX_PATCH_PIXELS, "Cut a smaller patch")
    if side < MIN_SIDE:
        cause = f"the patch would be {side} pixels across at nside {coarsest.nside}"
        raise InputError("patch_size", cause, "Cut a larger patch, or use finer maps")
    wcs = WCS(naxis=2)
    wcs.wcs.ctype, wcs.wcs.crval = ["GLON-TAN", "GLAT-TAN"], _centre(centre)
    wcs.wcs.crpix, wcs.wcs.cdelt = [(side + 1) / 2] * 2, [-degrees / side, degrees / side]
    return Flat((side, side), (float(np.radians(degrees / side)),) * 2, wcs, "G", on_axes=True)


def cut_patch(channel: ChannelMap, patch: Flat) -> ChannelMap:
    """The channel on the patch, each pixel the mean of 2 x 2 samples. Q and U follow its axes."""
    sphere, step = channel.grid, patch.pixel_size[0]
    assert not sphere.has_border
    lmax = min(sphere.highest_ell, int(2 * np.pi / step))
    points = patch_samples(patch, sphere.frame)
    south = patch_samples(patch, sphere.frame, shift=-0.01) - points
    places, pixels = angles(points.reshape(-1, 3)), sphere.pixels_at(points)
    phi = places[:, 1].reshape(pixels.shape)
    east = np.stack([-np.sin(phi), np.cos(phi), np.zeros_like(phi)], -1)
    twist = np.arctan2((south * east).sum(-1), (south * np.cross(east, points)).sum(-1))

    def move(coefficients: Array, spin: int) -> Array:
        found = ducc0.sht.synthesis_general(
            alm=coefficients,
            spin=spin,
            lmax=lmax,
            loc=places,
            epsilon=1e-9,
            nthreads=thread_count(),
        ).reshape(-1, *pixels.shape)
        if spin:
            turned = (found[0] + 1j * found[1]) * np.exp(-2j * twist)
            found = np.array([turned.real, turned.imag])
        return np.asarray(found.mean(axis=1))

    moved = _resampled(channel, sphere, lmax, move, lambda values: values[..., pixels].mean(-2))
    if not np.isfinite(moved.values).any():
        raise InputError(channel.source, "it has no data in the patch", "Check patch_centre")
    ell = np.arange(lmax + 1)
    # The rms over directions of cos(kx step / 4) cos(ky step / 4), which the mean of 2 x 2 applies.
    angle = (np.arange(8)[:, None] + 0.5) * np.pi / 16
    window = np.cos(ell * step / 4 * np.cos(angle)) * np.cos(ell * step / 4 * np.sin(angle))
    window = np.sqrt(np.mean(window**2, axis=0))
    noise_beam = None
    if channel.noise_beam is not None:
        noise_beam = Beam.from_table(channel.noise_beam(ell) * window)
    elif lmax < patch.highest_ell:
        noise_beam = Beam.from_table(window)
    shrink = np.float32(sphere.pixel_area / patch.pixel_area)
    return replace(
        moved,
        grid=patch,
        beam=Beam.from_table(channel.transfer(ell) * window),
        pixel_window=False,
        variance=None if moved.variance is None else moved.variance * shrink,
        noise_beam=noise_beam,
    )


def patch_samples(patch: Flat, frame: str | None, shift: float = 0.0) -> Array:
    """[4, pixel, 3]: unit vectors in `frame` of four points in each pixel, `shift` pixels up."""
    y, x = np.divmod(np.arange(patch.size), patch.shape[1])
    quarters = [(dx, dy + shift) for dx in (-0.25, 0.25) for dy in (-0.25, 0.25)]
    vectors = [sky_vectors(patch.wcs, np.stack([x + dx, y + dy], -1)) for dx, dy in quarters]
    return np.asarray(np.array(vectors) @ frame_change(patch.frame, frame).T)


def _resampled(
    channel: ChannelMap,
    sphere: Sphere,
    lmax: int,
    move: Callable[[Array, int], Array],
    look_up: Callable[[Array], Array],
) -> ChannelMap:
    """`move` makes maps of coefficients in healpy's order; `look_up` carries gaps and variances."""

    def carry(values: Array) -> Array:
        found = look_up(values)
        fields = [(slice(0, 1), 0)] * (len(values) != 2) + [
            (slice(-2, None), 2)
        ] * channel.polarised
        for rows, spin in fields:
            whole = filled(sphere, values[rows], FILL_DEPTH)
            moved = move(harmonics(sphere, whole, lmax, spin), spin)
            found[rows] = np.where(np.isnan(found[rows]), np.nan, moved)
        return found

    variance, splits = channel.variance, channel.splits
    if variance is not None:
        variance = look_up(variance) if variance.shape[1] > 1 else variance.copy()
        if channel.polarised:
            variance[-2:] = variance[-2:].mean(axis=0)  # the turn mixes Q and U
    halves = (carry(splits[0]), carry(splits[1])) if splits else None
    return replace(channel, values=carry(channel.values), variance=variance, splits=halves)


def _centre(centre: Any) -> tuple[float, float]:
    if hasattr(centre, "galactic"):
        return float(centre.galactic.l.deg), float(centre.galactic.b.deg)
    parts = (
        re.split(r"\s*[,;]\s*|\s+(?=[-+.\d])", centre.strip())
        if isinstance(centre, str)
        else centre
    )
    if len(parts) == 2:
        pairs = (split_quantity(part, "patch_centre", "patch_centre") for part in parts)
        lon, lat = (
            quantity(f"{n} {unit or 'deg'}", "deg", "patch_centre", "it") for n, unit in pairs
        )
        if abs(lat) <= 90:
            return lon, lat
    remedy = 'Give galactic longitude and latitude in degrees, as in "40 0"'
    raise InputError("patch_centre", f"'{centre}' is not a position", remedy)
