"""The algebraic variables z of a semi-explicit DAE, as functions of time, state and parameters.

Read `variables.py` first. `blt` orders the equations in blocks and tears them, `stages` solves and
differentiates those blocks, and `native/newton.py` is Newton's method for the nonlinear ones.
"""
