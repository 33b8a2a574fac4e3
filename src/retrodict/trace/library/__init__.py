"""Traced replacements for the functions of Python, NumPy and SciPy. Importing registers them."""

from . import elementwise, indexing, moving, products, python, reductions

__all__ = ["elementwise", "indexing", "moving", "products", "python", "reductions"]
