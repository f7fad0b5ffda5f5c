"""Writing maps: a HEALPix table that healpy opens, or images with a WCS."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from astropy.io import fits

from skysieve.core.arrays import Array
from skysieve.core.fits import StreamedHdu, header_text, open_fits, write_fits
from skysieve.maps.data.channels import Channel
from skysieve.maps.inputs.images import read_wcs
from skysieve.maps.inputs.opening import open_source
from skysieve.maps.inputs.partial import listed_pixels, within
from skysieve.maps.inputs.source import UNSEEN
from skysieve.maps.pixels.cap import Cap
from skysieve.maps.pixels.geometry import Flat, Grid, Sphere
from skysieve.maps.pixels.modes import CHUNK_PIXELS, slices

_FORMS = {"f": "E", "i": "J", "u": "B"}


def write_map(
    path: Path,
    grid: Grid,
    layers: Mapping[str, Array],
    unit: str | Mapping[str, str] = "",
    cards: Mapping[str, Any] | None = None,
) -> None:
    """Write layers of [pixel] or [plane, pixel], in order, as float32 or their integer type.

    On the sphere each plane is a column; those of a [2, pixel] layer NAME are Q_NAME and U_NAME,
    and a [3, pixel] one starts with I_NAME. NaN is stored as UNSEEN. On a flat grid each layer is
    an HDU, the first being the primary one. A card is a value or (value, comment).
    """
    units = {name: unit if isinstance(unit, str) else unit.get(name, "") for name in layers}
    extra = fits.Header()
    for key, card in (cards or {}).items():
        value, *comment = card if isinstance(card, tuple) else (card,)
        extra[key] = (header_text(value) if isinstance(value, str) else value, *comment)
    if any(np.size(values) > grid.size for values in layers.values()):
        extra.setdefault("POLCCONV", ("COSMO", "sign convention of U"))
    if not grid.has_border:
        header, chunks = _table(grid, layers, units)
        header.update(extra)
        write_fits(path, [fits.PrimaryHDU()])
        # A few rows at a time: astropy would hold two more copies of the table.
        with StreamedHdu(path, header) as table:
            for rows in chunks:
                table.write(rows)
    else:
        hdus = [
            _image(grid, name, values, units[name], extra, first=index == 0)
            for index, (name, values) in enumerate(layers.items())
        ]
        write_fits(path, hdus)


def read_written_map(path: Path) -> tuple[Grid, dict[str, Array], dict[str, str], Any]:
    """The grid, layers, units and header of a file from `write_map`. Names are in upper case."""
    layers: dict[str, Array] = {}
    with open_fits(path, memmap=False) as hdus:
        header = hdus[0].header
        if "PIXSIZEY" in header:
            size, frame = (header["PIXSIZEY"], header["PIXSIZEX"]), header.get("SKYFRAME")
            shape, wcs = hdus[0].shape[-2:], read_wcs(header, str(path))
            for hdu in hdus:
                native = hdu.data.astype(hdu.data.dtype.newbyteorder("="))
                layers[hdu.name] = native.reshape(*hdu.shape[:-2], -1)
            units = {hdu.name: hdu.header.get("BUNIT", "") for hdu in hdus}
            grid = Flat(shape, size, wcs, frame, header["EASTLEFT"], "POLFRAME" in header)
            return grid, layers, units, header
        kinds = [hdus[-1].columns.dtype[index] for index in range(len(hdus[-1].columns))]
    source = open_source(Channel(path), str(path))
    if source.partial and not (sphere := source.grid).has_border:
        source = within(source, Cap(sphere.nside, sphere.frame, listed_pixels(source)))
    first = 1 + source.partial
    groups: dict[str, list[int]] = {}
    for index, label in enumerate(source.labels):
        groups.setdefault(source.header.get(f"LAYER{index + first}", label), []).append(index)
    found = source.read(*((columns, 1.0) for columns in groups.values()))
    for (name, columns), values in zip(groups.items(), found, strict=True):
        whole = values.astype(kinds[columns[0] + first - 1].newbyteorder("="), copy=False)
        layers[name] = whole if f"LAYER{columns[0] + first}" in source.header else whole[0]
    units = {name: source.units[columns[0]] for name, columns in groups.items()}
    return source.grid, layers, units, source.header


def _stored_type(values: Array) -> Any:
    return {"f": ">f4", "b": "u1"}.get(values.dtype.kind, "u1" if values.itemsize == 1 else ">i4")


def _table(
    grid: Sphere, layers: Mapping[str, Array], units: Mapping[str, str]
) -> tuple[Any, Iterator[Array]]:
    """Its header, and its rows in chunks."""
    columns: dict[str, tuple[str, Array]] = {}
    index = [("PIXEL", ">i4")] * (grid.listed is not None)
    for name, values in layers.items():
        prefixes = {1: [""], 2: ["Q_", "U_"], 3: ["I_", "Q_", "U_"]}[values.size // grid.size]
        for prefix, plane in zip(prefixes, np.atleast_2d(values), strict=True):
            columns[prefix + name.upper()] = name, plane
    row = np.dtype(index + [(label, _stored_type(plane)) for label, (_, plane) in columns.items()])
    header = fits.Header({"XTENSION": "BINTABLE", "BITPIX": 8, "NAXIS": 2, "NAXIS1": row.itemsize})
    header.update(
        NAXIS2=grid.size, PCOUNT=0, GCOUNT=1, TFIELDS=len(index) + len(columns), EXTNAME="MAP"
    )
    header["LONGSTRN"] = "OGIP 1.0"
    header.update({"TTYPE1": "PIXEL", "TFORM1": "J"} if index else {})
    for number, (label, (name, _)) in enumerate(columns.items(), 1 + len(index)):
        header[f"TTYPE{number}"], header[f"TFORM{number}"] = label, _FORMS[row[label].kind]
        if units[name]:
            header[f"TUNIT{number}"] = units[name]
        if layers[name].ndim > 1:
            header[f"LAYER{number}"] = (name.upper(), "the layer of this column")
    header.update(PIXTYPE="HEALPIX", ORDERING="RING", NSIDE=grid.nside, INDXSCHM="IMPLICIT")
    whole = {"OBJECT": "FULLSKY", "FIRSTPIX": 0, "LASTPIX": grid.size - 1}
    header.update(
        {"OBJECT": "PARTIAL", "INDXSCHM": "EXPLICIT"} if index else whole, BAD_DATA=UNSEEN
    )
    if grid.frame:
        header["COORDSYS"] = grid.frame

    def chunks() -> Iterator[Array]:
        buffer = np.empty(CHUNK_PIXELS, row)
        for part in slices(grid.size):
            rows = buffer[: part.stop - part.start]
            if grid.listed is not None:
                rows["PIXEL"] = grid.listed[part]
            for label, (_, plane) in columns.items():
                values = plane[part]
                gaps = values.dtype.kind == "f" and np.isnan(values.max())
                rows[label] = np.where(np.isnan(values), UNSEEN, values) if gaps else values
            yield rows

    return header, chunks()


def _image(grid: Flat, name: str, values: Array, unit: str, extra: Any, first: bool) -> Any:
    header = fits.Header() if grid.wcs is None else grid.wcs.to_header()
    header["EXTNAME"] = name.upper()
    if values.ndim > 1 and grid.wcs is not None:
        start = 2.0 if len(values) == 2 else 1.0
        header.update(WCSAXES=3, CTYPE3="STOKES", CRPIX3=1.0, CRVAL3=start, CDELT3=1.0)
    if unit:
        header["BUNIT"] = unit
    header["PIXSIZEY"] = (grid.pixel_size[0], "[rad] pixel size in the flat-sky approximation")
    header["PIXSIZEX"] = (grid.pixel_size[1], "[rad]")
    header["EASTLEFT"] = (grid.east_left, "handedness of the image")
    if grid.on_axes:
        header["POLFRAME"] = ("AXES", "Q and U refer to the image's axes")
    if grid.frame:
        header["SKYFRAME"] = (grid.frame, "G galactic, C equatorial, E ecliptic")
    header.update(extra)
    data = values.reshape(*values.shape[:-1], *grid.shape).astype(_stored_type(values))
    return (fits.PrimaryHDU if first else fits.ImageHDU)(data, header)
