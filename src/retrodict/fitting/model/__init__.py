"""A user's model bound to a table. Read `problem.py` first.

`signature` finds its parameters, `groups` its experiments and `noise` its scatter. `unknowns` packs
the parameters as a vector. `replay` gives predictions and their Jacobian from the traces that
`batches` keeps, and `wide_jacobian` bounds their memory.
"""
