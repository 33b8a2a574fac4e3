"""Energies on meshes: fields, assembly, linear solvers, and Newton with its derivatives."""
