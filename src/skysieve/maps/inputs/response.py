"""What a channel states of its noise spectrum, its filter and its calibration."""

from dataclasses import replace
from typing import Any

import numpy as np

from skysieve.core.arrays import Array
from skysieve.core.errors import InputError
from skysieve.maps.data.channels import Beam, ChannelMap
from skysieve.maps.inputs.beams import read_multipoles
from skysieve.maps.inputs.plan import ChannelPlan
from skysieve.maps.inputs.runfile import RUN_TYPES, checked
from skysieve.maps.inputs.units import quantity

MOST_TRANSFER = 1.5  # measured transfer functions scatter a little above 1


def with_response(channel: ChannelMap, plan: ChannelPlan) -> ChannelMap:
    """The channel as it was read, with these keys of its description applied."""
    spec, name = plan.spec, plan.source.name
    ell = np.arange(channel.grid.highest_ell + 2)
    tolerances = {}
    for key, unit in (("gain_error", ""), ("frequency_error", ""), ("angle_error", "deg")):
        if (value := getattr(spec, key)) is not None:
            number = quantity(value, unit, name, key)
            tolerances[key] = checked({key: number}, RUN_TYPES, name, "")[key]
    channel = replace(channel, tolerances=tolerances)
    shape = _red_noise(plan, channel, ell)
    if spec.filter_transfer is not None:
        transfer = _table(
            spec.filter_transfer, plan, "filter_transfer", "f|f_?(el)?l|transfer", ell
        )
        if not 0 < transfer.max() < MOST_TRANSFER:
            cause = f"its filter_transfer rises to {transfer.max():.3g}"
            raise InputError(name, cause, "Give the share of the power that is kept, 0 to 1")
        channel = replace(channel, filter=Beam(0.0, np.sqrt(np.maximum(transfer, 0))))
        shape = np.maximum(transfer, 0) * (1 if shape is None else shape)
    if spec.noise_spectrum is not None:
        return _with_spectrum(channel, plan, ell)
    if shape is None or channel.variance is None:
        return channel
    smoothing = 1 if channel.noise_beam is None else channel.noise_beam(ell)
    return replace(channel, noise_beam=Beam(0.0, np.sqrt(shape) * smoothing))


def _red_noise(plan: ChannelPlan, channel: ChannelMap, ell: Array) -> Array | None:
    spec, name = plan.spec, plan.source.name
    if spec.noise_knee is None and spec.noise_slope is None:
        return None
    if spec.noise_knee is None or spec.noise_slope is None:
        raise InputError(name, "it has only one of noise_knee and noise_slope", "Give both")
    if channel.variance is None or spec.noise_spectrum is not None:
        cause = "noise_knee needs a white level, and no noise_spectrum"
        raise InputError(name, cause, "Give it with noise_rms or a noise map")
    knee, slope = (quantity(getattr(spec, k), "", name, k) for k in ("noise_knee", "noise_slope"))
    if not (knee > 0 and -10 < slope < 0):
        cause = f"its noise has a knee at {knee:g} and a slope of {slope:g}"
        raise InputError(name, cause, "Give a positive multipole and a slope from -10 to 0")
    return np.asarray(1 + (np.maximum(ell, 2) / knee) ** slope)


def _with_spectrum(channel: ChannelMap, plan: ChannelPlan, ell: Array) -> ChannelMap:
    spec, name = plan.spec, plan.source.name
    if spec.noise_rms is not None or spec.noise_beam is not None:
        cause = "it has a noise_spectrum, and also noise_rms or noise_beam"
        raise InputError(name, cause, "Keep the spectrum alone, or with a noise map")
    spectrum = _table(spec.noise_spectrum, plan, "noise_spectrum", "n|n_?(el)?l|noise", ell)
    if not np.all(spectrum[2:] > 0):
        raise InputError(name, "its noise_spectrum is not positive", "Give N(l), which is above 0")
    spectrum[:2] = spectrum[2]
    spectrum *= plan.unit.to_rj(plan.band) ** 2 / channel.grid.pixel_area
    variance = channel.variance
    if variance is None:
        variance = np.full((len(channel.values), 1), spectrum[-1])
    level = np.mean(variance, where=np.isfinite(variance), dtype=float)
    facts = channel.facts | {"noise": "from its spectrum"}
    shape = Beam(0.0, np.sqrt(spectrum / level))
    return replace(channel, variance=variance, noise_beam=shape, facts=facts)


def _table(value: Any, plan: ChannelPlan, key: str, names: str, ell: Array) -> Array:
    """[ell]. The last value holds beyond the table's end."""
    table = read_multipoles(value, plan.band.frequency, names)
    if table.ndim != 1 or len(table) < 3 or not np.isfinite(table).all():
        cause = f"its {key} is not a list of finite numbers"
        raise InputError(plan.source.name, cause, "Give it from l = 0, or after a column of l")
    if np.all(np.diff(table) == 1):
        raise InputError(plan.source.name, f"its {key} holds only multipoles", "Add the values")
    return np.array(table[np.minimum(ell, len(table) - 1)], float)
