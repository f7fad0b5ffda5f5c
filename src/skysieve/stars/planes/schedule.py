"""How the planes are cut into blocks, and the order in which threads take their chunks."""

import math
from collections import deque
from collections.abc import Iterable, Iterator

import numpy as np

from skysieve.core.arrays import Array
from skysieve.stars.planes.blocks import Block
from skysieve.stars.solver.lanes import LANES

_MOST_PLANES = 12 * LANES
_WIDEST = 0.12
"""In ln(wavelength). Over this, stamps quadratic in wavelength are good to 1e-4 of their peak."""


def split_planes(wavelength: Array) -> list[range]:
    """Blocks of planes, in whole numbers of lanes where the wavelengths allow, and about equal."""
    blocks, start = [], 0
    while start < len(wavelength):
        count = int(np.searchsorted(wavelength, wavelength[start] * np.exp(_WIDEST))) - start
        if start + count < len(wavelength) and count > LANES:
            count -= count % LANES
        left = len(wavelength) - start
        even = LANES * math.ceil(left / math.ceil(left / min(count, _MOST_PLANES)) / LANES)
        blocks.append(range(start, start + min(count, even)))
        start = blocks[-1].stop
    return blocks


def in_turns(blocks: Iterable[Block], threads: int) -> Iterator[Block]:
    """Each block, once for each of its chunks.

    A block's other chunks wait for its first, so that one is begun some blocks early. All threads
    then have work to the end, however few the blocks.
    """
    begun: deque[Block] = deque()
    for block in blocks:
        yield block
        begun.append(block)
        if len(begun) == threads:
            yield from [begun[0]] * (begun.popleft().chunks - 1)
    while begun:
        yield from [begun[0]] * (begun.popleft().chunks - 1)
