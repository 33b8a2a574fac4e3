"""Narrow features of a smooth model, and steps that are short enough to see them.

Error control knows the rate only at a step's stages, so it passes over a pulse between them. But
where a pulse is flat, the inner value that makes it, such as the argument of an exp, still moves
steadily. So those values are followed from step to step, and say where the model will change.

Read `search.py` first, which finds the inner values with the help of `expressions`, and then
`sweep.py`, which judges a step by them. `driver/resolution.py` is the loop's side.
"""
