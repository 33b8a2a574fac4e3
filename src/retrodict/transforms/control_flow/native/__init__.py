"""The native code of a `Loop`, which Numba compiles once per install. Read `steps.py` first."""
