"""Sensitivity analysis: a solve as a node of a graph, in forward and in adjoint mode.

Read `nodes.py` first. Forward mode is the same solve on dual numbers. `adjoint` and `backward` are
the discrete adjoint, with checkpoints, and `trapezoid/` is the alternative that needs only a
solution. `step_times` is the node for the times of a solver's own steps. For second derivatives,
`unfolding` poses a solve on dual numbers as a plain one, of the system in `variational`.
"""
