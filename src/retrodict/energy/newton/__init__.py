"""Newton's method on an assembled energy, for one equilibrium or for each implicit time step.

Read `solver.py` first. It minimises a `potential` under `dirichlet` conditions, by steps from
`directions` and a `line_search`, until the test of `convergence` passes. `time_stepping.py` runs
it for each step of `multistep.py`, with the cheaper linear solves of `inexact.py`.
"""
