"""`rd.Solid`: an elastic body, with its mesh, material, boundary conditions and loads."""

import copy
from collections.abc import Callable, Iterable, Mapping, Set
from inspect import signature
from typing import Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from ..energy.newton.dirichlet import fixed_entries
from ..errors import DataError, MeshError, warn
from ..trace.python.adapt import adapt
from .checks import DoubtfulModel, frozen, indices, numbers, present, some, vectors
from .materials.hyperelastic import MATERIALS, Material
from .mesh.mesh import Mesh
from .mesh.topology import locate

T = TypeVar("T")
OfTime = Callable[[float], ArrayLike]
Pressures = Mapping[str, ArrayLike | OfTime]  # By the name of a face set.
Fixed = ArrayLike | Set[int | str]

_LOCKS = 0.49  # Above this Poisson's ratio, λ exceeds 49 μ.


class Solid:
    """An elastic body. Every number may be a differentiated one, and all are copied.

    A solid cannot be changed. Make another for other numbers. For `simulate`, `displacement`,
    `forces`, `pressure` or each of its values may be a function of time.

    Args:
        mesh: The shape at rest.
        young: Young's modulus: a number, or one for each tetrahedron.
        poisson: Poisson's ratio, likewise.
        density: Mass per unit of rest volume, likewise. It may be zero.
        material: "stable-neo-hookean", "neo-hookean", "linear", or a function `psi(F, mu, lam)`
            that gives the energy per unit of rest volume.
        fixed: What is held: vertex indices, the name of a group or a list of names, or a mask
            shaped (n,) or, to hold single axes, (n, 3).
        displacement: Of what is fixed, from the rest shape; it broadcasts to (n, 3). Without it,
            what is fixed stays where it starts.
        forces: On each vertex, in fixed directions; it broadcasts to (n, 3).
        pressure: By the name of a face set, a number or one for each triangle. It follows the
            surface, and pushes inward if positive.
        position: The starting shape, (n, 3). By default, the rest shape.
        velocity: The starting velocity; it broadcasts to (n, 3). Equilibrium ignores it.

    Raises:
        DataError: If a number is out of range or has the wrong shape.
        MeshError: If a name or an index is not in the mesh.
    """

    _complete = False

    def __init__(
        self,
        mesh: Mesh,
        young: ArrayLike,
        poisson: ArrayLike,
        density: ArrayLike,
        material: str | Material = "stable-neo-hookean",
        *,
        fixed: Fixed | None = None,
        displacement: ArrayLike | OfTime | None = None,
        forces: ArrayLike | OfTime | None = None,
        pressure: Pressures | Callable[[float], Pressures] | None = None,
        position: ArrayLike | None = None,
        velocity: ArrayLike = (0, 0, 0),
    ) -> None:
        if not isinstance(mesh, Mesh):
            raise DataError(
                f"A solid needs an rd.Mesh, not {mesh!r:.60}. Use rd.Mesh.read(path), or "
                "rd.Mesh(points, tets)."
            )
        self.mesh = mesh = mesh.with_points(mesh.points)
        count, elements = len(mesh.points), len(mesh.tets)
        if not elements:
            raise MeshError("The mesh has no tetrahedra. A solid needs rd.Mesh(points, tets).")

        self.young = _constant(young, "young", elements, 0, np.inf)
        self.poisson = _constant(poisson, "poisson", elements, -1, 0.5)
        self.density = _constant(density, "density", elements, 0, np.inf, closed=True)
        self.material = _material(material)
        if np.any(self.poisson > _LOCKS):
            warn(
                f"Poisson's ratio reaches {present(self.poisson).max():g}. Linear tetrahedra lock "
                "near 0.5: the body will come out much too stiff. Use 0.45 or less if you can, "
                "or check the result on a finer mesh.",
                DoubtfulModel,
            )

        self.fixed = _fixed_coordinates(fixed, mesh)
        self.displacement = _optional(displacement, "displacement", count)
        if displacement is not None and not self.fixed.any():
            raise DataError("`displacement` moves only what is `fixed`, and nothing is fixed.")
        self.forces = _optional(forces, "forces", count)
        self.pressure: Any = (
            _of_time(pressure, "pressure") if callable(pressure) else _pressures(pressure, mesh)
        )
        if position is not None and (shape := numbers(position, "position").shape) != (count, 3):
            raise DataError(
                f"`position` is the starting shape, so it is shaped ({count}, 3), not {shape}. "
                "To shift the body, pass mesh.points + offset."
            )
        self.position = mesh.points if position is None else vectors(position, "position", count)
        self.velocity = vectors(velocity, "velocity", count)
        self._complete = True

    def __setattr__(self, name: str, value: object) -> None:
        if self._complete:
            raise AttributeError(
                f"A solid cannot be changed, so `{name}` cannot be set. Make another rd.Solid."
            )
        super().__setattr__(name, value)

    @property
    def used(self) -> np.ndarray:
        """The vertices that are in a tetrahedron. Any other is no part of the body."""
        return np.flatnonzero(np.bincount(self.mesh.tets.ravel()))

    @property
    def is_wholly_fixed(self) -> bool:
        return bool(self.fixed[self.used].all())

    @property
    def is_timed(self) -> bool:
        """Whether any of its loads, or its displacement, is a function of time."""
        given = self.displacement, self.forces, self.pressure
        return any(map(callable, given)) or any(callable(p) for _, p in self.pressure.values())

    def moments(self, times: Iterable[float]) -> list["Solid"]:
        """With the loads and the displacement of each time. All press on the same face sets."""
        moments = [self._at(t) for t in times]
        faces = {name: rows for each in moments for name, (rows, _) in each.pressure.items()}
        unloaded = {name: (rows, np.zeros(())) for name, rows in faces.items()}
        for moment in moments:
            vars(moment)["pressure"] = unloaded | moment.pressure
        return moments

    def _at(self, t: float) -> "Solid":
        moment, count = copy.copy(self), len(self.position)
        try:
            for name in ("displacement", "forces"):
                if callable(function := getattr(self, name)):
                    vars(moment)[name] = vectors(adapt(function)(t), name, count)
            if callable(self.pressure):
                pressure = _pressures(adapt(self.pressure)(t), self.mesh)
            else:
                pressure = self.pressure
            vars(moment)["pressure"] = {
                name: (faces, _pressure(adapt(p)(t), name, len(faces)) if callable(p) else p)
                for name, (faces, p) in pressure.items()
            }
        except DataError as error:
            raise DataError(f"At the time {present(t):g}: {error}") from None
        return moment

    @property
    def prescribed(self) -> Any:
        """Where what is fixed must end, shaped (n, 3)."""
        return self.position if self.displacement is None else self.mesh.points + self.displacement

    def __repr__(self) -> str:
        name = getattr(self.material, "__name__", "user's material")
        count = np.count_nonzero(self.fixed.any(axis=1))
        return f"<Solid of {len(self.mesh.tets)} tetrahedra, {name}, {count} vertices fixed>"


def _of_time(function: Callable[[float], T], name: str) -> Callable[[float], T]:
    try:
        signature(function).bind(0.0)
    except TypeError:
        raise DataError(f"As a function, `{name}` takes the time alone: lambda t: ...") from None
    except ValueError:
        pass  # Some built-in functions have no signature.
    return function


def _optional(value: ArrayLike | OfTime | None, name: str, count: int) -> Any:
    if callable(value):
        return _of_time(value, name)
    return None if value is None else vectors(value, name, count)


def _constant(
    value: ArrayLike, name: str, count: int, lower: float, upper: float, closed: bool = False
) -> Any:
    """One number or `count` of them, between the bounds. If `closed`, the lower one is allowed."""
    array = numbers(value, name)
    if array.shape not in ((), (count,)):
        raise DataError(
            f"`{name}` has shape {array.shape}. Give a number, or one for each of the {count} "
            "tetrahedra."
        )
    inside = (array >= lower if closed else array > lower) & (array < upper)
    if not np.all(inside):
        wrong = np.flatnonzero(present(inside) == 0)
        place = f" in {some('tetrahedron', wrong)}" if array.ndim else ""
        sign = "zero or positive," if closed else "positive"
        allowed = f"{sign} and finite" if upper == np.inf else f"above {lower} and below {upper}"
        raise DataError(
            f"`{name}` must be {allowed}, but is {present(array).flat[wrong[0]]:g}{place}."
        )
    return frozen(array) if isinstance(array, np.ndarray) else array


def _material(material: str | Material) -> Material:
    if callable(material):
        return material
    name = str(material).lower().replace("_", "-").replace(" ", "-")
    if name not in MATERIALS:
        raise DataError(
            f"There is no material {material!r}. Choose from {', '.join(map(repr, MATERIALS))}, "
            "or pass a function psi(F, mu, lam)."
        )
    return MATERIALS[name]


def _fixed_coordinates(fixed: Fixed | None, mesh: Mesh) -> np.ndarray:
    """Which coordinates are fixed, shaped (n, 3)."""
    count = len(mesh.points)
    names = [fixed] if isinstance(fixed, str) else fixed
    if isinstance(names, list | tuple | Set) and any(isinstance(name, str) for name in names):
        mask = np.zeros((count, 3), bool)
        for name in names:
            mask[indices(mesh.groups[str(name)], f"Group {name!r}", "vertex", count)] = True
        return mask
    return fixed_entries(fixed, (count, 3), lambda rows, n: indices(rows, "`fixed`", "vertex", n))


def _pressures(pressure: Pressures | None, mesh: Mesh) -> dict[str, tuple[np.ndarray, Any]]:
    """For each loaded face set, its outward triangles and their pressure."""
    if pressure is None:
        return {}
    if not isinstance(pressure, Mapping):
        raise DataError(
            f'`pressure` maps names of face sets to pressures, as in {{"top": 1e3}}. '
            f"It cannot be {pressure!r:.60}."
        )
    loaded = {}
    for name, value in pressure.items():
        triangles = indices(mesh.faces[name], f"face set {name!r}", "vertex", len(mesh.points), 3)
        rows = locate(triangles, mesh.topology.surface)
        if len(inner := np.flatnonzero(rows < 0)):
            raise MeshError(
                f"Face set {name!r} leaves the body's surface at its {some('triangle', inner)}, "
                "so a pressure has no side to act from. Load only triangles of the surface."
            )
        checked = (
            _of_time(value, "pressure") if callable(value) else _pressure(value, name, len(rows))
        )
        loaded[name] = mesh.topology.surface[rows], checked
    return loaded


def _pressure(value: ArrayLike, name: str, triangles: int) -> Any:
    value = numbers(value, f"pressure[{name!r}]")
    if value.shape not in ((), (triangles,)) or not np.all(np.isfinite(value)):
        raise DataError(
            f"The pressure on {name!r} must be a finite number, or one for each of its "
            f"{triangles} triangles, not {present(value)!r:.60}."
        )
    return value
