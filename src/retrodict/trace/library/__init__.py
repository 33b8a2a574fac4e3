"""Traced replacements for the functions of Python, NumPy and SciPy. Importing registers them."""

from . import (
    calculus,
    complex_numbers,
    elementwise,
    fourier,
    indexing,
    interpolation,
    linear_algebra,
    mapping,
    masks,
    moving,
    ordering,
    products,
    python,
    reductions,
    sparse,
    special,
)

__all__ = [
    "calculus",
    "complex_numbers",
    "elementwise",
    "fourier",
    "indexing",
    "interpolation",
    "linear_algebra",
    "mapping",
    "masks",
    "moving",
    "ordering",
    "products",
    "python",
    "reductions",
    "sparse",
    "special",
]
