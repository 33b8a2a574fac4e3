"""The shape in which elastic bodies come to rest."""

from collections.abc import Sequence
from functools import reduce
from operator import add
from typing import Any

import numpy as np

from ..energy.fields import Field
from ..energy.implicit import stationary
from ..errors import DataError, SolveError, warn
from .geometry import signed_volumes
from .materials import MATERIALS, linear, neo_hookean
from .solid import DoubtfulModel, Solid
from .state import State
from .supports import check_supports
from .terms import elastic_energy, loads
from .values import numbers, present, some


def equilibrium(
    bodies: Solid | Sequence[Solid],
    *,
    gravity: Any = (0, 0, 0),
    obstacles: Sequence[Any] = (),
    contact: Any = None,
    device: str = "cpu",
) -> State:
    """The static equilibrium that is reached from the starting shape as the loads rise.

    Its positions and reactions are differentiable, in both modes, for every number in the bodies
    and for gravity.

    Args:
        bodies: One `Solid`, or a list of them, whose vertices are stacked in order.
        gravity: An acceleration, such as (0, 0, -9.81).
        obstacles: Must be empty, since bodies touch nothing.
        contact: Must be None, likewise.
        device: Must be "cpu".

    Raises:
        DataError: If an argument is none of these.
        SolveError: If a body can move rigidly, or no equilibrium is found.
    """
    bodies = list(bodies) if isinstance(bodies, list | tuple) else [bodies]  # type: ignore[list-item]
    if not bodies or not all(isinstance(body, Solid) for body in bodies):
        raise DataError(f"`bodies` must be an rd.Solid or a list of them, not {bodies!r:.80}.")
    _check_options(obstacles, contact, device)
    gravity = numbers(gravity, "gravity")
    if gravity.shape != (3,) or not np.all(np.isfinite(gravity)):
        raise DataError(
            f"`gravity` must be a finite vector, such as (0, 0, -9.81), not {present(gravity)}."
        )
    names = ["The body"] if len(bodies) == 1 else [f"Body {i}" for i in range(len(bodies))]
    for body, name in zip(bodies, names, strict=True):
        check_supports(body, name)

    position = Field(np.concatenate([body.position for body in bodies]))
    rest = Field(np.concatenate([body.mesh.points for body in bodies]))
    firsts = np.cumsum([0] + [len(body.position) for body in bodies[:-1]])
    placed = list(zip(bodies, firsts, strict=True))
    internal = [elastic_energy(body, position, rest, first) for body, first in placed]
    external = [t for body, first in placed for t in loads(body, position, rest, first, gravity)]
    try:
        found = stationary(
            reduce(add, internal),
            position,
            loads=reduce(add, external) if external else None,
            held=np.concatenate([body.fixed for body in bodies]),
            prescribed=np.concatenate([body.prescribed for body in bodies]),
        )
    except SolveError as error:
        if any(body.material not in MATERIALS.values() for body in bodies):
            error.args = (
                f"{error} If your material uses principal stretches, write it in invariants of F: "
                "eigenvalues have no derivatives where two are equal.",
            )
        raise

    for (body, first), name in zip(placed, names, strict=True):
        _warn_if_inverted(body, present(found.x)[first:], name)
    return State(tuple(bodies), gravity, found)


def _check_options(obstacles: Any, contact: Any, device: Any) -> None:
    if not isinstance(obstacles, list | tuple) or obstacles or contact is not None:
        raise DataError(
            "`equilibrium` has no contact, so `obstacles` must be empty and `contact` None. "
            "Hold the vertices that touch with `fixed=`."
        )
    if not isinstance(device, str) or device != "cpu":
        raise DataError(f'`equilibrium` runs only with device="cpu", not {device!r:.60}.')


def _warn_if_inverted(body: Solid, x: np.ndarray, name: str) -> None:
    if body.material in (linear, neo_hookean):  # One knows no volume; the other cannot invert.
        return
    if len(inverted := np.flatnonzero(signed_volumes(x, body.mesh.tets) <= 0)):
        warn(
            f"{name} rests with {some('tetrahedron', inverted)} inside out. Spread the load, or "
            "use material='neo-hookean', which resists being crushed.",
            DoubtfulModel,
        )
