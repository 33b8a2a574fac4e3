"""The solver's native loops, and the structure that they share with Python."""
