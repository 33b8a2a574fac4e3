"""Tracing: from NumPy code to a graph, by operator overloading.

Read `array.py` first, whose `Traced` stands in for an array, and then `tape.py`, the trace in
progress. `snapshot` records what a function can read, and `blame` tells users' errors from ours.

    python/     what overloading cannot see: calls, stores, branches and handlers in users' code
    symbolic/   functions whose arguments have no values yet, such as a right-hand side
    library/    the traced forms of NumPy, SciPy, pandas and Python's built-ins
"""
