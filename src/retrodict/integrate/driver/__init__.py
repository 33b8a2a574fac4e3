"""The driver: the loop that accepts and rejects steps, and the Python that serves it.

Read `solver.py` first, which gives a `SolvePlan` memory and kernels, and then `stepping.py`, the
loop. `control` sets step sizes and detects stiffness, `tolerances/` says what error a step may
have, `resolution` keeps steps from passing narrow features, `instants` takes steps that the clock
cannot tell, and `layers` leads a square-root flow to zero. `linear` has a stiff method's linear
algebra, `options` checks the user's options, and `messages` explains how a solve ended.
"""
