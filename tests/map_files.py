"""Small map files in the habits of real archives."""

import numpy as np
from astropy.io import fits
from optional import healpy as hp

from skysieve.maps.data.channels import Channel
from skysieve.maps.inputs.load import load_observation

NSIDE = 8
SIZE = 12 * NSIDE**2


def noise(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape or SIZE).astype(np.float32)


def healpix(path, columns, units="uK_RJ", *, nest=False, wide=False, dtype=np.float32, **cards):
    """`columns` maps names to RING maps."""
    maps = np.array(list(columns.values()))
    hp.write_map(
        path,
        hp.reorder(maps, r2n=True) if nest else maps,
        nest=nest,
        column_names=list(columns),
        column_units=units,
        fits_IDL=wide,
        dtype=dtype,
        overwrite=True,
        extra_header=list(cards.items()),
    )
    return path


def image(path, data, unit="uK_RJ", projection="TAN", **cards):
    ny, nx = data.shape[-2:]
    header = {"CTYPE1": f"RA---{projection}", "CTYPE2": f"DEC--{projection}", "BUNIT": unit}
    header |= {"CRVAL1": 30.0, "CRVAL2": 0.0, "CRPIX1": nx / 2 + 0.5, "CRPIX2": ny / 2 + 0.5}
    header |= {"CDELT1": -0.1, "CDELT2": 0.1}
    fits.writeto(path, data, fits.Header(header | cards), overwrite=True)
    return path


def read_one(given, stokes=None, journal=None, **keys):
    channel = Channel(given, **{"frequency": "100 GHz", **keys})
    return load_observation([channel], journal, stokes=stokes).channels[0]


def run_file(folder, top="", tables="", channel=""):
    """A run.toml of four channels; `channel` goes in the last."""
    text = 'components = ["cmb", "synchrotron", "dust"]\n' * ("components" not in top.lower())
    text += f"{top}\n{tables}\n"
    for ghz in (30, 44, 100, 353):
        healpix(folder / f"{ghz}.fits", {"T": noise(seed=ghz)})
        text += f'[[channel]]\nmap = "{ghz}.fits"\nfrequency = "{ghz} GHz"\n'
    (folder / "run.toml").write_text(text + channel, encoding="utf-8")
    return folder / "run.toml"
