"""Function transformations, as in JAX: `grad` and its kin, `jit` and `scan`.

Read `derivatives.py` first, then `jit.py`, whose traces are made in `traces.py` and kept in
`cache.py`. `control_flow` has calls and loops as nodes of a graph.
"""
