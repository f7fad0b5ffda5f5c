"""From the maps of a Stokes group to its parameters, filters and spectra."""

from skysieve.maps.analysis.groups import fit_indices

__all__ = ["fit_indices"]
