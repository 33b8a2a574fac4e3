"""Nonlinear least squares with bounds. Read `levenberg_marquardt.py` first.

`trust_region` solves its subproblem, on a dense Jacobian or on the block-arrow one of `schur`.
`group_regions` gives each group a radius of its own, and `horizon` is a continuation in the rows.
"""
