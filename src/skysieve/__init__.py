"""Separate overlapping light: the CMB from foregrounds in maps, and stars from stars in cubes.

Each name is imported when it is first used, so that the command starts without NumPy.
"""

from importlib import import_module

from skysieve.core.version import __version__

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from skysieve.api.batch import run_batch
    from skysieve.api.maps import AppliedMaps, MapResult, apply_filters, separate_maps
    from skysieve.api.reading import read_result
    from skysieve.api.reproduce import reproduce
    from skysieve.api.simulate import simulate_maps, simulate_stars
    from skysieve.api.stars import StarResult, combine_spectra, extract_spectra
    from skysieve.core.errors import FitError, InputError, SkysieveError, UntrustedWarning
    from skysieve.maps.data.channels import Channel
    from skysieve.maps.model.components import component

_MODULES = {
    "api.batch": ("run_batch",),
    "api.maps": ("AppliedMaps", "MapResult", "apply_filters", "separate_maps"),
    "api.reading": ("read_result",),
    "api.reproduce": ("reproduce",),
    "api.simulate": ("simulate_maps", "simulate_stars"),
    "api.stars": ("StarResult", "combine_spectra", "extract_spectra"),
    "core.errors": ("FitError", "InputError", "SkysieveError", "UntrustedWarning"),
    "maps.data.channels": ("Channel",),
    "maps.model.components": ("component",),
}

__all__ = [
    "AppliedMaps",
    "Channel",
    "FitError",
    "InputError",
    "MapResult",
    "SkysieveError",
    "StarResult",
    "UntrustedWarning",
    "__version__",
    "apply_filters",
    "combine_spectra",
    "component",
    "extract_spectra",
    "read_result",
    "reproduce",
    "run_batch",
    "separate_maps",
    "simulate_maps",
    "simulate_stars",
]


def __getattr__(name: str) -> Any:
    for module, names in _MODULES.items():
        if name in names:
            return getattr(import_module(f"{__name__}.{module}"), name)
    raise AttributeError(f"module '{__name__}' has no attribute '{name}'")


def __dir__() -> list[str]:
    return __all__
