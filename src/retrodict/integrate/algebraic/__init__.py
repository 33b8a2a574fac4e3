"""The algebraic variables z of a semi-explicit DAE, as functions of time, state and parameters.

Read `variables.py` first. `blt` orders the equations in blocks and tears them, `stages` solves and
differentiates those blocks, and `branches` tells their solutions apart. For the nonlinear ones,
`native/continuation.py` follows a branch by Newton's method, which is `native/newton.py`.
"""
