"""Nested dataclasses and arrays in one FITS file: an image for each array, and a JSON outline."""

import json
from collections.abc import Mapping
from dataclasses import fields, is_dataclass
from pathlib import Path
from typing import Any

import numpy as np
from astropy.io import fits

from skysieve.core.arrays import Array
from skysieve.core.errors import InputError
from skysieve.core.fits import StreamedHdu, open_fits, write_fits
from skysieve.maps.pixels.modes import slices


def write_tree(path: Path, tree: object, classes: Mapping[str, type]) -> None:
    """`classes` are the dataclasses that it may hold, by the names to store them under."""
    names = {kind: name for name, kind in classes.items()}
    arrays: list[Array] = []

    def outline(value: Any) -> Any:
        if isinstance(value, np.ndarray):
            arrays.append(value)
            return {"array": [len(arrays), value.shape, value.dtype.name]}
        if is_dataclass(value):
            parts = {entry.name: outline(getattr(value, entry.name)) for entry in fields(value)}
            return {names[type(value)]: parts}
        if isinstance(value, dict):
            return {"dict": {key: outline(item) for key, item in value.items()}}
        if isinstance(value, tuple | list):
            return [outline(item) for item in value]
        if hasattr(value, "to_header_string"):
            return {"wcs": value.to_header_string()}
        return value.item() if isinstance(value, np.generic) else value

    text = np.frombuffer(json.dumps(outline(tree)).encode(), np.uint8)
    write_fits(path, [fits.PrimaryHDU(text)])
    for number, values in enumerate(arrays, 1):
        _append(path, f"ARRAY{number}", values)


def _append(path: Path, name: str, values: Array) -> None:
    """In pieces, since the noise patterns are as large as the maps."""
    flat = np.packbits(values, axis=None) if values.dtype == bool else values.reshape(-1)
    header = fits.ImageHDU(flat if flat.size else None, name=name).header
    with StreamedHdu(path, header) as hdu:
        for part in slices(flat.size):
            hdu.write(flat[part].astype(flat.dtype.newbyteorder(">")))


def read_tree(path: Path, classes: Mapping[str, type]) -> Any:
    """Only dataclasses among `classes` are built. Lists come back as tuples."""

    def build(node: Any) -> Any:
        if isinstance(node, list):
            return tuple(map(build, node))
        if not isinstance(node, dict):
            return node
        [(kind, content)] = node.items()
        if kind == "array":
            index, shape, dtype = content
            if (data := hdus[index].data) is None:
                return np.zeros(shape, dtype)
            data = np.unpackbits(data, count=int(np.prod(shape))) if dtype == "bool" else data
            return data.astype(dtype).reshape(shape)
        if kind == "wcs":
            from astropy.wcs import WCS

            return WCS(fits.Header.fromstring(content), fix=False)
        parts = {key: build(item) for key, item in content.items()}
        return parts if kind == "dict" else classes[kind](**parts)

    with open_fits(path, memmap=False) as hdus:
        try:
            return build(json.loads(hdus[0].data.tobytes()))
        except (AttributeError, LookupError, TypeError, ValueError) as error:
            raise InputError(path, "it is damaged", "Copy the result again") from error
