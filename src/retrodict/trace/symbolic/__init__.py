"""Symbolic execution: tracing every path of a function whose arguments have no values yet.

Read `model.py` first. `branches` forks and merges the paths (if-conversion), and `side_effects`
finds what one call would leave behind for the next.
"""
