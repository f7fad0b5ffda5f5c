"""What the linked view of the field, the list and the spectrum holds. Its code is in
`templates/explorer/`, and draws with BokehJS."""

import json
from dataclasses import asdict, dataclass
from importlib.metadata import distribution
from typing import Any

import numpy as np
from astropy.table import Table
from matplotlib import colormaps
from matplotlib.colors import to_hex

from skysieve.core.arrays import Array
from skysieve.report.packing import BLOCK, Precision, binned, encoded, pack_spectra
from skysieve.report.star_figures import spaxel_aspect, stretch
from skysieve.report.style import COLOURS, SIGNED, value_range
from skysieve.report.units import unit_text
from skysieve.stars.model.flags import PLANE_FLAGS, REASONS, STAR_FLAGS
from skysieve.stars.outputs.convert import sky_wcs
from skysieve.stars.outputs.result import Spectra

PAGE_BYTES = 24_000_000
"""For all but the page's figures and words, which take about half a megabyte."""
LEAST_SPECTRA_BYTES = 5_000_000
MOST_SPAXELS = 250_000
"""A larger image is binned."""
_NUMBERS = (
    *("x", "y", "ra", "dec", "mag", "snr", "flags", "blend_correlation"),
    *("continuum_error", "chi2", "shift", "exposures"),
)
_TEXTS = ("id", "blend_id", "reason", "merged_into")


@dataclass(frozen=True)
class Explorer:
    """`library`, `data` (JSON) and each of `blocks` can stand in a script element as they are."""

    library: str
    data: str
    blocks: list[str]
    precision: Precision
    image_binning: int


def explorer(spectra: Spectra) -> Explorer:
    library, field = _bokeh(), _field(spectra) if spectra.images else None
    data: dict[str, object] = {
        "unit": unit_text(spectra.unit),
        "colours": COLOURS,
        "stars": _columns(spectra.stars),
        "skipped": _columns(spectra.skipped),
        "field": field,
        "starFlags": [(flag.value, flag.name, text) for flag, text in STAR_FLAGS.items()],
        "planeFlags": [(flag.value, flag.name, text) for flag, text in PLANE_FLAGS.items()],
        "reasons": REASONS,
    }
    taken = len(library) + len(json.dumps(data)) + 11 * len(spectra.wavelength)
    room = max(PAGE_BYTES - taken, LEAST_SPECTRA_BYTES)
    precision, blocks = pack_spectra(spectra.flux, spectra.error, spectra.dq, room)
    data["wavelength"] = encoded(binned(spectra.wavelength, precision.binning), "f8")
    data["packing"] = {"block": BLOCK, **asdict(precision)}
    text = json.dumps(data, separators=(",", ":")).replace("<", r"\u003c")
    return Explorer(library, text, blocks, precision, field["binning"] if field else 1)


def _bokeh() -> str:
    """Read from its files: importing Bokeh would change how the user's warnings are shown."""
    folder = distribution("bokeh").locate_file("bokeh/server/static/js")
    names = ("bokeh.min.js", "bokeh-api.min.js")
    return "\n".join((folder / name).read_text("utf-8") for name in names)


def _columns(table: Table) -> dict[str, object]:
    """A column that a result lacks is left out. Ids are text: JavaScript would round Gaia's."""
    columns: dict[str, object] = {"id": []}
    for name in table.colnames:
        if name in _NUMBERS:
            columns[name] = encoded(table[name], "f8" if name in ("ra", "dec") else "f4")
        elif name in _TEXTS:
            columns[name] = list(map(str, table[name].tolist()))
    return columns


def _field(spectra: Spectra) -> dict[str, Any]:
    """The model is left out: it is the data less the residual."""
    shape = spectra.images["data"].shape
    width = int(np.ceil(np.sqrt(np.prod(shape) / MOST_SPAXELS)))
    data, residual = (
        binned(binned(spectra.images[name], width), width, 0) for name in ("data", "residual")
    )
    norm, (low, high) = stretch(data), value_range(residual, signed=True)
    return {
        "shape": shape,
        "binning": width,
        "aspect": spaxel_aspect(spectra),
        "sky": _sky(spectra),
        "data": encoded(data),
        "residual": encoded(residual),
        "stretch": _scale(colormaps["gray_r"], norm.vmin, norm.vmax, norm.linear_width),
        "residualStretch": _scale(SIGNED, low, high, high),
    }


def _scale(colours: Any, low: Any, high: Any, width: float) -> dict[str, object]:
    """Colours run evenly in asinh(value / width)."""
    palette = [to_hex(colour) for colour in colours(np.linspace(0, 1, 129))]
    return {"palette": palette, "low": float(low), "high": float(high), "width": float(width)}


def _sky(spectra: Spectra) -> dict[str, object] | None:
    """The direction of spaxel (x, y) is `matrix` @ (x, y, 1). That is exact for a tangent plane,
    and any projection is one over a cube's field."""
    if (wcs := sky_wcs(spectra)) is None:
        return None
    height, width = spectra.images["data"].shape
    pixels = np.array([[0, width, 0], [0, 0, height]])
    tangent = _directions(wcs, *(wcs.wcs.crpix[:, None] - 1))[:, 0]
    corners = _directions(wcs, *pixels)
    matrix = corners / (tangent @ corners) @ np.linalg.inv(np.vstack([pixels, np.ones(3)]))
    return {"matrix": matrix.tolist(), "equatorial": wcs.wcs.lngtyp == "RA"}


def _directions(wcs: Any, x: Array, y: Array) -> Array:
    """[3, point]: unit vectors."""
    world = np.radians(wcs.wcs_pix2world(x, y, 0))
    longitude, latitude = world[wcs.wcs.lng], world[wcs.wcs.lat]
    radius = np.cos(latitude)
    return np.array([radius * np.cos(longitude), radius * np.sin(longitude), np.sin(latitude)])
