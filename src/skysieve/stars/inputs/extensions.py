"""Which extensions of a cube hold its data, its noise and its flags."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from astropy.io import fits

from skysieve.core.errors import InputError, suggest
from skysieve.stars.inputs.units import parse_unit

NOISE_KINDS = ("variance", "sigma", "ivar")
UNCERTAINTY_CLASSES = {
    "StdDevUncertainty": "sigma",
    "VarianceUncertainty": "variance",
    "InverseVariance": "ivar",
}

_DATA_NAMES = ("DATA", "SCI", "FLUX", "PRIMARY")
_NOISE_NAMES = {
    **dict.fromkeys(("STAT", "VAR", "VARIANCE"), "variance"),
    **dict.fromkeys(("ERR", "ERRS", "ERROR", "SIGMA", "SIG", "UNCERT", "NOISE"), "sigma"),
    **dict.fromkeys(("IVAR", "INVVAR"), "ivar"),
}
_FLAG_NAMES = ("DQ", "MASK", "FLAGS", "BPM", "BADPIX", "QUAL")
_ESO_CLASSES = {"MSE": "variance", "RMSE": "sigma", "INVMSE": "ivar"}
"""HDUCLAS3 of an error extension, in ESO's standard for science products."""
_NAME = re.compile(r"(.*[._])?(.*)", re.DOTALL)
"""KMOS and WEAVE put an arm's name before the role, as in IFU.3.DATA and RED_IVAR."""


@dataclass(frozen=True)
class Extensions:
    """Indices of a cube's parts in its file."""

    data: int
    noise: int | None
    noise_kind: str
    flags: tuple[int, ...]
    unused: tuple[int, ...]
    """The other extensions that are cubes."""


def find_extensions(name: str, hdus: fits.HDUList, named: str | Sequence[str] | None) -> Extensions:
    """Those that the user named as DATA[,NOISE[:kind][,FLAGS...]], or the customary ones."""
    words = ",".join(map(str, [named] if isinstance(named, str) else named or ()))
    given = [word.strip() for word in (words.split(",") if words else _customary(name, hdus))]
    noise_name, _, kind = (given[1] if len(given) > 1 else "").partition(":")
    data = _index(name, hdus, given[0])
    noise = None if noise_name.lower() in ("", "none") else _index(name, hdus, noise_name)
    flags = tuple(_index(name, hdus, word) for word in given[2:])

    shape = image_shape(hdus[data])
    if len(shape) != 3 or 0 in shape:
        cause = f"extension {given[0]} is not a cube: its shape is {shape}"
        raise InputError(name, cause, _naming_remedy(hdus))
    for index in flags if noise is None else (noise, *flags):
        if (other := image_shape(hdus[index])) != shape and (index == noise or other != shape[1:]):
            cause = f"{label(hdus, index)} has shape {other}, but {label(hdus, data)} has {shape}"
            raise InputError(name, cause, _naming_remedy(hdus))
    kind = "variance" if noise is None else _noise_kind(name, hdus, data, noise, kind.lower())
    unused = tuple(index for index in _cubes(hdus) if index not in (data, noise, *flags))
    return Extensions(data, noise, kind, flags, unused)


def label(hdus: fits.HDUList, index: int) -> str:
    """What --extensions takes for an extension: its name, or its number if that is not its own."""
    word = str(hdus[index].name)
    return word if word and [hdu.name for hdu in hdus].count(word) == 1 else str(index)


def image_shape(hdu: fits.ImageHDU) -> tuple[int, ...]:
    """Empty for a table. Axes of length one beyond the third, such as Stokes, are dropped."""
    shape = tuple(hdu.shape) if hdu.is_image else ()
    return shape[-3:] if set(shape[:-3]) == {1} else shape


def _cubes(hdus: fits.HDUList) -> list[int]:
    return [index for index, hdu in enumerate(hdus) if len(image_shape(hdu)) == 3]


def _customary(name: str, hdus: fits.HDUList) -> list[str]:
    parts = [_parts(hdu) for hdu in hdus]
    cubes = [
        n
        for n in _cubes(hdus)
        if parts[n][1] not in (*_NOISE_NAMES, *_FLAG_NAMES)
        and hdus[n].header.get("HDUCLAS2") not in ("ERROR", "QUALITY")
    ]
    ranked = [[n for n in cubes if hdus[n].name.upper() == word] for word in _DATA_NAMES]
    ranked += [[n for n in cubes if parts[n][1] == word] for word in _DATA_NAMES]
    found = next(filter(None, ranked), cubes)
    if len(found) != 1:
        cause = "it holds several cubes" if found else "it holds no three-dimensional data"
        raise InputError(name, cause, _naming_remedy(hdus))
    data = hdus[found[0]]

    def companions(card: str, roles: Sequence[str]) -> list[str]:
        """The extension that the data's header points to, then those of a customary name."""
        prefixes = dict.fromkeys((_parts(data)[0], ""))
        words = [str(data.header.get(card)), *(p + role for p in prefixes for role in roles)]
        held = {hdu.name.upper(): str(n) for n, hdu in enumerate(hdus) if image_shape(hdu)}
        return [held[word] for word in dict.fromkeys(map(str.upper, words)) if word in held]

    noise = [*companions("ERRDATA", list(_NOISE_NAMES)), "none"][0]
    return [str(found[0]), noise, *companions("QUALDATA", _FLAG_NAMES)]


def _parts(hdu: fits.ImageHDU) -> tuple[str, str]:
    """A name's prefix and role."""
    prefix, role = _NAME.findall(hdu.name.upper())[0]
    return prefix, role


def _index(name: str, hdus: fits.HDUList, word: str) -> int:
    names = [hdu.name.upper() for hdu in hdus]
    if word.isdecimal() and int(word) < len(hdus):
        return int(word)
    if word.upper() not in names:
        raise InputError(name, f"it has no extension '{word}'", suggest(word, filter(None, names)))
    if names.count(word.upper()) > 1:
        raise InputError(name, f"several extensions are called '{word}'", _naming_remedy(hdus))
    return names.index(word.upper())


def _noise_kind(name: str, hdus: fits.HDUList, data: int, index: int, stated: str) -> str:
    if stated and stated not in NOISE_KINDS:
        cause = f"'{stated}' is not a kind of noise"
        raise InputError("--extensions", cause, suggest(stated, NOISE_KINDS))
    header, word = hdus[index].header, label(hdus, index)
    kind = (
        stated
        or UNCERTAINTY_CLASSES.get(header.get("UTYPE"))
        or _ESO_CLASSES.get(header.get("HDUCLAS3"))
        or _kind_by_unit(hdus[data].header, header)
        or _NOISE_NAMES.get(_parts(hdus[index])[1])
    )
    if kind is None:
        choices = ", ".join(f"{word}:{kind}" for kind in NOISE_KINDS)
        cause = f"nothing says what kind of noise extension '{word}' holds"
        raise InputError(name, cause, f"In --extensions, write one of {choices}", "extensions")
    return kind


def _kind_by_unit(data: fits.Header, noise: fits.Header) -> str | None:
    """The data's own unit says nothing, since headers are often copied whole."""
    flux, own = (parse_unit(str(header.get("BUNIT", ""))) for header in (data, noise))
    if flux is None or own is None or own.is_equivalent(flux):
        return None
    powers = {"variance": 2, "ivar": -2}
    return next((kind for kind, power in powers.items() if own.is_equivalent(flux**power)), None)


def _naming_remedy(hdus: fits.HDUList) -> str:
    held = (n for n, hdu in enumerate(hdus) if image_shape(hdu))
    listed = ", ".join(f"{label(hdus, n)} {image_shape(hdus[n])}" for n in held) or "no image"
    return f"Give a cube, and name its parts with --extensions DATA NOISE FLAGS. It holds: {listed}"
