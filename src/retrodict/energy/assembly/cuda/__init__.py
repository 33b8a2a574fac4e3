"""Loops over elements, and linear algebra, on a GPU."""
