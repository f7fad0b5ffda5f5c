"""A simulated sky as its channels see it, with the truth, and noise that is cheap to draw again."""

from dataclasses import dataclass

import numpy as np

from skysieve.core.arrays import Array
from skysieve.maps.data.channels import Beam, ChannelMap, Observation
from skysieve.maps.inputs.resample import patch_grid
from skysieve.maps.model.components import component
from skysieve.maps.model.mixing import SkyModel, make_model
from skysieve.maps.pixels.geometry import Grid, Sphere
from skysieve.maps.pixels.modes import slices
from skysieve.maps.simulate import fields
from skysieve.maps.simulate.presets import RECIPES, Recipe
from skysieve.maps.simulate.settings import SkySimulation

NOISE_CONTRAST = 0.4  # the rms over the sky of the logarithm of uneven noise
PIXELS_PER_BEAM = 2.5  # the least at which a beam is well sampled
PIXELS_PER_PATCH = 4  # along the side of a patch of varying indices


@dataclass(frozen=True, eq=False)
class SimulatedSky:
    """`model` is the one to fit, and `theta` the true mean of its free parameters.

    sources  [stokes, component, pixel], with no beam, in the model's units.
    indices  [pixel, parameter] if they vary, else None.
    signal   [channel, stokes, pixel] in uK_RJ, without noise.
    rms      [channel, stokes]: each pixel's noise in uK_RJ is this times `pattern`.
    pattern  [pixel] with a mean square of 1, or [1] if the noise is even.
    """

    settings: SkySimulation
    grid: Grid
    stokes: str
    model: SkyModel
    theta: Array
    sources: Array
    indices: Array | None
    beams: tuple[Beam, ...]
    signal: Array
    rms: Array
    pattern: Array

    @property
    def truth(self) -> dict[str, float]:
        return {p.name: float(value) for p, value in zip(self.model.free, self.theta, strict=True)}

    def channel(self, index: int, draw: int = 0) -> ChannelMap:
        """One channel, with the noise of this draw."""
        rng = np.random.default_rng([self.settings.seed, 1, draw, index])
        rms = (self.rms[index, :, None] * self.pattern).astype(np.float32)
        values = self.signal[index] + rms * rng.standard_normal(self.signal.shape[1:], np.float32)
        splits = None
        if self.settings.splits:
            difference = rms * rng.standard_normal(values.shape, np.float32)
            splits = (values + difference, values - difference)
        band, polarised = self.model.bands[index], "Q" in self.stokes
        return ChannelMap(
            f"{band.frequency:g} GHz",
            band,
            self.grid,
            values,
            self.beams[index],
            rms**2,
            splits=splits,
            polarised=polarised,
            source="simulation",
        )

    def observe(self, draw: int = 0) -> Observation:
        """Every channel. Each `draw` has other noise on the same sky."""
        channels = tuple(self.channel(index, draw) for index in range(len(self.beams)))
        return Observation(self.grid, channels, self.stokes, source="simulation")


def simulate_sky(settings: SkySimulation) -> SimulatedSky:
    recipe = RECIPES[settings.preset]
    stokes = settings.stokes or ("QU" if settings.preset == "litebird" else "I")
    grid: Grid = Sphere(settings.nside)
    if not recipe.full_sky:
        centre = "40 0" if recipe.plane else "40 60"
        grid = patch_grid(centre, "15 deg", settings.pixels, Sphere(settings.nside))
    # A stream for each part, so that one option does not change what the others draw.
    for_cmb, for_galaxy, for_indices, for_noise = np.random.default_rng(settings.seed).spawn(4)
    galaxy = fields.draw_foregrounds(grid, stokes, recipe.plane, for_galaxy)
    galaxy *= settings.foregrounds * np.array(recipe.strength)[:, None]
    sources = np.concatenate([fields.draw_cmb(grid, stokes, for_cmb)[:, None], galaxy], axis=1)

    model = _model(recipe, grid, settings.index_spread > 0)
    theta = np.array([recipe.synchrotron_beta, recipe.dust_beta, recipe.dust_temperature])
    theta, indices = theta[: len(model.free)], None
    if settings.index_spread:
        indices = np.tile(theta, (grid.size, 1))
        for column in indices.T[:2]:
            wander = fields.power_law_field(grid, fields.LARGE_SCALE_SLOPE, for_indices)
            column += settings.index_spread * wander
    signal = np.empty((len(recipe.ghz), len(stokes), grid.size), np.float32)
    for part in slices(grid.size):
        mixing = model.mixing(theta[None] if indices is None else indices[part])
        signal[..., part] = np.einsum("pdc,scp->dsp", mixing, sources[..., part])

    arcmin = np.degrees(np.sqrt(grid.pixel_area)) * 60
    beams = (Beam(),) * len(signal)
    if settings.beams:
        least = PIXELS_PER_BEAM * arcmin
        beams = tuple(Beam(round(float(np.hypot(fwhm, least)), 2)) for fwhm in recipe.fwhm)
        for values, beam in zip(signal, beams, strict=True):
            values[:] = smooth(grid, values, beam)
    rms = settings.noise * np.array(recipe.depth) * model.mixing(theta)[:, 0] / arcmin
    rms = rms[:, None] * [1.0 if letter == "I" else np.sqrt(2) for letter in stokes]
    pattern = np.ones(1)
    if settings.uneven_noise:
        wander = fields.power_law_field(grid, fields.LARGE_SCALE_SLOPE, for_noise)
        pattern = np.exp(NOISE_CONTRAST * wander)
        pattern /= np.sqrt(np.mean(pattern**2))
    return SimulatedSky(
        settings, grid, stokes, model, theta, sources, indices, beams, signal, rms, pattern
    )


def smooth(grid: Grid, maps: Array, beam: Beam) -> Array:
    """maps[stokes, pixel] of I, QU or IQU, seen through a beam."""
    found, window = np.empty(maps.shape), beam(grid.modes().ell)
    parts = [(slice(0, 1), 0)] * (len(maps) != 2) + [(slice(-2, None), 2)] * (len(maps) > 1)
    for rows, spin in parts:
        coefficients = grid.analyse(maps[rows].astype(float), spin=spin)
        found[rows] = grid.synthesise(coefficients * window, spin=spin)
    return found


def _model(recipe: Recipe, grid: Grid, varying: bool) -> SkyModel:
    synchrotron, dust = component("synchrotron"), component("dust")
    if varying or not recipe.free_temperature:
        dust = dust.fix(temperature=recipe.dust_temperature)
    if varying:
        side = PIXELS_PER_PATCH * np.sqrt(grid.pixel_area)
        nside = min(2 ** round(np.log2(np.sqrt(np.pi / 3) / side)), 32 if recipe.full_sky else 64)
        synchrotron, dust = (each.vary("beta", patch_nside=nside) for each in (synchrotron, dust))
    return make_model(["cmb", synchrotron, dust], recipe.ghz)
