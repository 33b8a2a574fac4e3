"""Loops over elements, which Numba compiles once."""
