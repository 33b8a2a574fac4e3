"""Loops that Numba compiles once per install."""
