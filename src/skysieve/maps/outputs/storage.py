"""Nested dataclasses and arrays in one FITS file: an image for each array, and a JSON outline."""

import json
from collections.abc import Mapping
from dataclasses import fields, is_dataclass
from pathlib import Path
from typing import Any

import numpy as np
from astropy.io import fits

from skysieve.core.errors import InputError
from skysieve.core.fits import open_fits, write_fits


def write_tree(path: Path, tree: object, classes: Mapping[str, type]) -> None:
    """`classes` are the dataclasses that it may hold, by the names to store them under."""
    names = {kind: name for name, kind in classes.items()}
    hdus: list[Any] = []

    def outline(value: Any) -> Any:
        if isinstance(value, np.ndarray):
            stored = np.packbits(value, axis=None) if value.dtype == bool else value.flatten()
            hdus.append(fits.ImageHDU(stored if value.size else None, name=f"ARRAY{len(hdus) + 1}"))
            return {"array": [len(hdus), value.shape, value.dtype.name]}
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
    write_fits(path, [fits.PrimaryHDU(text), *hdus])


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
