"""From a user's functions to a `System`: the graphs of all that the solver's loops call.

Read `tracing.py` first, whose `trace_system` is that step, and then `system.py`. `equations` is
what tracing gives, and `event` is the user's `Event`. `switches` turns each discontinuity into a
guard, helped by `hidden_jumps`, `continuity` and `domains`; `undecided` finds conditions that are
NaN. `features/` finds narrow pulses, and `layers/` makes square-root flows linear at zero.
`expressions` matches patterns. `pullbacks` serves the adjoint, and `sparse_jacobian` large stiff
models.
"""
