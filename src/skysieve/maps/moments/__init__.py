"""The likelihood of all cross-spectra: moments of the foregrounds, calibration and 1/f noise."""
