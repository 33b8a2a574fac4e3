"""Boundary conditions as users give them, checked: supports, and loads by vertex or by face set."""

from collections.abc import Callable, Mapping, Set
from inspect import signature
from typing import NamedTuple, TypeAlias, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from ..energy.assembly.vectors import Mask
from ..energy.newton.dirichlet import fixed_entries
from ..errors import DataError, MeshError
from ..graph.graph import Floats, Indices
from ..trace.array import concrete
from ..trace.python.adapt import adapt
from .checks import indices, numbers, plural, present, some, vectors
from .discretisation import Discretisation
from .mesh.mesh import Mesh
from .mesh.topology import locate

T = TypeVar("T")
Timed: TypeAlias = T | Callable[[float], T]
FaceLoads = Mapping[str, Timed[ArrayLike]]  # By the name of a face set.
Fixed = ArrayLike | Set[int | str] | Mapping[str, str]


class FaceLoad(NamedTuple):
    """A pressure or a traction for each of some faces of the surface."""

    faces: Indices  # Rows of `mesh.topology.surface`.
    value: Floats


class LoadCase(NamedTuple):
    """What acts on a body at one time. Arrays are by vertex."""

    displacement: Floats | None
    forces: Floats | None
    pressure: dict[str, FaceLoad]
    traction: dict[str, FaceLoad]


class Loading:
    """A body's loads and prescribed displacement, any of which may be a function of time."""

    def __init__(
        self,
        mesh: Mesh,
        displacement: Timed[ArrayLike] | None,
        forces: Timed[ArrayLike] | None,
        pressure: Timed[FaceLoads] | None,
        traction: Timed[FaceLoads] | None,
    ) -> None:
        self._mesh, self.is_timed = mesh, False
        self.is_displaced = displacement is not None
        self._displacement = self._by_vertex(displacement, "displacement")
        self._forces = self._by_vertex(forces, "forces")
        self._pressure = self._by_face(pressure, "pressure")
        self._traction = self._by_face(traction, "traction")

    def at(self, t: float) -> LoadCase:
        try:
            return LoadCase(
                self._displacement(t), self._forces(t), self._pressure(t), self._traction(t)
            )
        except DataError as error:
            raise DataError(f"At the time {present(t):g}: {error}") from None

    def _of_time(self, given: object, name: str, check: Callable[..., T]) -> Callable[[float], T]:
        """A constant is checked and copied now, and a function's values when they are read."""
        if not callable(given):
            constant = check(given)
            return lambda t: constant
        try:
            signature(given).bind(0.0)
        except TypeError:
            raise DataError(
                f"As a function, `{name}` takes the time alone: lambda t: ..."
            ) from None
        except ValueError:
            pass  # Some built-in functions have no signature.
        self.is_timed = True
        return lambda t: check(adapt(given)(t))

    def _by_vertex(self, given: object, name: str) -> Callable[[float], Floats | None]:
        shape = len(self._mesh.points), self._mesh.dimension
        if given is None:
            return lambda t: None
        return self._of_time(given, name, lambda value: vectors(value, name, *shape))

    def _by_face(self, given: object, kind: str) -> Callable[[float], dict[str, FaceLoad]]:
        def by_name(loads: object) -> dict[str, Callable[[float], FaceLoad]]:
            if not isinstance(loads, Mapping | None):
                example = "1e3" if kind == "pressure" else (0, -1e3, 0)[: self._mesh.dimension]
                raise DataError(
                    f'`{kind}` maps names of face sets to {kind}s, as in {{"top": {example}}}. '
                    f"It cannot be {loads!r:.60}."
                )
            return {name: self._on_set(name, value, kind) for name, value in (loads or {}).items()}

        sets = self._of_time(given, kind, by_name)
        return lambda t: {name: load(t) for name, load in sets(t).items()}

    def _on_set(self, name: str, given: object, kind: str) -> Callable[[float], FaceLoad]:
        faces, face = _surface_faces(self._mesh, name, kind), self._mesh.element.face.shape.name
        title = f"{kind}[{name!r}]"

        def checked(value: ArrayLike) -> FaceLoad:
            value = numbers(value, title)
            if kind == "traction":
                if not value.ndim:
                    raise DataError(f"`{title}` is a vector. For a normal load, use `pressure`.")
                return FaceLoad(
                    faces, vectors(value, title, len(faces), self._mesh.dimension, face)
                )
            if value.shape not in ((), faces.shape) or not np.all(np.isfinite(value)):
                raise DataError(
                    f"The pressure on {name!r} must be a finite number, or one for each of its "
                    f"{len(faces)} {plural(face)}, not {present(value)!r:.60}."
                )
            return FaceLoad(faces, np.broadcast_to(value, faces.shape))

        return self._of_time(given, kind, checked)


def _surface_faces(mesh: Mesh, name: str, kind: str) -> Indices:
    """The rows of the surface that a face set names. A group names the faces that it covers."""
    surface, face = mesh.topology.surface, mesh.element.face.shape.name
    if name not in mesh.faces and name in mesh.groups:
        if not len(rows := np.flatnonzero(np.isin(surface, mesh.groups[name]).all(axis=1))):
            raise MeshError(f"Group {name!r} covers no {face} of the surface. Use `forces` on it.")
        return rows
    title, count = f"face set {name!r}", len(mesh.points)
    rows = locate(indices(mesh.faces[name], title, "vertex", count, surface.shape[1]), surface)
    if len(inner := np.flatnonzero(rows < 0)):
        raise MeshError(
            f"Face set {name!r} leaves the body's surface at its {some(face, inner)}, so a {kind} "
            f"has no side to act from. Load only {plural(face)} of the surface."
        )
    return rows


def fixed_nodes(fixed: Fixed | None, space: Discretisation) -> Mask:
    """Which coordinates of each node are fixed."""
    mesh, d = space.mesh, space.mesh.dimension
    names = [fixed] if isinstance(fixed, str) else fixed
    if isinstance(names, list | tuple | Set) and any(isinstance(name, str) for name in names):
        names = dict.fromkeys(map(str, names), "xyz")
    if isinstance(names, Mapping):
        return _fixed_by_name(names, space)[:, :d]
    width = mesh.points.shape[1]
    if d == 2 and getattr(names, "shape", ())[1:] in ((2,), (3,)):  # A mask, with or without z.
        width = concrete(names).shape[1]
    by_vertex = fixed_entries(
        names, (space.vertices, width), lambda rows, n: indices(rows, "`fixed`", "vertex", n)
    )
    columns = {column.tobytes(): column for column in by_vertex.T[:d]}
    nodes = {key: mesh.nodes_in(column, space.prolongation) for key, column in columns.items()}
    return np.stack([nodes[column.tobytes()] for column in by_vertex.T[:d]], axis=1)


def _fixed_by_name(groups: Mapping[str, str], space: Discretisation) -> Mask:
    mask = np.zeros((space.count, 3), bool)
    for name, axes in groups.items():
        if not isinstance(axes, str) or not axes or set(axes.lower()) - set("xyz"):
            raise DataError(
                "As a dict, `fixed` gives the axes that each group is held along, as in "
                f'{{"xmin": "x", "ymin": "xy"}}, not {axes!r:.60}.'
            )
        nodes = space.mesh.nodes_in(name, space.prolongation)
        mask |= np.outer(nodes, [axis in axes.lower() for axis in "xyz"])
    return mask
