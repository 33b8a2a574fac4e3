"""`rd.Solid`: an elastic body, with its mesh, material, boundary conditions and loads."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ..errors import DataError, MeshError, warn
from ..graph.graph import Floats
from .checks import DoubtfulModel, frozen, numbers, plural, positive, present, some, vectors
from .conditions import FaceLoads, Fixed, Loading, Timed, fixed_nodes
from .discretisation import Discretisation
from .elements.continuum import Continuum
from .materials.hyperelastic import MATERIALS, Hyperelastic, StrainEnergy
from .materials.material import Material
from .mesh.mesh import Mesh

_LOCKS = 0.49  # Above this Poisson's ratio, λ exceeds 49 μ.


class Solid:
    """An elastic body. Every number may be a differentiated one, and all are copied.

    A solid cannot be changed. Make another for other numbers. For `simulate`, `displacement`,
    `forces`, `pressure` and `traction`, or each value of the last two, may be a function of time.
    Arrays by vertex follow `mesh.points`, whatever the order. In a plane, vectors need no z.

    Args:
        mesh: The shape at rest.
        young: Young's modulus: a number, or one for each cell. It is None for a material whose own
            constants set it: `MooneyRivlin` or `Ogden`.
        poisson: Poisson's ratio: a number, or one for each cell.
        density: Mass per unit of rest volume, likewise. It may be zero.
        material: "stable-neo-hookean", "neo-hookean", "linear"; a `MooneyRivlin`, `Ogden`,
            `Plastic`, `Viscoelastic` or `Hyperelastic`; or a function `psi(F, mu, lam)` that gives
            the energy per unit of rest volume.
        order: That of the elements: 2, or 1, which is much too stiff on all but fine meshes.
        plane: For a plane mesh: "stress" for a thin sheet, or "strain" for a long section.
        thickness: That of a plane body.
        fixed: What is held: vertex indices, the name of a group or a list of names, or a mask
            shaped (n,). A mask shaped like `mesh.points` holds single axes, as does a dict such as
            {"xmin": "x", "ymin": "yz"}.
        displacement: Of what is fixed, from the rest shape; it broadcasts to a vector for each
            vertex. Without it, what is fixed stays where it starts.
        forces: On each vertex, in fixed directions; it broadcasts likewise. Forces on all corners
            of a face act as a traction on it.
        pressure: By the name of a face set, a number or one for each face. It pushes inward if
            positive, and follows the surface unless the material is one of small strain.
        traction: By the name of a face set, a force per unit of rest area, in a fixed direction:
            one vector, or one for each face.
        position: The starting shape, shaped like `mesh.points`. By default, the rest shape.
        velocity: The starting velocity, which broadcasts as `forces` does. Equilibrium ignores it.
        damping: Rayleigh's (α, β): a motion is resisted by (αM + βK) v. So a mode with the angular
            frequency ω has the damping ratio α/2ω + βω/2.

    Raises:
        DataError: If a number is out of range or has the wrong shape.
        MeshError: If a name or an index is not in the mesh.
    """

    _complete = False

    def __init__(
        self,
        mesh: Mesh,
        young: ArrayLike | None,
        poisson: ArrayLike,
        density: ArrayLike,
        material: str | Material | StrainEnergy = "stable-neo-hookean",
        *,
        order: int = 2,
        plane: str | None = None,
        thickness: float | None = None,
        fixed: Fixed | None = None,
        displacement: Timed[ArrayLike] | None = None,
        forces: Timed[ArrayLike] | None = None,
        pressure: Timed[FaceLoads] | None = None,
        traction: Timed[FaceLoads] | None = None,
        position: ArrayLike | None = None,
        velocity: ArrayLike = (0, 0, 0),
        damping: ArrayLike | None = None,
    ) -> None:
        if not isinstance(mesh, Mesh):
            raise DataError(
                f"A solid needs an rd.Mesh, not {mesh!r:.60}. Use rd.Mesh.read(path), or "
                "rd.Mesh(points, cells)."
            )
        self.mesh = mesh = mesh.with_points(mesh.points)
        if not len(mesh.cells):
            raise MeshError(
                "The mesh is a surface alone: it has no tetrahedra, nor any other cells. A solid "
                "needs rd.Mesh(points, cells), where the cells of a plane one may be triangles."
            )
        if (
            isinstance(order, bool)
            or not isinstance(order, int | float | np.number)
            or order not in (1, 2)
        ):
            raise DataError(f"`order` must be 1 or 2, not {order!r:.60}.")
        self.order, self.space = int(order), Discretisation(mesh, int(order))

        self.continuum = Continuum(_material(material, mesh), _plane(plane, thickness, mesh))
        self.poisson = _constant(poisson, "poisson", mesh, -1, 0.5)
        young = _young(young, self.continuum.material, self.poisson)
        self.young = _constant(young, "young", mesh, 0, np.inf)
        self.density = _constant(density, "density", mesh, 0, np.inf, closed=True)
        self.thickness = positive(1 if thickness is None else thickness, "thickness")
        self._warn_if_locked()

        self.fixed_nodes = fixed_nodes(fixed, self.space)
        if displacement is not None and not self.fixed_nodes.any():
            raise DataError("`displacement` moves only what is `fixed`, and nothing is fixed.")
        self.loading = Loading(mesh, displacement, forces, pressure, traction)
        shape = self.space.points.shape
        self.start = np.zeros(shape)  # The displacement to `position`.
        if position is not None:
            if (given := numbers(position, "position")).shape != mesh.points.shape:
                raise DataError(
                    f"`position` is the starting shape, so it is shaped {mesh.points.shape}, not "
                    f"{given.shape}. To shift the body, pass mesh.points + offset."
                )
            self.start = vectors(given - mesh.points, "position", *shape)
        self.velocity = vectors(velocity, "velocity", *shape)
        self.damping = _damping(damping)
        self._complete = True

    def __setattr__(self, name: str, value: object) -> None:
        if self._complete:
            raise AttributeError(
                f"A solid cannot be changed, so `{name}` cannot be set. Make another rd.Solid."
            )
        super().__setattr__(name, value)

    def _warn_if_locked(self) -> None:
        shape = self.space.element.shape
        locks = self.order == 1 and shape.is_simplex and self.continuum.plane != "stress"
        if locks and self.continuum.material.flows:
            warn(
                f"Linear {plural(shape.name)} lock in plastic flow: the body will come out too "
                "strong. Use order=2, which does not lock.",
                DoubtfulModel,
            )
        elif locks and np.any(self.poisson > _LOCKS):
            warn(
                f"Poisson's ratio reaches {present(self.poisson).max():g}. Linear "
                f"{plural(shape.name)} lock near 0.5: the body will come out much too stiff. Use "
                "order=2, which does not lock.",
                DoubtfulModel,
            )

    @property
    def position(self) -> Any:
        """The starting shape."""
        extra = self.mesh.points.shape[1] - self.mesh.dimension
        return self.mesh.points + np.pad(self.start, ((0, 0), (0, extra)))

    @property
    def fixed(self) -> np.ndarray:
        """Which coordinates of each vertex are fixed."""
        return self.fixed_nodes[: self.space.vertices]

    @property
    def is_wholly_fixed(self) -> bool:
        return bool(self.fixed_nodes[self.space.used].all())

    def __repr__(self) -> str:
        cells = f"{len(self.mesh.cells)} {plural(self.space.element.shape.name)}"
        name, count = self.continuum.material.name, np.count_nonzero(self.fixed.any(axis=1))
        return f"<Solid of {cells} of order {self.order}, {name}, {count} vertices fixed>"


def _constant(
    value: ArrayLike, name: str, mesh: Mesh, lower: float, upper: float, closed: bool = False
) -> Any:
    """One number, or one for each cell, between bounds. If `closed`, the lower one is allowed."""
    array, count, cell = numbers(value, name), len(mesh.cells), mesh.element.shape.name
    if array.shape not in ((), (count,)):
        raise DataError(
            f"`{name}` has shape {array.shape}. Give a number, or one for each of the {count} "
            f"{plural(cell)}."
        )
    inside = (array >= lower if closed else array > lower) & (array < upper)
    if not np.all(inside):
        wrong = np.flatnonzero(present(inside) == 0)
        place = f" in {some(cell, wrong)}" if array.ndim else ""
        sign = "zero or positive," if closed else "positive"
        allowed = f"{sign} and finite" if upper == np.inf else f"above {lower} and below {upper}"
        raise DataError(
            f"`{name}` must be {allowed}, but is {present(array).flat[wrong[0]]:g}{place}."
        )
    return frozen(array) if isinstance(array, np.ndarray) else array


def _damping(given: ArrayLike | None) -> Any:
    pair = numbers((0, 0) if given is None else given, "damping")
    if pair.shape != (2,) or not np.all((pair >= 0) & (pair < np.inf)):
        raise DataError(
            f"`damping` is Rayleigh's (α, β), each zero or positive, not {present(pair)!s:.60}. "
            "For the ratio ζ at the angular frequency ω, give (2ζω, 0) or (0, 2ζ/ω)."
        )
    return pair


def _young(given: ArrayLike | None, material: Material, poisson: Floats) -> ArrayLike:
    if material.shear_modulus is None:
        return numbers(given, "young")
    if given is not None:
        raise DataError(
            f"The constants of {type(material).__name__} set its stiffness, so give young=None."
        )
    return 2 * material.shear_modulus * (1 + poisson)


def _material(material: str | Material | StrainEnergy, mesh: Mesh) -> Material:
    if isinstance(material, Material):
        for name, value, by_cell in material.constants:
            if by_cell and len(value) != len(mesh.cells):
                raise DataError(
                    f"The material's `{name}` has shape {value.shape}. Give it a row for each of "
                    f"the {len(mesh.cells)} {plural(mesh.element.shape.name)}."
                )
        return material
    if isinstance(material, type):
        raise DataError(f"Give {material.__name__} its constants: {material.__name__}(...).")
    if callable(material):
        return Hyperelastic(material)
    name = str(material).lower().replace("_", "-").replace(" ", "-")
    if name not in MATERIALS:
        raise DataError(
            f"There is no material {material!r}. Choose from {', '.join(map(repr, MATERIALS))}, "
            "or pass a function psi(F, mu, lam), or rd.MooneyRivlin, rd.Ogden, rd.Plastic or "
            "rd.Viscoelastic with their constants."
        )
    return MATERIALS[name]


def _plane(plane: object, thickness: object, mesh: Mesh) -> str | None:
    if mesh.dimension == 3:
        if plane is not None or thickness is not None:
            raise DataError(
                f"`plane` and `thickness` are for a mesh of triangles or quadrilaterals, and this "
                f"one has {plural(mesh.element.shape.name)}. Leave them out."
            )
        return None
    if not isinstance(plane, str) or plane.lower() not in ("stress", "strain"):
        raise DataError(
            f'A plane mesh needs plane="stress", for a thin sheet, or plane="strain", for a '
            f"section of a long body; not {plane!r:.60}."
        )
    return plane.lower()
