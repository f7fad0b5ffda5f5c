"""The channels checked against each other, with no model of the foregrounds or the noise.

Estimated noise can take up a channel that is in the wrong unit, dead, or under another's frequency,
and the fit then looks good. Two things hold for any true set of channels:

- If some of them agree on a signal with the CMB's spectrum, the rest see it with the same strength.
- What is left of each is foreground, whose brightness changes smoothly with frequency.

The fault is laid on the fewest channels without which both hold.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import combinations

import numpy as np

from skysieve.core.arrays import Array
from skysieve.maps.data.channels import Observation
from skysieve.maps.data.covariance import Binned
from skysieve.maps.data.layout import Layout
from skysieve.maps.model.emission import CO_LINES, Bandpass
from skysieve.maps.pixels.linear import diagonal

MOST_FRAGILE = 0.25  # of the CMB's power: what channels that agree on it may owe to any of them
GAIN_LIMIT = 0.08  # or five times a channel's tolerance
CHANCE = 25.0  # five sigma, squared
SLOPES = (-4.0, 3.0)  # of antenna temperature: beyond any synchrotron and any dust
LEEWAY = 2.0  # in amplitude, on what a smooth spectrum allows
SHARP_BEAM = 0.5  # bins are used while the widest beam keeps this much of the sharpest's
PLATEAU = 2 * np.pi * 1000.0  # l^2 C_l of the real CMB on large scales, in uK^2
PLATEAU_END = 600  # up to this multipole the real CMB has more power than its plateau
CANCELLED = 0.3  # of that plateau
FEW = 4  # channels: with one of so few left out, the rest cannot test each other
MOST_PAIRS = 15  # channels; among more, only one at a time is suspected


@dataclass(frozen=True, eq=False)
class Channels:
    """covariance [bin, channel, channel] in uK_CMB^2, of count[bin] modes.

    bins      [bin]: their places among all.
    steepest  [channel, channel]: the largest ratio of the first's sky to the second's.
    lines     [channel]: whether a spectral line lies in the band.
    """

    covariance: Array
    count: Array
    bins: Array
    ghz: Array
    steepest: Array
    lines: Array
    gain_limit: Array


@dataclass(frozen=True)
class Fault:
    """`channels` are named only if they are the best single explanation."""

    cause: str
    remedy: str
    channels: tuple[str, ...] = ()


def disagreement(
    group: Observation,
    layout: Layout,
    binned: Binned,
    mixing: Array,
    cmb: Array | None,
    gains: Array,
) -> Fault | None:
    """The columns of `mixing` are spectra that the sky may have.

    `cmb` [bin] is the power that the fit gives to the CMB, if that is one of its components.
    gains[channel] are the errors of calibration.
    """
    sky = np.flatnonzero([band.template_of is None for band in group.bands])
    group = replace(group, channels=tuple(group.channels[index] for index in sky))
    covariance, shapes = binned.covariance[:, sky[:, None], sky], binned.shapes[..., sky]
    binned = replace(binned, covariance=covariance, noise=binned.noise[:, sky], shapes=shapes)
    channels, names = _channels(binned, group.bands, mixing[sky], gains[sky]), group.names
    everyone = range(len(names))
    if not len(channels.count):
        return None
    groups: list[tuple[int, ...]] = [(one,) for one in everyone]
    groups += combinations(everyone, 2) if FEW < len(names) <= MOST_PAIRS else []
    wrong = {group: gain for group in groups if (gain := _wrong_gains(channels, group)) is not None}
    rough = _unlike_any_sky(channels, ())
    if not wrong and not rough:
        intensity = cmb is not None and not layout.spin
        return _cancelled(channels, names, layout, binned, np.asarray(cmb)) if intensity else None
    # Among the explanations, the simplest that leaves nothing wrong; or else all that they blame.
    enough = [group for group in wrong or groups if not _unlike_any_sky(channels, group)]
    fewest = [group for group in enough if len(group) == len(enough[0])]
    blamed = sorted({one for group in fewest or wrong or [tuple(rough)] for one in group})
    listed = (" and " if len(fewest) == 1 else " or ").join(names[one] for one in blamed)
    if len(fewest) == 1 and fewest[0] in wrong:
        times = " and ".join(f"{gain:.2g}" for gain in wrong[fewest[0]])
        found = f"the CMB on which the others agree is {times} times as strong in {listed}"
    else:
        found = f"no sky could be as bright or as faint as {listed} is beside the others"
    remedy = "Check the unit, the frequency and the file, or leave the channel out"
    return Fault(found, remedy, tuple(names[one] for one in blamed if len(fewest) == 1))


def _channels(
    binned: Binned, bands: Sequence[Bandpass], mixing: Array, tolerance: Array
) -> Channels:
    # Large scales do not depend on how well the beams are known.
    white = np.where(binned.live, binned.shapes[0], np.inf)
    sharp = white.max(1) * SHARP_BEAM**2 < white.min()
    ghz, cmb = np.array([(band.frequency, band.rj_per_cmb) for band in bands]).T
    cmb = np.maximum(cmb, 1e-30)
    laws = np.abs(np.c_[ghz[:, None] ** np.array(SLOPES), cmb, mixing]) / cmb[:, None]
    steepest = np.max(laws[:, None] / (laws + 1e-30 * laws.max(0) + 1e-300), axis=-1)
    lines = np.array([any(abs(line / each - 1) < 0.2 for line in CO_LINES) for each in ghz])
    covariance = binned.covariance[sharp] / np.outer(cmb, cmb)
    limit = np.maximum(GAIN_LIMIT, 5 * tolerance)
    return Channels(
        covariance, binned.count[sharp], np.flatnonzero(sharp), ghz, steepest, lines, limit
    )


def _combination(channels: Channels, kept: Array) -> tuple[Array, Array, Array, Array]:
    """The internal linear combination of some channels: its weights[bin, kept], its power[bin],
    the share of that which rests on single channels, and what the others leave of each channel."""
    covariance = channels.covariance[:, kept[:, None], kept]
    rms = np.sqrt(diagonal(covariance)) + 1e-150
    scale = rms[:, :, None] * rms[:, None]
    inverse = np.linalg.inv(covariance / scale + 1e-12 * np.eye(len(kept))) / scale
    power = 1 / inverse.sum((1, 2))
    weights, alone = inverse.sum(2) * power[:, None], 1 / diagonal(inverse)
    # This is 1 or more for noise, and 0 for a signal that every channel has.
    return weights, power, np.sum(weights**2 * alone, axis=1) / power, alone


def _wrong_gains(channels: Channels, group: tuple[int, ...]) -> Array | None:
    """The strength in these channels of the CMB that the others find, if it is wrong in each."""
    others = np.delete(np.arange(len(channels.ghz)), group)
    if len(others) < 2:
        return None
    weights, power, fragile, _ = _combination(channels, others)
    if not (firm := fragile < MOST_FRAGILE).any():
        return None
    count, gains = channels.count[firm], []
    for one in group:
        gain = np.sum(weights * channels.covariance[:, one, others], axis=1) / power
        gains.append(np.median(gain[firm]))
        if abs(gains[-1] - 1) < channels.gain_limit[one]:
            return None
        # A true channel can lower the combination's power only by the part that is not CMB.
        loss = 1 - (_combination(channels, np.append(others, one))[1] / power)[firm]
        unexplained = loss > 2 * fragile[firm] + CHANCE / count
        if not _mostly(unexplained[count >= np.median(count)]):
            return None
    return np.array(gains)


def _unlike_any_sky(channels: Channels, without: tuple[int, ...]) -> set[int]:
    """Those of the other channels that take part in a step or a peak that no spectrum has."""
    kept = np.delete(np.arange(len(channels.ghz)), without)
    if len(kept) < 2:
        return set()
    _, power, fragile, alone = _combination(channels, kept)
    count, total = channels.count[:, None], diagonal(channels.covariance)[:, kept]
    # Bounds on each channel's sky: what the others predict of it beyond chance, and all of it.
    least = total - alone * (1 + (len(kept) + CHANCE) / count)
    doubt = (power * (fragile + (len(kept) + CHANCE) / channels.count))[:, None]
    steps = (
        least[:, :, None] > (LEEWAY * channels.steepest[np.ix_(kept, kept)]) ** 2 * total[:, None]
    )
    # In CMB units every foreground is convex in frequency, so none peaks between two channels.
    low, high = least - power[:, None] - doubt, total - power[:, None] + doubt
    above = _mostly(low[:, :, None] > LEEWAY**2 * high[:, None])
    lower = channels.ghz[kept] < channels.ghz[kept, None]
    peaks = (above & lower).any(1) & (above & lower.T).any(1) & ~channels.lines[kept]
    steps = _mostly(steps)
    return set(kept[peaks | steps.any(0) | steps.any(1)].tolist())


def _cancelled(
    channels: Channels, names: Sequence[str], layout: Layout, binned: Binned, fitted: Array
) -> Fault | None:
    """Too few channels cannot tell which is at fault, but a CMB that they cancel shows one is."""
    ell, size = binned.ell[channels.bins, 1], len(channels.ghz)
    usual = PLATEAU * layout.envelope[ell.astype(int)] ** 2 / (ell * (ell + 1))
    # Slight errors of calibration are no fault, and this keeps them from cancelling anything.
    slight = (channels.gain_limit / 3) ** 2 * usual[:, None, None] * np.eye(size)
    channels, everyone = replace(channels, covariance=channels.covariance + slight), np.arange(size)
    least = _combination(channels, everyone)[1]
    lost = (least < CANCELLED * usual) & (fitted[channels.bins] > usual) & (ell < PLATEAU_END)
    if not lost.any():
        return None
    remedy = "Check every channel's unit, frequency and beam, or leave out the CMB if there is none"
    if size <= FEW:
        return Fault("they can cancel most of the CMB, so they do not all see it equally", remedy)
    left = [(_combination(channels, np.delete(everyone, one))[1] / usual)[lost] for one in everyone]
    one = int(np.argmax(np.min(left, axis=1)))
    return Fault(
        f"with {names[one]} the channels can cancel most of the CMB", remedy, (names[one],)
    )


def _mostly(flags: Array) -> Array:
    """Whether in over a third of the bins, which are the first axis."""
    return np.asarray(flags.mean(0) > 1 / 3)
