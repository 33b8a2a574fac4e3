"""What native loops are written with, and the interpreter's own loop.

Read `tools.py` first; only it and the loops import Numba. `arena` allocates the arrays of a
structure, and `on_terms` evaluates a loop's formula on a graph.
"""
