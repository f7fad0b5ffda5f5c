"""Channels that disagree with the rest: naming them, and leaving them out where that is safe."""

from dataclasses import replace

import numpy as np

from skysieve.core.errors import InputError
from skysieve.core.journal import Journal
from skysieve.maps.analysis.estimation import Estimation, first_estimate
from skysieve.maps.analysis.refine import tolerances
from skysieve.maps.data.channels import Observation
from skysieve.maps.data.stack import Stack, of_channels
from skysieve.maps.fitting.likelihood import ProfileLikelihood
from skysieve.maps.inputs.agreement import disagreement
from skysieve.maps.model.mixing import SkyModel
from skysieve.maps.settings import MapSettings

FEWEST_SPARE = 2  # channels, for the rest to show that they are sound


def with_fault(group: Observation, found: Estimation, settings: MapSettings) -> Estimation:
    """With its `fault`. A model that fits to within a stated noise shows that there is none."""
    stated = all(channel.variance is not None for channel in group.channels)
    if stated and found.goodness.fits and found.goodness.freedom.any():
        return found
    mixing, cmb, gains = found.fit.mixing, found.fit.model.cmb, tolerances(group, settings)[0]
    sources = ProfileLikelihood(found.binned, mixing).source_covariance()
    power = None if cmb is None else sources[:, cmb, cmb]
    fault = disagreement(group, found.stack.layout, found.binned, mixing, power, gains)
    return replace(found, fault=fault)


def without_fault(
    group: Observation, stack: Stack, found: Estimation, settings: MapSettings, journal: Journal
) -> tuple[Observation, Stack, Estimation]:
    """The same, less the channels at fault, if the model then fits the rest to within the noise."""
    fault, model = found.fault, found.fit.model
    if fault is None or not fault.channels or model.blind:
        return group, stack, found
    kept = np.flatnonzero(~np.isin(group.names, fault.channels))
    if len(kept) < len(model.names) + FEWEST_SPARE:
        return group, stack, found
    rest = replace(group, channels=tuple(group.channels[index] for index in kept))
    try:
        fewer = of_channels(stack, kept)
        model = SkyModel(model.components, rest.bands, model.uncorrelated)
        again = first_estimate(fewer, model, settings, journal)
    except InputError:  # the rest cannot fix the model
        return group, stack, found
    if again.misfits or again.goodness.exceeds_noise or with_fault(rest, again, settings).fault:
        return group, stack, found
    journal.warn(
        f"Left out of {group.stokes}: {' and '.join(fault.channels)}, since {fault.cause}. The "
        "other channels agree, and fit the model. Check the unit, the frequency and the file."
    )
    return rest, fewer, again
