"""The computational graph, which is the intermediate representation, and its differentiation.

Read `graph.py` first, then `operations.py`, and `derivatives.py` for forward and reverse mode.
`function` cuts a function out of a graph, `structure` has the blocks that are not elementwise, and
`sparse` gives sparse Jacobians.
"""
