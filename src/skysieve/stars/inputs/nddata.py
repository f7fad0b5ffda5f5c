"""An in-memory cube (`NDData`, `CCDData`, `NDCube`), seen as the extensions of a file."""

import re
import warnings
from typing import Any

import numpy as np
from astropy.io import fits
from astropy.utils.exceptions import AstropyWarning
from astropy.wcs import WCS

from skysieve.core.errors import InputError
from skysieve.core.fits import header_text
from skysieve.stars.inputs.extensions import UNCERTAINTY_CLASSES
from skysieve.stars.inputs.headers import merged_header

_WCS_CARD = re.compile(r"(CD|PC)\d_\d|(CDELT|CROTA)\d")


def hdus_from_nddata(source: Any) -> fits.HDUList:
    """The data and noise are not copied, unless their units differ."""
    if not all(hasattr(source, part) for part in ("data", "wcs", "uncertainty", "mask", "meta")):
        remedy = "Give a path, an HDUList, or an NDData whose WCS has a wavelength axis"
        raise InputError("the cube", f"it is a {type(source).__name__}", remedy)
    header = _header(source)
    hdus = [fits.PrimaryHDU(), fits.ImageHDU(np.asarray(source.data), header, "DATA")]
    if (noise := source.uncertainty) is not None:
        kind = UNCERTAINTY_CLASSES.get(type(noise).__name__)
        if kind is None:
            remedy = f"Wrap it in one of {', '.join(UNCERTAINTY_CLASSES)}"
            raise InputError("the cube", "its uncertainty is of an unknown kind", remedy)
        values = noise.array
        if source.unit is not None and noise.unit is not None:
            wanted = source.unit ** {"sigma": 1, "variance": 2, "ivar": -2}[kind]
            values = values if noise.unit == wanted else noise.quantity.to_value(wanted)
        hdus.append(fits.ImageHDU(values, name=kind))
    if source.mask is not None and np.ndim(source.mask) > 0:
        hdus.append(fits.ImageHDU(np.asarray(source.mask, bool).view(np.uint8), name="MASK"))
    return fits.HDUList(hdus)


def _header(source: Any) -> fits.Header:
    meta = source.meta
    cards = merged_header(meta) if isinstance(meta, fits.Header) else dict(meta)
    if isinstance(source.wcs, WCS):
        cards = {key: value for key, value in cards.items() if not _WCS_CARD.fullmatch(str(key))}
        cards |= dict(source.wcs.to_header())
    if source.unit is not None:
        cards["BUNIT"] = str(source.unit)
    header = fits.Header()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", AstropyWarning)  # about long keywords
        for key, value in cards.items():
            if not re.fullmatch(r"[\w -]{1,40}", str(key), re.ASCII):
                continue
            if isinstance(value, str):
                header[key] = header_text(value)
            elif isinstance(value, int | float) and np.isfinite(value):
                header[key] = value
    return header
