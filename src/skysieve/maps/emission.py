"""The emission laws and bandpasses, at the path that the manual gives."""

from skysieve.maps.model.emission import (
    Bandpass,
    cmb,
    co,
    dust,
    free_free,
    spinning_dust,
    synchrotron,
    sz,
)

__all__ = ["Bandpass", "cmb", "co", "dust", "free_free", "spinning_dust", "synchrotron", "sz"]
