"""The native loops over the nodes of a mesh, and the structure that they share with Python."""
