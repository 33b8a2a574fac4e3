"""Loop fusion: a large function as a few vectorised loops.

Read `grouping.py` first, which finds the loops, and then `vector_loops.py`, which compiles them.
"""
