"""Elastic bodies on tetrahedral meshes: files, materials, loads and static equilibrium."""
