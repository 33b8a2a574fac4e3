"""Constitutive laws: what happens at one material point, whatever the element.

A material is an energy of the displacement gradient H, from which stress and stiffness are
generated. Read `hyperelastic.py` first.
"""
