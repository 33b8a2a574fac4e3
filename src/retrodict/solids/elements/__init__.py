"""Finite elements: reference cells, their bases, and the formulas at one quadrature point.

Read `element.py` first, which builds on `shapes.py`. `continuum.py` has the strain energy at a
point, and `loads.py` the terms on nodes and faces. Forces and stiffness are generated from those.
"""
