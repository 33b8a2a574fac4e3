"""Equations as engineers write them, F(t, y, y′) = 0, brought to the semi-explicit form of index 1.

Read `forms.py` first. It serves mass matrices, implicit equations and DAEs of higher index alike.
`charges` changes variables until a singular ∂F/∂y′ shows in the structure. `structure` finds how
often each equation must be differentiated, and `reduction` writes the system of index 1.
"""
