"""Telling the stars from a nebula whose structure is as fine as they are."""
