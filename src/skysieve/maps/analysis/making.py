"""The component maps of the Stokes groups, and their densities."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import compress

import numpy as np

from skysieve.core.arrays import Array
from skysieve.core.journal import Journal
from skysieve.core.threads import meanwhile
from skysieve.maps.analysis.groups import Analysis, suffix
from skysieve.maps.densities import Density, posterior_mean, source_density
from skysieve.maps.filtering.reconstruct import (
    Maps,
    reconstruct,
    wiener_change,
    wiener_stands_alone,
)
from skysieve.maps.pixels.masks import sample_of
from skysieve.maps.settings import MapSettings

DENSITY_SAMPLES = 2**17


@contextmanager
def making_maps(groups: Sequence[Analysis], journal: Journal) -> Iterator[list[Maps]]:
    """Each group's maps. Their `wiener` is sure to be there only after the block.

    Wiener maps that need nothing else are made meanwhile, to keep the cores busy in serial steps.
    """
    alone = [wiener_stands_alone(group.filters, group.stack) for group in groups]
    lone = list(compress(groups, alone))
    with meanwhile(lambda: [wiener_change(each.filters, each.stack) for each in lone]) as finish:
        with journal.stage("maps"):
            maps = [
                reconstruct(group.filters, group.stack, wiener=not own)
                for group, own in zip(groups, alone, strict=True)
            ]
        yield maps
        with journal.stage("errors and Wiener maps"):
            for own, change in zip(compress(maps, alone), finish(), strict=True):
                own.wiener = change(own.unit)


def source_densities(
    groups: Sequence[Analysis], maps: Sequence[Maps], settings: MapSettings
) -> tuple[dict[str, Density], list[Array]]:
    """Each source's density where the model was fitted, and the posterior means if asked for."""
    densities: dict[str, Density] = {}
    posterior = []
    for group, own in zip(groups, maps, strict=True):
        layout, noise = group.filters.layout, np.broadcast_to(own.variance, own.unit.shape)
        pixels = sample_of(layout.region, layout.grid.size, DENSITY_SAMPLES)
        found = [
            source_density(v[:, pixels], np.sqrt(variance[:, pixels]))
            for v, variance in zip(own.unit, noise, strict=True)
        ]
        names = [name + suffix(group, groups) for name in group.filters.components]
        densities |= dict(zip(names, found, strict=True))
        if settings.posterior_mean:
            each = zip(own.unit, map(np.sqrt, noise), found, strict=True)
            posterior.append(np.array([posterior_mean(*inputs) for inputs in each], np.float32))
    return densities, posterior
