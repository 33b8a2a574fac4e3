"""Mesh files. meshio parses Gmsh's and VTK's, and is given only input that it reads correctly.

Read `formats.py` first. Each format's reader gives the `contents.py` of a file.
"""
