"""The look that all figures share. No figure touches pyplot or its global state."""

from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.figure import Figure

from skysieve.core.arrays import Array

WIDTH = 11.0  # inches, which at the page's resolution fills its column
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000")
"""Okabe and Ito's palette, which readers with any colour vision can tell apart."""
GREY = "#888888"
SIGNED = colormaps["RdBu_r"].with_extremes(bad="#bbbbbb")
POSITIVE = colormaps["magma"].with_extremes(bad="#bbbbbb")


def new_figure(
    rows: int = 1, columns: int = 1, *, height: float = 3.2, **options: Any
) -> tuple[Figure, list[Any]]:
    """A figure, and its axes as a flat list. `height` is that of one row, in inches."""
    figure = Figure(figsize=(WIDTH, height * rows), layout="constrained")
    axes = list(figure.subplots(rows, columns, squeeze=False, **options).flat)
    for axis in axes:
        axis.set_prop_cycle(color=COLOURS)
    return figure, axes


def plain_figure(
    rows: int = 1, columns: int = 1, *, height: float = 3.2, **options: Any
) -> tuple[Figure, list[Any]]:
    """`new_figure` for graphs with no titles. Fixed margins halve the time to draw it."""
    figure, axes = new_figure(rows, columns, height=height, **options)
    figure.set_layout_engine(None)
    inch = 1 / (height * rows)
    figure.subplots_adjust(0.11, 0.55 * inch, 0.985, 1 - 0.22 * inch, wspace=0.26, hspace=0.33)
    return figure, axes


def literal(text: object) -> str:
    """A user's text as a label, with no part of it read as mathematics."""
    return str(text).replace("$", r"\$")


def significant(value: float, digits: int) -> str:
    """Rounded, and with no exponent where a reader expects none: 150, not 1.5e+02."""
    return f"{float(f'{value:.{digits}g}'):g}"


def value_range(image: Array, *, signed: bool, clip: float = 0.5) -> tuple[float, float]:
    """Colour limits that leave out `clip` per cent of the finite values at each end."""
    finite = image[np.isfinite(image)]
    low, high = np.percentile(finite, [clip, 100 - clip]) if finite.size else (0.0, 0.0)
    if signed:
        high = max(-low, high)
        low = -high
    return (float(low), float(high)) if high > low else (float(low) - 1, float(low) + 1)
