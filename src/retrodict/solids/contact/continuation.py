"""Closing the gaps of a static contact, by following the central path of an interior-point method.

A stiff barrier holds surfaces almost its whole distance apart, which may be as much as they deform.
A soft one lets them close, but Newton's method jams on it from afar. So the barrier is softened in
stages, each of which starts from the last, until the duality gap Σ force × gap is negligible beside
the strain energy (Nocedal & Wright 2006, §19.3).
"""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from ...energy.energy import Energy
from ...energy.fields import Field
from ...energy.statics import Equilibrium
from ...energy.terms import EnergyTerm, TracedEnergy
from ...errors import DataError, SolveError, warn
from ...trace.array import has_traced
from ...trace.library.routines import Routine
from ..checks import DoubtfulModel

_NEGLIGIBLE = 2e-3  # Of the strain energy. Forces are then right to about 0.1%.
_SOFTER = 100.0  # In each stage.
_STAGES = 9
_NARROWEST = 1e-9  # Of the largest coordinate. In a narrower gap, forces would show its rounding.


def with_closed_gaps(
    solve: Callable[[], Equilibrium],
    u: Field,
    elastic: Sequence[EnergyTerm],
    barriers: Sequence[EnergyTerm],
    size: float,
    gpu: int | None,
) -> Equilibrium:
    """The last of a few calls of `solve`, between which u and the barriers' stiffness are set.

    Args:
        size: The largest coordinate of the bodies.
    """
    distance, stiffness = list(barriers[0].fields.values())[-2:]
    found = solve()
    for _ in range(_STAGES):
        # Only the last stage is differentiated.
        u.value = Routine(np.copy, None)(found.x.shape, found.x) if has_traced(found.x) else found.x
        energy, duality_gap = _measured(barriers, distance, gpu)
        if duality_gap <= _NEGLIGIBLE * abs(Energy._of(elastic).value()):
            break
        # Well within d̂, this is the geometric mean of the gaps.
        if distance.value * np.exp(-energy / duality_gap) < _NARROWEST * size:
            break
        stiffness.value = stiffness.value / _SOFTER
        try:
            before, found = found.stats, solve()
        except DataError:  # The narrowest gap is down to rounding, and counts as touching.
            break
        except SolveError:
            warn(
                "The gaps of this contact could not be closed, so the bodies rest up to its "
                "`distance` apart. If that matters, give rd.Contact a smaller one.",
                DoubtfulModel,
            )
            break
        for name, count in vars(before).items():
            if name != "solver":
                vars(found.stats)[name] += count
    return found


def _measured(
    barriers: Sequence[EnergyTerm], distance: Field, gpu: int | None
) -> tuple[float, float]:
    """The barriers' energy, and the duality gap.

    That follows by Euler's theorem, as a barrier is homogeneous of degree 4 in the gap and d̂.
    """
    traced = TracedEnergy(barriers, distance)
    total = replace(traced.assembly, gpu=gpu)
    energy = traced.evaluate(total, ())
    return energy, distance.value * traced.evaluate(total.gradient(0), ()) - 4 * energy
