"""Initial value problems: ODEs and DAEs with events, and their derivatives.

Read `ivp.py` first, and then `problem.py`, which leads from a user's call to a result. Below those,
each layer stands on the later ones:

    ensemble/      many solves of one model, on SIMD lanes or a GPU
    sensitivity/   a solve as a node of a graph: forward mode and the adjoints
    driver/        the time-stepping loop, step size control, and the solver that runs them
    methods/       Runge–Kutta, Rosenbrock and IDA
    model/         from a user's functions to the graphs that the loops call
    algebraic/     a DAE's algebraic variables
    events/        event location, resets, sliding, and the saltation matrix
    native/        the records that the native loops share
"""
