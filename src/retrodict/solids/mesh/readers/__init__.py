"""Mesh files: meshio's parsers, given only input that they read correctly."""
