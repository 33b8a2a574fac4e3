"""Finite elements: the geometry and the energies of a single cell, face or vertex.

Each is a formula for one element, from which forces and stiffness are generated. Read
`tetrahedron.py` first. `loads.py` has the terms that act on vertices and faces.
"""
