"""Computations as data: operations, graphs and their derivatives."""
