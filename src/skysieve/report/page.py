"""One self-contained HTML page: the verdict first, then tables and figures."""

import base64
import html
import io
import math
import re
import threading
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import TYPE_CHECKING, Any

from skysieve.core.summary import Summary
from skysieve.core.threads import meanwhile

if TYPE_CHECKING:
    from jinja2 import Environment
    from matplotlib.figure import Figure

REPORT_NAME = "report.html"
DOTS_PER_INCH = 100
_DRAWING = threading.Lock()
"""Matplotlib's figures share one parser of mathematics, and so cannot be drawn side by side."""


@dataclass(frozen=True)
class Plot:
    """A figure that is drawn only when it is asked for."""

    name: str
    title: str
    caption: str
    draw: Callable[[], Figure]
    in_page: bool = True
    """False if the whole page has a better view of the same."""

    @cached_property
    def png(self) -> bytes:
        buffer = io.BytesIO()
        with _DRAWING, warnings.catch_warnings():
            # A name in a script that the font lacks is drawn as boxes; tables show it in full.
            warnings.filterwarnings("ignore", "Glyph .* missing")
            figure = self.draw()
            # savefig would lay it out, and draw it, twice.
            if engine := figure.get_layout_engine():
                engine.execute(figure)
                figure.set_layout_engine(None)
            figure.savefig(
                buffer,
                format="png",
                dpi=DOTS_PER_INCH,
                metadata={"Software": None},
                pil_kwargs={"compress_level": 3},
            )
        return buffer.getvalue()


@dataclass(frozen=True)
class Link:
    """A cell that leads to another file."""

    text: str
    address: str

    def __html__(self) -> str:
        return f'<a href="{html.escape(self.address)}">{html.escape(self.text)}</a>'


@dataclass(frozen=True)
class Listing:
    """A small table, as one mapping of heading to value for each row."""

    title: str
    rows: Sequence[Mapping[str, object]]
    caption: str = ""

    @classmethod
    def of_table(cls, title: str, table: Any, caption: str = "") -> Listing:
        """From an astropy table."""
        names = [f"{key} ({own.unit:unicode})" if own.unit else key for key, own in table.items()]
        return cls(title, [dict(zip(names, row, strict=True)) for row in table], caption)

    @property
    def anchor(self) -> str:
        return "table-" + re.sub(r"\W+", "-", self.title.lower())


@dataclass(frozen=True)
class Page:
    """What a result shows. `data` is called only for the whole page, by `template`."""

    title: str
    summary: Summary
    listings: Sequence[Listing] = ()
    plots: Sequence[Plot] = ()
    template: str = "page.html"
    data: Callable[[], object] | None = None
    headline: str = ""
    """What must be read with the verdict."""

    def html(self) -> str:
        """The page as text. Everything put into it is escaped."""
        plots = [plot for plot in self.plots if plot.in_page]
        with meanwhile(self.data or dict) as data:
            for plot in plots:
                plot.png  # noqa: B018  (drawn while the data are packed)
        return replace(self, data=data)._render(self.template, plots)

    def overview(self) -> str:
        """The verdict, the tables and the first figure, as a fragment for a notebook."""
        return self._render("overview.html", self.plots[:1])

    def _render(self, template: str, plots: Sequence[Plot]) -> str:
        listings = [listing for listing in self.listings if listing.rows]
        values = vars(self) | {"plots": plots, "listings": listings}
        return _environment().get_template(template).render(values)


@cache
def _environment() -> Environment:
    from jinja2 import Environment, PackageLoader, StrictUndefined

    environment = Environment(
        loader=PackageLoader("skysieve.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(cell=_cell, png=_png, flattened=_flattened)
    return environment


def _flattened(entries: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, object]]:
    for key, value in entries.items():
        if isinstance(value, dict) and value:
            yield from _flattened(value, f"{prefix}{key}: ")
        else:
            yield f"{prefix}{key}", value


def _png(plot: Plot) -> str:
    return "data:image/png;base64," + base64.b64encode(plot.png).decode()


def _cell(value: Any) -> Any:
    if hasattr(value, "__html__"):
        return value
    value = value.tolist() if hasattr(value, "tolist") else value
    if value in (None, [], {}) or (isinstance(value, float) and math.isnan(value)):
        return "\N{EN DASH}"
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, float):
        return f"{value:.5g}"
    if isinstance(value, list | tuple):
        return ", ".join(map(_cell, value))
    if isinstance(value, dict):
        return "; ".join(f"{key}: {_cell(item)}" for key, item in value.items())
    return str(value)
