"""Bandpasses, from text tables, from Planck's instrument models (RIMOs) or from arrays."""

import math
import os
import re
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from astropy import units as u

from skysieve.core.arrays import Array
from skysieve.core.errors import InputError
from skysieve.core.text import read_numbers
from skysieve.maps.inputs.instruments import Instrument
from skysieve.maps.inputs.rimo import is_fits, read_channel_table
from skysieve.maps.model.emission import Bandpass

GHZ_PER_UNIT = {"ghz": 1.0, "mhz": 1e-3, "thz": 1e3, "hz": 1e-9, "1/cm": 29.9792458}
FREQUENCY_RANGE = (0.01, 3e4)  # GHz: from the longest radio surveys to the mid-infrared
MAX_CENTRE_RATIO = 1.3  # between a band's centroid and its stated frequency
PLANCK_TABLE = Path(__file__).with_name("planck_bands.txt")


@cache
def built_in_band(instrument: Instrument) -> Bandpass:
    """Planck's measured band, or WMAP's centre frequency."""
    mission, _, label = instrument.name.partition("-")
    if mission != "planck":
        return Bandpass(instrument.frequency)
    rows = np.loadtxt(PLANCK_TABLE)
    ghz, weight = rows[rows[:, 0] == int(label), 1:].T
    return Bandpass(instrument.frequency, ghz, weight / ghz**2 / np.gradient(ghz))


def read_band(
    bandpass: Any, frequency: float | None, source: object, instrument: Instrument | None = None
) -> Bandpass:
    """The band with this bandpass. `frequency` in GHz, if known, picks one from a RIMO."""
    nominal = None
    if isinstance(bandpass, Bandpass):
        return bandpass
    if not isinstance(bandpass, str | os.PathLike):
        ghz, transmission = _from_arrays(bandpass, source)
    elif is_fits(source := Path(bandpass)) or "[" in source.name:
        ghz, transmission, nominal = _from_fits(source, frequency)
    else:
        ghz, transmission = _from_text(source, instrument.name if instrument else "")
    usable = np.isfinite(ghz).all() and np.isfinite(transmission).all()
    if not usable or len(np.unique(ghz[ghz > 0])) < 2 or not (transmission[ghz > 0] > 0).any():
        cause = "the bandpass needs two or more frequencies and a finite, positive transmission"
        raise InputError(source, cause, "Give frequency and linear transmission, not decibels")
    centroid = Bandpass.from_bandpass(ghz, transmission).frequency
    if frequency and abs(math.log(centroid / frequency)) > math.log(MAX_CENTRE_RATIO):
        cause = f"the bandpass centres on {centroid:.4g} GHz, but the channel on {frequency:g} GHz"
        raise InputError(source, cause, "Check the file, and name its unit above the columns")
    return Bandpass.from_bandpass(ghz, transmission, frequency or nominal)


def _from_arrays(pair: Any, source: object) -> tuple[Array, Array]:
    try:
        frequencies, transmission = pair
        ghz = u.Quantity(frequencies).to_value("GHz", u.spectral())
        ghz, transmission = np.array([ghz, np.asarray(transmission)], float)
    except (TypeError, ValueError) as error:
        remedy = "Give a file, or (frequencies as a Quantity, transmission) of equal lengths"
        raise InputError(source, "its bandpass is not understood", remedy) from error
    return ghz, transmission


def _from_text(path: Path, instrument: str) -> tuple[Array, Array]:
    table = read_numbers(path)
    if table.rows.shape[1] < 2:
        raise InputError(path, "it has one column", "Give frequency in GHz, then transmission")
    first = table.find(r"freq|^nu|wavenum|hz") or 0
    second = table.find(r"trans|resp|weight|tau")
    second = int(first == 0) if second in (None, first) else second
    # A title such as "100 GHz channel" says nothing of the columns' unit.
    for text in (" ".join(table.names), re.sub(r"\d\s*[a-z]?hz", "", table.heading.lower())):
        if scale := _ghz_per_unit(text):
            break
    ghz = table.rows[:, first] * (scale or 1.0)
    response = table.rows[:, second]
    if ".cbp" in path.name.lower() or "wmap_bandpass" in path.name.lower():
        response = np.delete(table.rows, first, axis=1).sum(1)  # a radiometer's two detectors
    elif not instrument.startswith("wmap"):
        return ghz, response
    # WMAP's are responses to antenna temperature.
    return ghz, np.divide(response, ghz**2, out=np.zeros(len(ghz)), where=ghz > 0)


def _from_fits(path: Path, frequency: float | None) -> tuple[Array, Array, float | None]:
    table = read_channel_table(path, "BANDPASS", frequency)
    scale = _ghz_per_unit(table.units[0].lower())
    if len(table.columns) < 2 or not scale:
        cause = f"its table {table.name} has no frequency column with a unit"
        raise InputError(path, cause, "Give frequency in GHz or 1/cm, then transmission")
    ghz, transmission = table.columns[0] * scale, table.columns[1]
    if re.match(r"BANDPASS_0(30|44|70)", table.name):
        # LFI's radiometers are calibrated as a response to antenna temperature.
        return ghz, transmission / ghz**2, table.frequency
    return ghz, transmission, table.frequency


def _ghz_per_unit(text: str) -> float | None:
    found = re.search(r"[gmt]?hz|1/cm", re.sub(r"cm\^?\{?-1|icm", "1/cm", text))
    return GHZ_PER_UNIT[found[0]] if found else None
