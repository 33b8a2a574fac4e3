"""Solid mechanics by finite elements: elastic bodies at rest and in motion, with contact.

Read `solid.py` (`rd.Solid`) first, then `equilibrium.py` and `dynamics/`. Both gather their
bodies in a `scene.py`, and hand `energy/` a list of `terms.py`: formulas from `elements/`,
`materials/` and `contact/`, on the nodes that `discretisation.py` gives a `mesh/`. `conditions.py`
checks supports and loads, `loads.py` integrates those, and `mixed.py` adds a pressure where a body
would lock. `attachments.py` takes in a user's own energy. Results are in `output/`.

Formulas are NumPy code that runs on plain and on traced values alike. They are annotated for the
plain ones, as `Floats` and `float`.
"""
