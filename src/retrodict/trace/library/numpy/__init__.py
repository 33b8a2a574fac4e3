"""The traced forms of NumPy's functions, in the groups of NumPy's own manual."""
