"""Components from sky maps at several frequencies."""

from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import astropy.units as u

from skysieve.api.result import Result, call, used
from skysieve.core.errors import InputError, suggest
from skysieve.core.journal import Journal
from skysieve.core.summary import estimate_words, read_summary
from skysieve.maps import apply
from skysieve.maps.inputs.load import load_inputs, load_observation
from skysieve.maps.model.components import ComponentLike
from skysieve.maps.outputs.result import (
    KIND,
    ComponentMaps,
    Separation,
    write_component_maps,
    write_separation,
)
from skysieve.maps.pipeline import separate
from skysieve.report.page import Page


class AppliedMaps(ComponentMaps, Result):
    """The fields of `ComponentMaps`, with files, figures and conversions."""

    def write_files(self, folder: Path) -> None:
        write_component_maps(self, folder)

    def page(self) -> Page:
        from skysieve.report.map_page import page

        return page(self)

    def to_nddata(self, component: str, *, wiener: bool = False) -> Any:
        """A component's map in uK, with any WCS and errors. `meta["unit"]` says CMB or RJ.

        Its shape is [pixel] in RING order or [y, x], after a Stokes axis if it has several.
        """
        from astropy.nddata import NDData, StdDevUncertainty

        if component not in self.components:
            cause = f"'{component}' is unknown"
            raise InputError("component", cause, suggest(component, self.components))
        values, about = (
            (self.wiener if wiener else self.maps)[component],
            self.descriptions[component],
        )
        shape = (len(values), *self.grid.shape)[len(values) == 1 :]
        errors = self.errors[component] if isinstance(self, Separation) and not wiener else None
        return NDData(
            values.reshape(shape),
            uncertainty=None if errors is None else StdDevUncertainty(errors.reshape(shape)),
            wcs=getattr(self.grid, "wcs", None),
            meta=dict(vars(about), frame=self.grid.frame),
            unit=u.uK if about.unit.startswith("uK") else None,
        )

    def __repr__(self) -> str:
        return f"<{type(self).__name__}: {', '.join(self.components)}, trusted={self.trusted}>"


class MapResult(AppliedMaps, Separation):
    """The fields of `Separation`, with files, figures and conversions."""

    def write_files(self, folder: Path) -> None:
        write_separation(self, folder)


def separate_maps(
    channels: Any,
    components: Sequence[ComponentLike] | None = None,
    *,
    threads: int | None = None,
    progress: bool = False,
    **options: Any,
) -> MapResult:
    """Fit the components' spectral parameters, and make their maps and power spectra.

    `channels` is a run.toml, or a list of paths and `Channel` objects. `components` are names,
    emission laws as functions, or the results of `component`. `options` are the fields of
    `MapSettings`. What is given here wins over a run.toml.
    """
    return call(partial(run_maps, channels, components, options), threads, progress)


def apply_filters(
    result: Separation | str | Path,
    channels: Any,
    *,
    threads: int | None = None,
    progress: bool = False,
) -> AppliedMaps:
    """Run the filters of a result, or of its folder, on other maps of the same channels."""
    return call(partial(run_apply, result, channels), threads, progress)


def run_maps(
    channels: Any,
    components: Sequence[ComponentLike] | None,
    options: Mapping[str, Any],
    journal: Journal,
) -> MapResult:
    inputs = load_inputs(channels, components, journal, **options)
    result = MapResult._adopt(separate(*inputs, journal))
    for name in result.fitted:
        journal.say(f"{name} = {estimate_words(result.summary['parameters'][name])}", "bold")
    return result


def run_apply(result: Separation | str | Path, channels: Any, journal: Journal) -> AppliedMaps:
    source = Path(result) if isinstance(result, str) else used(result)
    summary = read_summary(source, KIND) if isinstance(source, Path) else source.summary
    for problem in summary["problems"]:
        journal.distrust(problem)
    kept = ("stokes", "patch_centre", "patch_size", "patch_pixels")
    with journal.stage("reading"):
        options = {name: summary["settings"][name] for name in kept}
        observation = load_observation(channels, journal, **options)
    return AppliedMaps._adopt(apply.apply_filters(source, observation, journal))
