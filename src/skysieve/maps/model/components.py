"""Components of the sky: an emission law, its parameters, and their defaults."""

import inspect
import math
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from skysieve.core.arrays import Array
from skysieve.core.errors import InputError, suggest
from skysieve.maps.model import emission
from skysieve.maps.model.emission import Bandpass

type Law = Callable[..., Array]
type Status = Literal["fixed", "free", "auto"]
UNBOUNDED = (-math.inf, math.inf)
WIDEST = 2.5  # spreads: the most by which a parameter is taken to vary over the sky
# A component's name becomes a file name, a column name and a prefix of other columns.
NAME_PATTERN = re.compile(r"[a-z][a-z0-9_]{0,31}")
RESERVED_NAME = re.compile(r"(.*_)?(wiener|error)|channel|filters|indices|mask|ell(_.*)?")


@dataclass(frozen=True)
class SpectralParameter:
    """One spectral parameter.

    `status` is "fixed" (at `start`), "free", or "auto": fitted if the data allow. `prior` is the
    user's Gaussian (mean, sigma), and always applies. `spread` is how far from `start` real skies
    may lie, as one sigma: the prior to fall back on where the data say too little. `map` gives its
    value over the sky, as a path or an array; it is then not fitted.
    """

    name: str
    start: float
    spread: float
    bounds: tuple[float, float] = UNBOUNDED
    status: Status = "auto"
    prior: tuple[float, float] | None = None
    unit: str = ""
    patch_nside: int | None = None
    map: Any = field(default=None, compare=False)


@dataclass(frozen=True)
class Component:
    """A source with one spectrum. Its parameters have short names here, such as "beta".

    A "continuum" law takes frequencies, and a "lines" law takes the bands. A "free" column has one
    parameter a channel, which the model supplies. The amplitude is in uK_RJ at `reference` GHz, or
    in the law's own unit where that is None. An `independent` one correlates with no other.
    """

    name: str
    law: Law | None
    parameters: tuple[SpectralParameter, ...] = ()
    reference: float | None = 100.0
    kind: Literal["continuum", "lines", "free"] = "continuum"
    independent: bool = False
    polarised: bool = True

    @property
    def unit(self) -> str:
        return "uK_CMB" if self.law is emission.cmb else "uK_RJ"

    def fix(self, **values: float) -> Component:
        """A copy with these parameters fixed, as in `component("dust").fix(temperature=18)`."""
        positive = {parameter.name for parameter in self.parameters if parameter.unit}
        fixed = self
        for name, value in values.items():
            bounds = (0.0, math.inf) if name in positive else UNBOUNDED
            fixed = fixed.vary(name, start=value, status="fixed", bounds=bounds)
        return fixed

    def vary(self, name: str, **changes: Any) -> Component:
        """A copy in which a parameter is fitted, with other `bounds`, `prior`, `start`, etc."""
        known = {parameter.name: parameter for parameter in self.parameters}
        if name not in known:
            remedy = suggest(name, known) if known else "It has none"
            raise InputError(self.name, f"it has no parameter '{name}'", remedy)
        changed = replace(known[name], **{"status": "free", **changes})
        (low, high), label = changed.bounds, f"{self.name}.{name}"
        if not low < high:
            raise InputError(label, f"its bounds {low}, {high} are empty", "Give the lower first")
        if changed.prior and not 0 < changed.prior[1] < math.inf:
            raise InputError(label, "its prior has no positive width", "Give [mean, sigma]")
        if "start" not in changes:
            start = changed.prior[0] if changed.prior else changed.start
            inset = min(changed.spread, (high - low) / 2)
            inside = min(max(start, low + inset), high - inset)
            changed = replace(changed, start=start if low < start < high else inside)
        if not low < changed.start < high:
            cause = f"{changed.start} is outside its bounds, {low} to {high}"
            raise InputError(label, cause, "Change the value or the bounds")
        return replace(self, parameters=tuple({**known, name: changed}.values()))


type ComponentLike = str | Law | Component

TEMPLATE_SCALE = SpectralParameter("template_scale", 1.0, 0.5, (0.02, 50.0))
"""The brightness of a component's template over its own, at the template's frequency."""

_BUILT_IN = (
    Component("cmb", emission.cmb, reference=None, independent=True),
    Component(
        "synchrotron",
        emission.synchrotron,
        (
            SpectralParameter("beta", -3.0, 0.3, (-5.0, -1.0)),
            SpectralParameter("curvature", 0.0, 0.1, (-1.0, 1.0), "fixed"),
        ),
    ),
    Component(
        "dust",
        emission.dust,
        (
            SpectralParameter("beta", 1.6, 0.3, (0.0, 4.0)),
            SpectralParameter("temperature", 19.6, 3.0, (5.0, 80.0), unit="K"),
        ),
    ),
    Component(
        "free_free",
        emission.free_free,
        (SpectralParameter("temperature", 7000.0, 1500.0, (1e3, 3e4), "fixed", unit="K"),),
        polarised=False,
    ),
    Component(
        "spinning_dust",
        emission.spinning_dust,
        (
            SpectralParameter("peak", 22.0, 4.0, (5.0, 70.0), unit="GHz"),
            SpectralParameter("width", 0.55, 0.15, (0.15, 1.5), "fixed"),
        ),
        reference=22.8,  # it has all but vanished at 100 GHz
        polarised=False,
    ),
    Component("sz", emission.sz, independent=True, polarised=False),
    Component(
        "co",
        emission.co,
        (
            SpectralParameter("ratio_21", 0.6, 0.2, (0.0, 3.0)),
            SpectralParameter("ratio_32", 0.3, 0.15, (0.0, 3.0)),
        ),
        kind="lines",
        polarised=False,
    ),
    # Only the span of correlated columns can be learnt, so a free one must be independent.
    Component("free", None, kind="free", independent=True),
)
BUILT_IN: Mapping[str, Component] = {entry.name: entry for entry in _BUILT_IN}


def component(
    law: ComponentLike,
    name: str | None = None,
    *,
    reference: float | None = None,
    independent: bool | None = None,
    polarised: bool | None = None,
) -> Component:
    """A component of the sky for `separate_maps`: a built-in one, or one from an emission law.

    Parameters
    ----------
    law : str, function or Component
        A built-in name: "cmb", "synchrotron", "dust", "free_free", "spinning_dust", "sz", "co" or
        "free". Or a function ``law(ghz, beta=-2.0, ...)`` that gives antenna temperature, up to a
        factor, for an array of frequencies in GHz. Each of its keywords is a parameter to fit,
        which starts at its default.
    name : str, optional
        Names its files and columns: lower-case letters, digits and _. Default: the law's name.
    reference : float, optional
        The frequency in GHz at which its maps are given, in uK_RJ. Default: 100 for most laws.
    independent : bool, optional
        Whether it correlates with no other component. Default: true for "cmb", "sz" and "free".
    polarised : bool, optional
        Whether it is present in Q and U.

    Returns
    -------
    Component
        Its `fix` and `vary` give copies with parameters fixed, bounded or under a prior.

    Raises
    ------
    InputError
        If the name is unknown or reserved, or a keyword of the function has no default.

    Examples
    --------
    >>> import skysieve
    >>> dust = skysieve.component("dust", reference=353.0).fix(temperature=18)
    >>> [(p.name, p.status) for p in dust.parameters]
    [('beta', 'auto'), ('temperature', 'fixed')]
    >>> def haze(ghz, beta=-2.5):
    ...     return ghz**beta
    >>> skysieve.component(haze).vary("beta", prior=(-2.5, 0.1)).name
    'haze'
    """
    if isinstance(law, Component):
        found = law
    elif isinstance(law, str):
        key = re.sub(r"[ -]", "_", law.strip().lower())
        if key not in BUILT_IN:
            raise InputError("components", f"'{law}' is unknown", suggest(law, BUILT_IN))
        found = BUILT_IN[key]
    else:
        found = _from_function(law)
    given = {"reference": reference, "independent": independent, "polarised": polarised}
    changes: dict[str, Any] = {key: value for key, value in given.items() if value is not None}
    found = replace(found, name=name or found.name, **changes)
    if not NAME_PATTERN.fullmatch(found.name) or RESERVED_NAME.fullmatch(found.name):
        remedy = "Choose another of lower-case letters, digits and _, as in component(law, 'haze')"
        raise InputError("components", f"'{found.name}' cannot name a component", remedy)
    return found


def with_free_column(entry: Component, bands: Sequence[Bandpass]) -> Component:
    """Give a free column its entries: 1 in the band nearest `reference`, the rest to fit."""
    if entry.kind != "free" or entry.parameters:
        return entry
    wanted = entry.reference or 100.0
    anchor = min(bands, key=lambda band: abs(math.log(band.frequency / wanted)))
    entries = tuple(
        SpectralParameter(f"a{index}", 1.0, 100.0, status="fixed" if band is anchor else "free")
        for index, band in enumerate(bands)
    )
    return replace(entry, parameters=entries, reference=anchor.frequency)


def with_template_scale(entry: Component, bands: Sequence[Bandpass]) -> Component:
    """With TEMPLATE_SCALE if one of the bands is its template, and without it if none is."""
    traced = any(band.template_of == entry.name for band in bands)
    if traced == any(parameter.name == TEMPLATE_SCALE.name for parameter in entry.parameters):
        return entry
    kept = tuple(p for p in entry.parameters if p.name != TEMPLATE_SCALE.name)
    return replace(entry, parameters=kept + (TEMPLATE_SCALE,) * traced)


def _from_function(law: Law) -> Component:
    if not callable(law):
        cause = f"{law!r} is not a component"
        raise InputError("components", cause, "Give names, functions or Component objects")
    name = getattr(law, "__name__", "custom").strip("<>_").lower()
    parameters = []
    for argument in list(inspect.signature(law).parameters.values())[1:]:
        if not isinstance(argument.default, int | float):
            remedy = f"Give it a starting value, as in def {name}(ghz, {argument.name}=1.0)"
            raise InputError(name, f"its argument '{argument.name}' has no default", remedy)
        start = float(argument.default)
        parameters.append(SpectralParameter(argument.name, start, abs(start) or 1.0, status="free"))
    return Component(name, law, tuple(parameters))
