"""Equal-area pictures of the sphere, with longitude rising to the left."""

from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np
from matplotlib.ticker import MaxNLocator

from skysieve.core.arrays import Array, Flags
from skysieve.maps.pixels.geometry import Sphere

WIDEST_PATCH = np.radians(50)
"""Sky that lies within this radius gets a picture of its own, and not one of the whole sphere."""
_SAMPLES = 1 << 18


@dataclass(frozen=True)
class Mollweide:
    """The whole sphere, in |x| < 1 and |y| < 1/2."""

    aspect = 0.5

    def directions(self, x: Array, y: Array) -> tuple[Flags, Array]:
        """Which points are on the sky, and the unit vectors of those."""
        inside = x**2 + 4 * y**2 < 1
        angle = np.arcsin(2 * y[inside])
        return inside, _vectors(-np.pi * x[inside] / np.cos(angle), _latitude(angle))

    def project(self, longitude: Array, latitude: Array) -> Array:
        """[2, ...]: x and y, from radians."""
        angles = np.linspace(-np.pi / 2, np.pi / 2, 361)
        angle = np.interp(latitude, _latitude(angles), angles)
        return np.array(np.broadcast_arrays(-longitude / np.pi * np.cos(angle), np.sin(angle) / 2))

    @property
    def levels(self) -> tuple[Array, Array]:
        """The longitudes and latitudes to draw, in degrees. They span the picture."""
        return np.arange(-180, 181, 60), np.arange(-90, 91, 30)

    @property
    def label_lines(self) -> tuple[float, float]:
        """The meridian and the parallel along which the others are labelled, in degrees."""
        return 150, -45


@dataclass(frozen=True)
class Lambert:
    """Azimuthal about a point, in radians. |x| and |y| < 1 hold all within `radius` of it."""

    longitude: float
    latitude: float
    radius: float
    aspect = 1.0

    @cached_property
    def _axes(self) -> Array:
        """[3, 3]: unit vectors to the west, to the north, and at the centre."""
        longitudes = self.longitude + np.array([-np.pi / 2, 0, 0])
        return _vectors(longitudes, np.array([0, self.latitude + np.pi / 2, self.latitude]))

    def directions(self, x: Array, y: Array) -> tuple[Flags, Array]:
        plane = 2 * np.sin(self.radius / 2) * np.column_stack([x.ravel(), y.ravel()])
        square = np.sum(plane**2, axis=1, keepdims=True)
        local = np.hstack([plane * np.sqrt(1 - square / 4), 1 - square / 2])
        return np.ones(x.shape, bool), local @ self._axes

    def project(self, longitude: Array, latitude: Array) -> Array:
        local = np.moveaxis(_vectors(longitude, latitude) @ self._axes.T, -1, 0)
        scale = np.sqrt(2 / np.maximum(1 + local[2], 1e-9)) / (2 * np.sin(self.radius / 2))
        return np.asarray(local[:2] * scale)

    @cached_property
    def levels(self) -> tuple[Array, Array]:
        side = np.linspace(-1, 1, 21)
        longitude, latitude = _angles(self.directions(*np.meshgrid(side, side))[1])
        longitude = (longitude - self.longitude + np.pi) % (2 * np.pi) - np.pi + self.longitude
        locator = MaxNLocator(8, steps=[1, 1.5, 3, 6, 10])
        meridians, parallels = (
            np.asarray(locator.tick_values(own.min(), own.max()))
            for own in (np.degrees(longitude), np.degrees(latitude))
        )
        return meridians[meridians <= meridians[0] + 360], parallels[np.abs(parallels) <= 90]

    @property
    def label_lines(self) -> tuple[float, float]:
        away = 0.55 * self.radius * (1 if self.latitude >= 0 else -1)
        longitude, latitude = np.degrees([self.longitude, self.latitude - away])
        meridians = self.levels[0]
        between = (meridians[1:] + meridians[:-1]) / 2
        return float(between[np.argmin(np.abs(between - longitude))]), float(latitude)


type Projection = Mollweide | Lambert


def choose_projection(grid: Sphere, values: Array) -> Projection:
    """The picture that shows the finite part of values[pixel] largest."""
    step = len(values) // _SAMPLES | 1
    seen = step * np.flatnonzero(np.isfinite(values[::step]))
    if not 0 < len(seen) * step * grid.pixel_area < 2 * np.pi * (1 - np.cos(WIDEST_PATCH)):
        return Mollweide()
    vectors = grid.positions(seen)
    longitude, latitude = _angles(vectors.mean(axis=0))
    radius = np.arccos(np.clip(vectors @ _vectors(longitude, latitude), -1, 1).min())
    radius += 2 * np.sqrt(step * grid.pixel_area)
    if radius > WIDEST_PATCH:
        return Mollweide()
    return Lambert(float(longitude), float(latitude), float(radius))


@lru_cache(maxsize=2)
def graticule(projection: Projection) -> tuple[list[Array], list[tuple[float, float, str]]]:
    """Lines of longitude and latitude as [point, 2], and the x, y and text of their labels."""
    meridians, parallels = projection.levels
    across, up = (np.linspace(own[0], own[-1], 91) for own in (meridians, parallels))
    lines = [(each, up) for each in meridians] + [(across, each) for each in parallels]
    meridian, parallel = projection.label_lines
    named = [(each, parallel, each % 360) for each in meridians if each < meridians[0] + 360]
    named += [(meridian, each, each) for each in parallels if abs(each) < 90]
    labels = []
    for longitude, latitude, value in named:
        x, y = projection.project(*np.radians([longitude, latitude]))
        if max(abs(x), abs(y)) < 0.95:
            labels.append((x, y, f"{round(value, 6):g}\N{DEGREE SIGN}"))
    return [projection.project(*map(np.radians, line)).T for line in lines], labels


def _latitude(angle: Array) -> Array:
    """From Mollweide's auxiliary angle."""
    return np.asarray(np.arcsin((2 * angle + np.sin(2 * angle)) / np.pi))


def _vectors(longitude: Array, latitude: Array) -> Array:
    """[..., 3]."""
    radius = np.cos(latitude)
    parts = radius * np.cos(longitude), radius * np.sin(longitude), np.sin(latitude)
    return np.stack(np.broadcast_arrays(*parts), axis=-1)


def _angles(vectors: Array) -> tuple[Array, Array]:
    x, y, z = np.moveaxis(vectors, -1, 0)
    return np.arctan2(y, x), np.arctan2(z, np.hypot(x, y))
