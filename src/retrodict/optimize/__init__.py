"""Optimisers, which know nothing of tables or statistics.

Read `minimize.py` first. It poses an `objective` to `scipy_methods` or to `descent`, tests the
result's `curvature`, and can be `resuming` from a `checkpoint`. `param` is a start with bounds.
`least_squares/` is the optimiser behind fits.
"""
