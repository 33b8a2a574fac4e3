"""Motion that is held on surfaces: switches that slide at once, and bodies that rest.

Read `surfaces.py` first. `contacts` finds the force of a resting contact in its event's reset, and
`elimination` solves for the multipliers. `events/filippov.py` and `events/resting.py` decide which
surfaces hold.
"""
