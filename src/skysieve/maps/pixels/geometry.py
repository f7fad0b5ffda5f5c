"""The two grids, a flat patch and the HEALPix sphere, behind one interface.

Maps are [..., pixel]: rows of an image one after another, or RING order. Harmonic coefficients are
[..., mode], sorted by multipole on both grids, and scaled so that their mean square is C_ell. With
`spin=2` the axis before the last is (Q, U) for maps, in the COSMO convention, and (E, B) for
coefficients. Transforms keep the precision of their input.

Where the grids behave differently, callers ask one of these:

complete     whether the coefficients can hold all that the pixels do. A sphere's stop short.
has_border   whether the map ends somewhere. Q and U then have a mean, and a dipole is a gradient.
low_order_counts  how many orders an offset and dipole have: without a gradient, and with one.
"""

from skysieve.maps.pixels.flat import Flat
from skysieve.maps.pixels.modes import Modes
from skysieve.maps.pixels.sphere import Sphere

__all__ = ["Flat", "Grid", "Modes", "Sphere"]

type Grid = Flat | Sphere
