"""A small part of a fine HEALPix sphere, which costs only as much as the pixels that it has."""

from dataclasses import dataclass, field

import numpy as np

from skysieve.core.arrays import Array
from skysieve.maps.pixels.sphere import Sphere


@dataclass(frozen=True, eq=False)
class Cap(Sphere):
    """Maps on it hold only `pixels`, which are rising RING numbers.

    Inputs and outputs may be on it. It has no transforms: the fit is made on a plane.
    """

    pixels: Array = field(default_factory=lambda: np.zeros(0, int), repr=False)

    def __str__(self) -> str:
        return f"{self.size:,} pixels of {Sphere(self.nside, self.frame)}"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Cap) and self.frame == other.frame and self.matches(other)

    def __hash__(self) -> int:
        return hash((self.nside, self.size))

    def matches(self, other: object) -> bool:
        return (
            isinstance(other, Cap)
            and super().matches(other)
            and np.array_equal(self.pixels, other.pixels)
        )

    @property
    def size(self) -> int:
        return len(self.pixels)

    @property
    def listed(self) -> Array:
        return self.pixels

    def places(self, numbers: Array) -> Array:
        """The place in a map of each RING pixel, or -1 if it has none."""
        found = np.minimum(np.searchsorted(self.pixels, numbers), self.size - 1)
        return np.where(self.pixels[found] == numbers, found, -1)

    def positions(self, pixels: Array) -> Array:
        return super().positions(self.pixels[pixels])

    def pixels_at(self, positions: Array) -> Array:
        """-1 outside."""
        return self.places(super().pixels_at(positions))

    def neighbours(self, pixels: Array) -> Array:
        found = self.places(super().neighbours(self.pixels[pixels]))
        return np.where(found < 0, pixels[:, None], found)
