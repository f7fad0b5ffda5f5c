"""From run.toml, FITS files and arrays to an observation."""
