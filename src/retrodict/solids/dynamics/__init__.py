"""Structural dynamics: bodies in motion, and their natural vibrations.

Read `simulation.py` (`rd.simulate`) first. It and `modes.py` (`rd.modes`) take their masses from
`inertia.py`, which also has damping.
"""
