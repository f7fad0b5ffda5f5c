"""The formats behind cubes, catalogues and filters."""
