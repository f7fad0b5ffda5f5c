"""`power.ecsv`, and the bandpowers' windows and covariances in `power_windows.fits`."""

from pathlib import Path

import numpy as np
from astropy.io import fits

from skysieve.core.arrays import Array
from skysieve.core.ecsv import read_ecsv, write_ecsv
from skysieve.core.fits import open_fits, write_fits
from skysieve.maps.power.spectra import Power

TABLE_NAME = "power.ecsv"
WINDOWS_NAME = "power_windows.fits"
COVARIANCE_SUFFIX = ".COV"


def write_power(power: Power, folder: Path) -> None:
    write_ecsv(power.columns, folder / TABLE_NAME)
    images = power.windows | {k + COVARIANCE_SUFFIX: v for k, v in power.covariances.items()}
    hdus = [fits.ImageHDU(image, name=name.upper()) for name, image in images.items()]
    write_fits(folder / WINDOWS_NAME, [fits.PrimaryHDU(), *hdus])


def read_power(folder: Path) -> Power:
    columns = read_ecsv(folder / TABLE_NAME)
    windows: dict[str, Array] = {}
    covariances: dict[str, Array] = {}
    with open_fits(folder / WINDOWS_NAME, memmap=False) as hdus:
        for hdu in hdus[1:]:
            kept = covariances if hdu.name.endswith(COVARIANCE_SUFFIX) else windows
            name = hdu.name.removesuffix(COVARIANCE_SUFFIX).lower()
            kept[name] = np.asarray(hdu.data, hdu.data.dtype.newbyteorder("="))
    return Power(columns, windows, covariances)
