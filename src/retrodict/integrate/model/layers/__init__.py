"""Square-root flows, and the thin layers in which they become linear.

A flow that goes as a power below one of a head v, as in Torricelli's law, brings v to zero in a
finite time and holds it there. Its slope is then infinite, so no method can step or differentiate
it. In a layer |v| < |ε| about that zero the flow is therefore linear in v, as a real one is when it
turns laminar. A layer is shut (ε = 0), and changes no result, until the solver finds that neither
v nor the time that it has left can be resolved any further: see `driver/layers.py`.

Read `layer.py` first. `roots` puts layers into flows that are written out, as sign(v)·√|v|, and
`valves` into those that an equation implies, as q·|q| = v. `rewriting` does both for a model.
"""
