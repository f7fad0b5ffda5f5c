"""The order in which threads take the chunks of planes."""

from collections import Counter
from dataclasses import dataclass

import numpy as np
import pytest
from star_fields import cube_of, field_with, run, voxels_of

from skysieve.stars.planes.schedule import in_turns


@dataclass(frozen=True)
class Stretch:
    name: int
    chunks: int


@pytest.mark.parametrize("threads", [1, 2, 3, 16])
def test_every_chunk_has_a_turn_and_few_blocks_are_open_at_once(threads):
    blocks = [Stretch(name, chunks) for name, chunks in enumerate([3, 1, 12, 2, 2, 5, 4])]
    turns = list(in_turns(blocks, threads))
    assert Counter(turns) == {block: block.chunks for block in blocks}
    assert turns[: min(threads, len(blocks))] == blocks[:threads]
    assert max(len(set(turns[: n + 1]) & set(turns[n:])) for n in range(len(turns))) <= threads


@pytest.mark.parametrize("options", [{}, {"nonnegative": True}])
def test_threads_that_share_one_block_give_the_spectra_of_one_thread(options):
    field = field_with(planes=160, wavelength_range=(5000.0, 5200.0))
    data, variance = (each.copy() for each in voxels_of(field))
    data[:40] = np.nan  # the block's inverse comes from its second chunk
    cube = cube_of(field, data, variance)
    alone, shared = (run(cube, field.catalog, threads=n, **options) for n in (1, 4))
    assert np.isfinite(alone.flux[:, 40:]).all()
    for name in ("flux", "error", "dq"):
        np.testing.assert_array_equal(getattr(shared, name), getattr(alone, name))
