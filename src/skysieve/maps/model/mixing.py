"""The mixing matrix A(theta) of a set of components, as a set of bands sees them.

`theta[..., parameter]` holds the parameters that are not fixed, in the order of `SkyModel.free`.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from skysieve.core.arrays import Array, Flags
from skysieve.core.errors import InputError, suggest
from skysieve.maps.model.components import (
    TEMPLATE_SCALE,
    Component,
    ComponentLike,
    SpectralParameter,
    component,
    with_free_column,
    with_template_scale,
)
from skysieve.maps.model.emission import Bandpass, cmb

CALIBRATED_ON_CMB = 450.0  # GHz: above it the CMB's dipole is too faint, and planets serve
DIFFERENCE_STEP = 1e-5  # of a parameter's spread: derivatives are good to about 1e-9


@dataclass(frozen=True, eq=False)
class SkyModel:
    """Components, the channels' bands, and pairs of components known not to correlate.

    `gains` and `shifts` are [channel]: the logarithms of factors on each channel's calibration, and
    on the frequencies of its band.
    """

    components: tuple[Component, ...]
    bands: tuple[Bandpass, ...]
    uncorrelated: tuple[tuple[str, str], ...] = ()
    gains: Array | None = None
    shifts: Array | None = None

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(entry.name for entry in self.components)

    @property
    def cmb(self) -> int | None:
        """Its place among the components."""
        return next((n for n, entry in enumerate(self.components) if entry.law is cmb), None)

    @property
    def blind(self) -> bool:
        """Whether any component has no law, but a free amplitude in each channel."""
        return any(entry.kind == "free" for entry in self.components)

    @property
    def frequencies(self) -> Array:
        """[channel] in GHz."""
        return np.array([band.frequency for band in self.bands])

    @cached_property
    def parameters(self) -> tuple[SpectralParameter, ...]:
        """Every parameter, fixed ones too, named as "dust.beta"."""
        return tuple(
            replace(parameter, name=f"{entry.name}.{parameter.name}")
            for entry in self.components
            for parameter in entry.parameters
        )

    @cached_property
    def free(self) -> tuple[SpectralParameter, ...]:
        """The parameters in theta: those whose status is "free" or "auto"."""
        return tuple(parameter for parameter in self.parameters if parameter.status != "fixed")

    @cached_property
    def owners(self) -> Array:
        """[parameter]: the component to whose column each entry of theta belongs."""
        return np.array([self.names.index(p.name.partition(".")[0]) for p in self.free], int)

    @property
    def start(self) -> Array:
        return np.array([parameter.start for parameter in self.free], float)

    @property
    def bounds(self) -> Array:
        """[parameter, 2]: lower and upper."""
        return np.array([parameter.bounds for parameter in self.free], float).reshape(-1, 2)

    @property
    def correlated(self) -> Flags:
        """[component, component]: where the sources' covariance may differ from zero."""
        social = np.array([not entry.independent for entry in self.components])
        allowed: Flags = np.outer(social, social) | np.eye(len(social), dtype=bool)
        for pair in self.uncorrelated:
            first, second = (self.names.index(name) for name in pair)
            allowed[first, second] = allowed[second, first] = False
        return allowed

    def fix(self, values: Mapping[str, float]) -> SkyModel:
        """A copy in which these parameters are fixed, and so leave theta."""
        entries = dict(zip(self.names, self.components, strict=True))
        for name, value in values.items():
            owner, _, short = name.partition(".")
            entries[owner] = entries[owner].fix(**{short: float(value)})
        return replace(self, components=tuple(entries.values()))

    def with_all_free(self) -> SkyModel:
        """A copy in which every parameter is in theta."""
        entries = (
            replace(entry, parameters=tuple(replace(p, status="free") for p in entry.parameters))
            for entry in self.components
        )
        return replace(self, components=tuple(entries))

    def mixing(self, theta: Array) -> Array:
        """[..., channel, component]: uK_RJ for a unit amplitude of each component."""
        theta = np.asarray(theta, float)
        matrix = np.empty((*theta.shape[:-1], len(self.bands), len(self.components)))
        for index in range(len(self.components)):
            matrix[..., index] = self.column(index, theta)
        return matrix

    def slopes(self, theta: Array) -> Array:
        """[..., parameter, channel]: each parameter's derivative of its owner's column."""
        theta = np.asarray(theta, float)
        found = np.empty((*theta.shape, len(self.bands)))
        for index, parameter in enumerate(self.free):
            step = DIFFERENCE_STEP * parameter.spread
            moved = np.stack([theta, theta])
            moved[0, ..., index] += step
            moved[1, ..., index] -= step
            above, below = self.column(self.owners[index], moved)
            found[..., index, :] = (above - below) / (2 * step)
        return found

    def all_values(self, theta: Array) -> Array:
        """The theta of `with_all_free`."""
        free = dict(zip((p.name for p in self.free), theta, strict=True))
        return np.array([free.get(p.name, p.start) for p in self.parameters], float)

    def variations(self, theta: Array) -> tuple[Array, Array]:
        """For each parameter of a law, fixed or not: its owner, and the change [channel] of that
        column if it moves by its spread."""
        every = self.with_all_free()
        spreads = np.array([parameter.spread for parameter in every.free])
        with np.errstate(all="ignore"):
            changes = every.slopes(self.all_values(theta)) * spreads[:, None]
        kept = np.isfinite(changes).all(1)
        kept &= np.array([self.components[owner].law is not None for owner in every.owners], bool)
        return every.owners[kept], changes[kept]

    def derivatives(self, theta: Array) -> Array:
        """[..., parameter, channel, component]: dA / dtheta."""
        return np.asarray(
            self.slopes(theta)[..., None] * np.eye(len(self.names))[self.owners, None]
        )

    def column(self, index: int, theta: Array) -> Array:
        """[..., channel], or [channel] if none of the component's parameters is in theta."""
        found = self._column(index, theta)
        if self.gains is None and self.shifts is None:
            return found
        return np.asarray(found * self._calibration)

    def calibrated(self, gains: Array | float = 0.0, shifts: Array | float = 0.0) -> SkyModel:
        """A copy with these added to its `gains` and `shifts`."""
        none = np.zeros(len(self.bands))
        return replace(
            self,
            gains=gains + (none if self.gains is None else self.gains),
            shifts=shifts + (none if self.shifts is None else self.shifts),
        )

    def frequency_slopes(self, theta: Array) -> Array:
        """[channel, component]: the relative change of the mixing matrix with each band's shift."""
        above, below = (self.calibrated(0, way * DIFFERENCE_STEP).mixing(theta) for way in (1, -1))
        total = DIFFERENCE_STEP * (above + below)
        return np.asarray(
            np.divide(above - below, total, out=np.zeros_like(total), where=total != 0)
        )

    @cached_property
    def _calibration(self) -> Array:
        """[channel]. One that was calibrated on the CMB sees that rightly, wherever its band is."""
        nodes, weights = self._quadrature
        nominal = np.array([band.rj_per_cmb for band in self.bands])
        kept = np.where(self.frequencies < CALIBRATED_ON_CMB, cmb(nodes) @ weights / nominal, 1)
        return np.asarray(np.exp(0 if self.gains is None else self.gains) / kept)

    def _column(self, index: int, theta: Array) -> Array:
        entry = self.components[index]
        places = iter(np.flatnonzero(self.owners == index))
        values = {
            p.name: p.start if p.status == "fixed" else theta[..., next(places), None]
            for p in entry.parameters
        }
        scale = values.pop(TEMPLATE_SCALE.name, 0.0)
        found, owners = self._spectrum(entry, values), [band.template_of for band in self.bands]
        if not any(owners):
            return found
        sky, own = np.transpose([(owner is None, owner == entry.name) for owner in owners])
        return np.asarray(found * (sky + scale * own))

    def _spectrum(self, entry: Component, values: Mapping[str, Any]) -> Array:
        if entry.law is None:
            return np.concatenate(np.broadcast_arrays(*map(np.atleast_1d, values.values())), -1)
        if entry.kind == "lines":
            return entry.law(self.bands, **values)
        nodes, weights = self._quadrature
        spectrum = entry.law(nodes, **values)
        if entry.reference is not None:
            spectrum = spectrum / entry.law(np.array([entry.reference]), **values)
        return spectrum if len(nodes) == len(self.bands) else np.asarray(spectrum @ weights)

    @cached_property
    def _quadrature(self) -> tuple[Array, Array]:
        """The nodes of all bands, and weights[node, channel]."""
        nodes, weights = zip(*(band.quadrature for band in self.bands), strict=True)
        channel = np.repeat(np.arange(len(nodes)), [len(each) for each in nodes])
        factor = 1 if self.shifts is None else np.exp(self.shifts[channel])
        return np.concatenate(nodes) * factor, np.concatenate(weights)[:, None] * np.eye(
            len(nodes)
        )[channel]


def make_model(
    components: Sequence[ComponentLike],
    bands: Sequence[Bandpass | float],
    *,
    uncorrelated: Sequence[tuple[str, str]] = (),
    source: object = "components",
) -> SkyModel:
    """A checked model. A band may be a frequency in GHz; `source` is named in errors."""
    seen = tuple(band if isinstance(band, Bandpass) else Bandpass(float(band)) for band in bands)
    entries = tuple(with_free_column(component(entry), seen) for entry in components)
    entries = tuple(with_template_scale(entry, seen) for entry in entries)
    model = SkyModel(entries, seen, tuple(uncorrelated))
    if not entries:
        raise InputError(source, "it names no component", "List some, such as cmb and dust")
    for name in model.names:
        if model.names.count(name) > 1:
            raise InputError(source, f"it lists '{name}' twice", "Remove or rename one")
    for name in {name for pair in uncorrelated for name in pair} - set(model.names):
        raise InputError(source, f"'{name}' is not a component here", suggest(name, model.names))
    _check_templates(model, source)
    if len(seen) < len(entries):
        cause = f"{len(entries)} components need as many channels, and there are {len(seen)}"
        raise InputError(source, cause, "Add channels or remove components")
    for index, entry in enumerate(entries):
        _check_column(model, index, entry, source)
    return model


def _check_templates(model: SkyModel, source: object) -> None:
    traced = [band.template_of for band in model.bands if band.template_of is not None]
    foregrounds = [e.name for e in model.components if e.law is not cmb and e.kind != "free"]
    for name in traced:
        if name not in foregrounds:
            cause = f"template_of = '{name}' is not one of its foregrounds"
            raise InputError(source, cause, suggest(name, foregrounds))
        if traced.count(name) > 1:
            raise InputError(source, f"'{name}' has two templates", "Keep the better one")
    if len(traced) == len(model.bands):
        raise InputError(source, "every channel is a template", "Add maps of the sky")


def _check_column(model: SkyModel, index: int, entry: Component, source: object) -> None:
    remedy = (
        "Its law must take arrays and give one finite value a frequency, not 0 at its reference"
    )
    try:
        with np.errstate(all="ignore"):
            column = model.column(index, np.stack([model.start] * 2))
    except (TypeError, ValueError) as error:
        raise InputError(source, f"the law of '{entry.name}' failed: {error}", remedy) from error
    if np.shape(column)[-1:] != (len(model.bands),) or not np.isfinite(column).all():
        raise InputError(source, f"the spectrum of '{entry.name}' cannot be evaluated", remedy)
    if not column.any():
        cause = f"'{entry.name}' emits nothing in any of the channels"
        raise InputError(source, cause, "Remove it from the components")
