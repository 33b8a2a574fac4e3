"""A user's own energy on the vertices, such as a spring's, as terms among those of the bodies."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from ..energy.energy import Energy
from ..energy.fields import Connectivity, Field, Gathered
from ..energy.terms import EnergyTerm
from ..errors import DataError, MeshError
from .checks import present, some
from .scene import Scene

UsersEnergy = Callable[[Field], Energy]
_EXAMPLE = "lambda u: rd.Energy(spring, u[rd.Connectivity(vertices)])"


def attached_terms(given: UsersEnergy | None, scene: Scene, u: Field) -> list[EnergyTerm]:
    """The user's function gets a field of the vertices alone, whose rows are then found in u."""
    if given is None:
        return []
    if not callable(given):
        raise DataError(f"`energy` is a function of the displacement field, as in {_EXAMPLE}.")
    rows = np.concatenate([p.rows[: p.body.space.vertices] for p in scene.placed])
    used = np.isin(rows, np.concatenate([p.rows[p.body.space.used] for p in scene.placed]))
    own = Field(present(scene.start)[rows])
    if not isinstance(energy := given(own), Energy):
        raise DataError(f"`energy` returned {energy!r:.60}. Return an energy, as in {_EXAMPLE}.")

    def moved(argument: object, name: str) -> object:
        if argument is own:
            argument = own[Connectivity(np.arange(len(rows)))]
        if not isinstance(argument, Gathered) or argument.field is not own:
            return argument
        vertices = argument.connectivity.indices
        if len(stray := np.setdiff1d(vertices, np.flatnonzero(used))):
            raise MeshError(
                f"The energy {name} reads {some('vertex', stray)}, which no element has as a node. "
                f"Number the vertices from 0 to {len(rows) - 1}, through all bodies in order."
            )
        return u[Connectivity(rows[vertices])]

    for term in energy.terms:
        if term.dynamic or own not in term.fields.values():
            raise DataError(
                f"The energy {term.name} must read the field that `energy` is given, through a "
                f"fixed connectivity, as in {_EXAMPLE}."
            )
    return [
        replace(term, arguments=tuple(moved(argument, term.name) for argument in term.arguments))
        for term in energy.terms
    ]
