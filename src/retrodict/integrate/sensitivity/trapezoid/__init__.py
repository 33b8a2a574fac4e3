"""The trapezoidal discrete adjoint, which needs a solution but not the solver's own steps.

Read `adjoint.py` first. `mesh` places the rule's nodes, `slopes` differentiates the model at them,
and `native/` marches along one segment.
"""
