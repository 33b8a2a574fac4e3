"""Ensembles: many solves of one model, a member in each SIMD lane or in each thread of a GPU.

Read `solve.py` first, and then `members.py`, which is an ensemble as a function of arrays. `jobs`
spreads blocks of members over threads or a cluster, where a `worker` steps them with the loop in
`native/`. `simd_model`, `static_lu` and `control` are that loop's kernels. `cuda/` is the GPU.
"""
