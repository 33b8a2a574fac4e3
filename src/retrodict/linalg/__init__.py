"""Sparse LU factorisation for native loops."""
