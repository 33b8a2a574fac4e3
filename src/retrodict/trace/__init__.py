"""From NumPy code to a graph."""
