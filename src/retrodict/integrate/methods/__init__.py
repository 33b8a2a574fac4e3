"""Integration methods. Read `method.py` first: it says what a method has to state.

`butcher` and `explicit` are the explicit Runge–Kutta methods, `rosenbrock` the stiff one, and `ida`
is SUNDIALS' IDA. `catalogue` gives them their names. `model_calls` is what a step may ask of the
model, and `step_kernels` generates a method's native kernels, its adjoint among them.
"""
