"""Linear invariants that are zero, such as a balance of charge among ions that are yet to form.

A stiff step keeps one only to the rounding of its matrix, and that error stays while the states
fall by ten orders, as in the test problem E5. So each step is projected back (Hairer & Wanner 1996,
§VII.2). An invariant that is not zero needs no such care: its states cannot all fall.
"""

import numpy as np

from ....graph.graph import Floats, Indices, Primitive
from ....graph.operations import ABS, Op
from ....graph.structure import Sum
from ...model.system import System


def zero_invariants(system: System, y0: Floats) -> Floats | None:
    """Rows c of whole numbers, with c·f = 0 at any parameters and c·y₀ = 0 term by term."""
    unborn = np.flatnonzero(y0 == 0)
    if len(unborn) < 2 or system.sparse or system.guards or system.algebra:
        return None
    return system.kept(("invariants", unborn.tobytes()), lambda: _find(system, unborn))


def _is_analytic(op: Primitive) -> bool:
    """Only then does what holds at random points hold everywhere."""
    return not (op.jumps or op.gated or op is ABS) if isinstance(op, Op) else isinstance(op, Sum)


def _find(system: System, unborn: Indices) -> Floats | None:
    """From the rates at random points, each of which is tried as a sum of those before it."""
    rate, random = system.equations.rate.function, np.random.default_rng(0)
    if not all(_is_analytic(block.op) for block in rate.blocks):
        return None
    points = [
        [random.uniform(0.5, 1.5, len(slots)) for slots in rate.inputs]
        for _ in range(len(unborn) + 2)
    ]
    rates = np.array([rate(*point)[0][unborn] for point in points]).T
    free, rows = list[int](), []
    for k in np.flatnonzero(rates.any(axis=1) & np.isfinite(rates).all()).tolist():
        weights = np.rint(np.linalg.lstsq(rates[free].T, rates[k])[0])
        if (abs(weights @ rates[free] - rates[k]) < 1e-13 * abs(rates[k]).max()).all():
            rows.append(np.zeros(system.n))
            rows[-1][unborn[[*free, k]]] = *weights, -1
        else:
            free.append(k)
    return np.array(rows) if rows else None
