"""Native loops for algebraic equations, and the structures that they share with Python."""
