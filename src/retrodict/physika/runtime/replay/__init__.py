"""A tracing JIT for Physika: hot code is recorded once as a graph, and replayed natively.

Read `recording.py` first, then `units.py`, which decides when to record. The other files speed up
loops. Each shortcut may give up, having changed nothing; the code then runs statement by statement.
"""
