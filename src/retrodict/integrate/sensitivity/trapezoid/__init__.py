"""The explicit trapezoidal discrete adjoint, which needs a solution but not the solver's steps."""
