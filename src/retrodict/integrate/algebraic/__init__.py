"""The algebraic variables of a DAE, as functions of time, state and parameters."""
