"""Maximum likelihood estimation. Read `local_search.py` first.

It hands the `likelihood` to the optimiser, through `conditioning` if need be, and `multistart`
repeats it. `uncertainty` finds the `covariance` and what is not identifiable.
"""
