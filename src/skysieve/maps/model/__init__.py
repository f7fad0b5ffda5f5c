"""Emission laws, components, and the mixing matrix that they give."""
