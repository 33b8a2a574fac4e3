"""Meshes: vertices, cells and named sets.

Read `mesh.py` first. `cells.py` checks the cells, `topology.py` finds neighbours and the boundary,
`refinement.py` and `sets.py` add nodes between the vertices, and `readers/` opens files.
"""
