"""Ensembles on a GPU: a whole solve in each thread, by a translation of the CPU's own loops.

Read `program.py` first, which writes a model's kernel, and then `members.py`, which launches it.
"""
