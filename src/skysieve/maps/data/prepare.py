"""From an observation to the stack of maps that is fitted, and the choices made on the way."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import ducc0
import numpy as np

from skysieve.core.arrays import Array, Flags
from skysieve.core.errors import InputError
from skysieve.core.journal import Journal
from skysieve.core.threads import meanwhile, thread_count, thread_map, use_threads
from skysieve.maps.data import bright
from skysieve.maps.data.channels import ChannelMap, Observation
from skysieve.maps.data.galaxy import brightest_sky
from skysieve.maps.data.layout import NEGLIGIBLE_BEAM, Layout, pad
from skysieve.maps.data.noise import channel_noise
from skysieve.maps.data.stack import (
    Stack,
    find_hole,
    find_predictors,
    make_stack,
    regrid,
    regrid_taper,
    union,
)
from skysieve.maps.model.components import with_template_scale
from skysieve.maps.model.mixing import SkyModel
from skysieve.maps.pixels.geometry import Flat, Grid
from skysieve.maps.pixels.masks import fill_depth, grow
from skysieve.maps.settings import MapSettings

EDGE_JUMP = 2.5  # a periodic patch steps across its edges as it does between rows
FEWEST_PIXELS = 48
FAINTEST_FILTER = 1e-4  # too faint for any spectrum to be measured through it
HARSHEST_FILTER = 0.05  # of the mildest: no channel is deconvolved beyond this


def stokes_groups(observation: Observation, model: SkyModel) -> list[tuple[Observation, SkyModel]]:
    """Intensity and polarisation, each with the channels and components that it has."""
    groups = []
    for stokes, rows in (("I", slice(0, 1)), ("QU", slice(-2, None))):
        if stokes not in observation.stokes:
            continue
        components = tuple(c for c in model.components if stokes == "I" or c.polarised)
        names = {entry.name for entry in components}
        channels = tuple(
            _rows(c, rows)
            for c in observation.channels
            if (stokes == "I" or c.polarised) and c.band.template_of in (None, *names)
        )
        components = tuple(with_template_scale(e, [c.band for c in channels]) for e in components)
        if not 0 < len(components) <= len(channels):
            cause = f"in {stokes} it has {len(channels)} channels for {len(components)} components"
            raise InputError(observation.source, cause, "Add channels, or change the components")
        pairs = tuple(pair for pair in model.uncorrelated if set(pair) <= names)
        group = replace(observation, channels=channels, stokes=stokes)
        same = components == model.components and group.bands == model.bands
        groups.append((group, model if same else SkyModel(components, group.bands, pairs)))
    return groups


def prepare(
    group: Observation,
    settings: MapSettings,
    journal: Journal,
    transform: Callable[[Stack], object] | None = None,
) -> Stack:
    """The stack of one group. The noise of a channel that states none is NaN.

    A whole sphere is given to `transform` during the passes over its pixels, which use threads
    poorly. That work is lost if point sources turn up.
    """
    sky, spin = group.grid, 2 * (group.stokes == "QU")
    if sky.size < FEWEST_PIXELS:
        raise InputError(group.source, f"its maps have only {sky.size} pixels", "Give larger maps")
    for channel in group.channels:
        _refuse_blank(channel, group.stokes)
    grid = _working_grid(group)
    values = [regrid(c.values, c.grid, sky, grid, spin) for c in group.channels]
    holes = thread_map(find_hole, values) if grid.size > 2**20 else list(map(find_hole, values))

    ell = np.arange(grid.highest_ell + 2)
    transfer = np.array([c.transfer(ell) for c in group.channels])
    reach = np.array(
        [grid.lmax if c.grid.size == sky.size else c.grid.lmax for c in group.channels]
    )
    for row, channel in zip(transfer, group.channels, strict=True):
        row *= 1 if channel.grid.size == sky.size else regrid_taper(channel.grid, ell)
    mildest = _apply_filters(group.channels, transfer)
    # With nothing to smooth, the pixels themselves carry the scales beyond the band limit.
    plain = settings.output_beam is None and bool(np.all(transfer == transfer[0]))
    plain &= max(settings.lmax or 0, int(np.max(settings.bins or 0)) - 1) <= grid.lmax
    lmax = np.flatnonzero(transfer.max(0) > NEGLIGIBLE_BEAM)[-1]
    if plain and grid.complete:
        lmax = grid.lmax
    lmax = grid.modes(int(np.clip(lmax, 4, grid.lmax if plain else grid.highest_ell))).lmax

    each = (channel_noise(c, sky, grid, lmax, spin, reuse=group.disposable) for c in group.channels)
    noise, patterns = zip(*each, strict=True)
    layout = Layout(
        grid=grid,
        sky=sky,
        stokes=group.stokes,
        names=group.names,
        fwhm=np.array([c.beam.fwhm for c in group.channels]),
        transfer=transfer[:, : lmax + 2],
        reach=reach,
        noise=np.array(noise),
        patterns=patterns,
        holes=tuple(holes),
        region=None,
        predictors=np.zeros((len(values), len(values))),
        filter=mildest,
    )
    masked = group.mask is not None or group.automatic_mask or layout.holed or layout.uneven
    if transform and not grid.has_border and layout.same_beam and not masked and thread_count() > 1:
        whole = Stack(layout, tuple(values))
        with meanwhile(lambda: transform(whole)) as finish:
            with use_threads(1):
                layout = _with_region(group, layout, values, settings, journal)
                _ = whole.pixel_product
            finish()
        if layout.region is None:
            return whole
    else:
        layout = _with_region(group, layout, values, settings, journal)
    return make_stack(layout, values, reuse=group.disposable)


def _apply_filters(channels: Sequence[ChannelMap], transfer: Array) -> Array | None:
    """Multiply transfer[channel, ell] by the channels' filters, and give the mildest of those."""
    if not any(channel.filter for channel in channels):
        return None
    ell = np.arange(transfer.shape[1])
    tables = (np.ones(1) if c.filter is None else np.asarray(c.filter.table) for c in channels)
    kept = np.array([table[np.minimum(ell, len(table) - 1)] for table in tables])
    mildest = np.maximum(kept.max(0), FAINTEST_FILTER)
    transfer *= np.maximum(kept, HARSHEST_FILTER * mildest)
    return np.asarray(mildest)


def _refuse_blank(channel: ChannelMap, stokes: str) -> None:
    sample = channel.values[:, :: channel.grid.size // 1024 | 1]
    if not any(
        np.any(np.fmax.reduce(values, axis=1) > np.fmin.reduce(values, axis=1))
        for values in (sample, channel.values)
    ):
        cause = f"in {stokes} it has the same value everywhere, or none"
        raise InputError(channel.source, cause, "Check its column, or leave the channel out")


def _rows(channel: ChannelMap, rows: slice) -> ChannelMap:
    return replace(
        channel,
        values=np.ascontiguousarray(channel.values[rows], np.float32),
        variance=None if channel.variance is None else channel.variance[rows],
        splits=channel.splits and (channel.splits[0][rows], channel.splits[1][rows]),
    )


def _working_grid(group: Observation) -> Grid:
    sky = group.grid
    if not sky.has_border or all(_periodic(c.values, sky) for c in group.channels):
        return sky
    widths = [channel.beam.fwhm for channel in group.channels]
    blur = np.radians(max(widths) / 60) if np.ptp(widths) else 0
    padding = 2 * fill_depth(sky, blur)  # the two edges' fills must fade before they meet
    ny, nx = (ducc0.fft.good_size(side + min(padding, 2 * side), True) for side in sky.shape)
    return replace(sky, shape=(ny, nx), wcs=None)


def _periodic(values: Array, grid: Flat) -> bool:
    """Whether opposite edges meet, as those of a simulation may."""
    images = values.reshape(-1, *grid.shape)
    for image in (images, images.swapaxes(1, 2)):
        rows = image[:, [-3, -2, -1, 0, 1, 2]].astype(float)
        steps = np.diff(rows, axis=1)
        if (seen := np.isfinite(steps).all((0, 1))).mean() < 0.5:
            return False
        # Sums along the edge show a jump that is smaller than the noise of a pixel.
        sums = np.add.reduceat(steps[..., seen], np.arange(0, seen.sum(), 8), axis=-1)
        rms = np.sqrt(np.mean(sums**2, axis=(0, 2)))
        if rms[2] > EDGE_JUMP * np.sqrt(np.mean(rms[[0, 1, 3, 4]] ** 2)):
            return False
    return True


def _with_region(
    group: Observation,
    layout: Layout,
    values: Sequence[Array],
    settings: MapSettings,
    journal: Journal,
) -> Layout:
    """Where to fit: inside the mask, away from holes, point sources and, if asked, the Galaxy."""
    grid, missing = layout.grid, union(layout.holes)
    # Matching the beams spreads whatever is wrong in a filled hole.
    left_out = [None if missing is None else grow(grid, missing, layout.blur)]
    if group.mask is not None:
        left_out.append(~pad(group.mask, group.grid, grid, False))
    elif group.automatic_mask and (missing is None or not missing.all()):
        usable = np.ones(grid.size, bool) if missing is None else ~missing
        left_out.append(galaxy := brightest_sky(layout, group.bands, values, usable))
        journal.note(f"The fit leaves out the brightest {galaxy[usable].mean():.0%} of the sky.")
    masked = union(left_out)
    sources = _point_sources(layout, values, masked, journal) if settings.point_sources else None
    excluded = union([masked, sources])
    if excluded is None or not excluded.any():
        return layout
    if np.count_nonzero(~excluded) < min(FEWEST_PIXELS, grid.size // 2):
        cause = "almost no pixel is inside the mask and has data in every channel"
        raise InputError(group.source, cause, "Check that the mask is 1 where the maps overlap")
    predictors = find_predictors(values, layout.holes, ~excluded)
    return replace(layout, region=~excluded, point_sources=sources, predictors=predictors)


def _point_sources(
    layout: Layout, values: Sequence[Array], excluded: Flags | None, journal: Journal
) -> Flags | None:
    covered = bright.cover_point_sources(layout.grid, values, layout.fwhm, excluded)
    if covered is None:
        return None
    share = covered.sum() / layout.sky.size
    journal.note(f"The fit leaves out bright point sources, which cover {share:.2%} of the map.")
    return covered if excluded is None else covered & ~excluded
