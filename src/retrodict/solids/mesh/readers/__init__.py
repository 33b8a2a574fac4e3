"""Mesh files: meshio's parsers, given only input that they read correctly.

Read `formats.py` first. Each format's reader gives the `contents.py` of a file.
"""
