"""Constitutive laws: what happens at one material point, whatever the element.

A material is an energy of the displacement gradient H, from which stress and stiffness are
generated. Read `material.py` first, then `hyperelastic.py`. `rubber.py` has the laws in principal
stretches, and `inelastic.py` those with a history.
"""
