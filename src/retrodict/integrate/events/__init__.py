"""Event handling for hybrid systems: where a guard (event function) crosses zero, and what follows.

Read `location.py` first, which finds the first crossing in a step, and then `crossings.py`, which
carries it out. `resets` applies resets and settles what they set off, `filippov` starts and ends
sliding, and `resting` does the same for the rest of a body whose bounces have died out.
`one_sided` takes limits at a discontinuity, `timing` says how crossings move, and `ends`
has the start and the end of the span. `guards` and `speeds` serve them all. Those are native loops,
which a GPU runs too. So is `shifts`, for second derivatives. `saltation` (how derivatives jump) and
`bernstein` (bounds) are graphs.
"""
