"""The traced forms of SciPy's functions, and of `numpy.linalg` and `np.interp` beside their kin."""
