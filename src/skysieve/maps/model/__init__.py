"""Emission laws, components, and the mixing matrix that they give."""

from skysieve.maps.model.mixing import make_model

__all__ = ["make_model"]
