"""Energies on meshes: sums over elements, with their sparse derivatives and their minima.

Read `energy.py` (`rd.Energy`) first. `terms.py` traces each term on its `fields.py` into an
`assembly/`, which `newton/` minimises. `statics.py` makes one such solve a differentiable node of
the graph, `dynamics.py` a whole run of time steps, and `vibration.py` an eigenvalue problem.
"""
