"""Meshes: vertices, cells and named sets.

Read `mesh.py` first. `topology.py` finds neighbours and the boundary, and `readers/` opens files.
"""
