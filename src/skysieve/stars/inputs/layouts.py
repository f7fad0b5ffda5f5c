"""Which extensions of a cube hold its data, its noise and its flags."""

from collections.abc import Sequence
from dataclasses import dataclass

from astropy.io import fits

from skysieve.core.errors import InputError, suggest

NOISE_KINDS = ("variance", "sigma", "ivar")
ANY_BIT = -1

_DATA_NAMES = ("DATA", "SCI", "FLUX", "PRIMARY")
_NOISE_NAMES = {
    "STAT": "variance",
    "VAR": "variance",
    "VARIANCE": "variance",
    "ERR": "sigma",
    "ERROR": "sigma",
    "SIGMA": "sigma",
    "UNCERT": "sigma",
    "IVAR": "ivar",
}
_FLAG_NAMES = ("DQ", "MASK", "FLAGS")
_FATAL_BITS = {
    # DO_NOT_USE and NON_SCIENCE. The other bits describe voxels that are still usable.
    "JWST": 1 | 512,
    # NOCOV, DEADFIBER and DONOTUSE, but not FORESTAR: stars are what we came for.
    "MANGA": 1 | 4 | 1024,
}
UNCERTAINTY_CLASSES = {
    "StdDevUncertainty": "sigma",
    "VarianceUncertainty": "variance",
    "InverseVariance": "ivar",
}


@dataclass(frozen=True)
class Layout:
    """Indices of extensions. A voxel is bad where any of `flags` has one of `fatal_bits`."""

    data: int
    noise: int | None
    noise_kind: str
    flags: tuple[int, ...]
    fatal_bits: int


def find_layout(name: str, hdus: fits.HDUList, extensions: str | Sequence[str] | None) -> Layout:
    """The layout that the user named as DATA[,NOISE[:kind][,FLAGS...]], or a customary one."""
    if isinstance(extensions, str):
        extensions = extensions.split(",")
    given = [str(word).strip() for word in extensions or _customary(name, hdus)]
    noise_name, _, kind = (given[1] if len(given) > 1 else "").partition(":")
    data = _index(name, hdus, given[0])
    noise = None if noise_name.lower() in ("", "none") else _index(name, hdus, noise_name)
    flags = tuple(_index(name, hdus, word) for word in given[2:])

    shape = _shape(hdus[data])
    if len(shape) != 3 or 0 in shape:
        cause = f"extension {given[0]} is not a cube: its shape is {shape}"
        raise InputError(name, cause, _naming_remedy(hdus))
    for index in flags if noise is None else (noise, *flags):
        if (other := _shape(hdus[index])) != shape and (index == noise or other != shape[1:]):
            cause = f"{hdus[index].name} has shape {other}, but {hdus[data].name} has {shape}"
            raise InputError(name, cause, _naming_remedy(hdus))

    origin = {str(hdus[0].header.get(key)).upper() for key in ("TELESCOP", "INSTRUME")}
    bits = next((bits for key, bits in _FATAL_BITS.items() if key in origin), ANY_BIT)
    kind = "variance" if noise is None else _noise_kind(name, hdus[noise], kind.lower())
    return Layout(data, noise, kind, flags, bits)


def _customary(name: str, hdus: fits.HDUList) -> list[str]:
    cubes = [hdu.name for hdu in hdus if len(_shape(hdu)) == 3]
    others = [word for word in cubes if word not in (*_NOISE_NAMES, *_FLAG_NAMES)]
    data = [word for word in _DATA_NAMES if word in cubes] or others
    if not data or (len(data) > 1 and data[0] not in _DATA_NAMES):
        cause = "it holds several cubes" if data else "it holds no three-dimensional data"
        raise InputError(name, cause, _naming_remedy(hdus))
    held = [hdu.name for hdu in hdus if _shape(hdu)]
    noise = next((word for word in _NOISE_NAMES if word in held), "none")
    return [data[0], noise, *(word for word in _FLAG_NAMES if word in held)]


def _index(name: str, hdus: fits.HDUList, word: str) -> int:
    names = [hdu.name.upper() for hdu in hdus]
    if word.isdecimal() and int(word) < len(hdus):
        return int(word)
    if word.upper() not in names:
        raise InputError(name, f"it has no extension '{word}'", suggest(word, names))
    return names.index(word.upper())


def _noise_kind(name: str, hdu: fits.ImageHDU, stated: str) -> str:
    if stated and stated not in NOISE_KINDS:
        cause = f"'{stated}' is not a kind of noise"
        raise InputError("--extensions", cause, suggest(stated, NOISE_KINDS))
    kind = stated or UNCERTAINTY_CLASSES.get(hdu.header.get("UTYPE")) or _NOISE_NAMES.get(hdu.name)
    if kind is None:
        choices = ", ".join(f"{hdu.name}:{kind}" for kind in NOISE_KINDS)
        cause = f"nothing says what kind of noise extension '{hdu.name}' holds"
        raise InputError(name, cause, f"In --extensions, write one of {choices}")
    return kind


def _shape(hdu: fits.ImageHDU) -> tuple[int, ...]:
    return tuple(hdu.shape) if hdu.is_image else ()


def _naming_remedy(hdus: fits.HDUList) -> str:
    listed = ", ".join(f"{hdu.name or index} {_shape(hdu)}" for index, hdu in enumerate(hdus))
    return f"Give a cube, and name its parts with --extensions DATA,NOISE,FLAGS. It holds: {listed}"
