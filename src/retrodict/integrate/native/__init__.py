"""What all of a solve's native loops stand on. Read `records.py` first.

`records`, `codes` and `layout` say what a solver keeps in memory. `formulas` has the rules of step
size control, and `solution` reads the solution inside a step. `host` and `logs` are what the loops
need of the CPU that they run on; a GPU has its own version of those two, and shares all the rest.
"""
