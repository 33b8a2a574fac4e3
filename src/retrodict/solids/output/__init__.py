"""Results: `State` from statics and `Run` from dynamics, with their pictures and files.

Read `solution.py` first, which has what both share. It takes stresses to the vertices by
`recovery.py`, and finds points between them by `probes.py`. Matplotlib and meshio are imported only
when something is drawn or written.
"""
