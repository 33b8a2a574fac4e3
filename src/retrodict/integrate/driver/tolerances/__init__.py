"""Tolerances: what error a step may have. Read `weights.py` first.

With no `atol`, control is relative. `floors` finds the entries for which it cannot be, by way
of `noise`, which measures rounding in the rates, and `fields`, which finds where fronts may spread.
`invariants` keeps rounding out of sums that must stay zero.
"""
