"""Inertia and Rayleigh damping, as terms of a time step's incremental potential.

Elements of order 1 have lumped masses. Those of order 2 have consistent ones, since lumping would
cost them their order.
"""

from collections.abc import Callable, Sequence

import numpy as np
from scipy.linalg import sqrtm

from ...energy.assembly.connectivity import Basis
from ...energy.dynamics import StepFields
from ...energy.fields import Connectivity, Field, Gathered
from ...energy.terms import EnergyTerm
from ...errors import DataError
from ...graph.graph import Floats
from ...trace.array import has_traced
from ..checks import present, some
from ..elements.shapes import quadrature
from ..materials.material import lame
from ..materials.tensors import det, dilatation
from ..solid import Solid
from ..terms import PlacedBody, point_arguments


def inertia(u: Floats, history: Floats, mass: float, weight: float, g: Floats, h: float) -> Floats:
    """Its gradient is m (a − g), for the acceleration a = (weight u + history)/h² and gravity g."""
    lag = weight * u + history - h**2 * g
    return mass / (2 * weight * h**2) * (lag @ lag)


def _rate(now: Floats, previous: Floats, before: Floats, step: Floats) -> tuple[Floats, Floats]:
    """The change in a frame's time, and its derivative by `now`. See `Multistep.rates`."""
    length, last, lead = step
    mean = (now - previous) / length
    return mean + lead * (mean - (previous - before) / last), (1 + lead) / length


def drag(u: Floats, u1: Floats, u2: Floats, mass: float, step: Floats, alpha: float) -> Floats:
    """Its gradient is α m v. Here `alpha` is α/h."""
    v, slope = _rate(u, u1, u2, step)
    return alpha * mass / (2 * slope) * (v @ v)


def inertia_term(placed: PlacedBody, fields: StepFields, g: Floats, dt: float) -> EnergyTerm:
    shared = fields.weight, Field(g, shared=True), Field(dt, shared=True)
    return _on_masses(inertia, placed, (fields.now, fields.history), shared)


def mass_term(placed: PlacedBody, u: Field, factor: Field) -> EnergyTerm:
    """Its Hessian is the mass matrix, times the factor."""
    return _on_masses(lambda u, m, factor: factor * m / 2 * (u @ u), placed, [u], [factor])


def damping_terms(
    placed: PlacedBody, fields: StepFields, step: Field, dt: float
) -> list[EnergyTerm]:
    """`step` holds each row of `Multistep.rates` in turn."""
    terms, earlier = [], (fields.now, fields.previous, fields.before)
    (alpha, beta), given = placed.body.damping / dt, placed.body.damping
    if has_traced(given) or given[0] > 0:
        terms.append(_on_masses(drag, placed, earlier, (step, Field(alpha, shared=True))))
    if (has_traced(given) or given[1] > 0) and not placed.body.is_wholly_fixed:
        terms.append(_viscous_term(placed, earlier, step, beta))
    return terms


def _viscous_term(
    placed: PlacedBody, fields: Sequence[Field], step: Field, beta: float
) -> EnergyTerm:
    """βKv as a Kelvin-Voigt solid: Hooke's law on the rate of strain, which no rotation has.

    Where a pressure carries a share of the change of volume, it carries that of its rate too, or
    damping would lock. Here `beta` is β/h.
    """
    body = placed.body
    continuum, each = body.continuum, [point_arguments(placed, field) for field in fields]
    mixed = placed.volumetric is not None and placed.volumetric.share is not None
    count, small = len(each[0]), continuum.material.small_strain

    def strains(*arguments: Floats) -> Floats:
        """The deviator, and the change of volume (J² − 1)/2: as it is, and as it is assumed."""
        E = continuum.strain(*arguments)
        theta = assumed = np.trace(E) if small else dilatation(2 * E) / 2
        if mixed:
            assumed = arguments[-3][0] * arguments[-2][0]
            assumed = assumed if small else assumed + assumed**2 / 2
        return np.append(E - np.trace(E) / 3 * np.eye(3), [theta, assumed])

    def viscosity(weight: Floats, step: Floats, beta: float, *arguments: Floats) -> Floats:
        now, previous, before = (arguments[k * count : (k + 1) * count] for k in range(3))
        rates, slope = _rate(strains(*now), strains(*previous), strains(*before), step)
        (mu, lam), s = lame(*now[2:4]), now[-1] if mixed else 0
        volume = (1 - s) * rates[9] ** 2 + s * rates[10] ** 2
        power = mu * (rates[:9] @ rates[:9]) + (lam / 2 + mu / 3) * volume
        return beta / slope * weight * det(now[1]) * power

    weights = np.tile(body.space.quadrature.weights, len(placed.order)) * body.thickness
    arguments = Field(weights), step, Field(beta, shared=True), *[a for at in each for a in at]
    return EnergyTerm(viscosity, arguments, None if mixed else "abs")


def _on_masses(
    function: Callable[..., Floats],
    placed: PlacedBody,
    fields: Sequence[Field],
    shared: Sequence[Field],
) -> EnergyTerm:
    """A function of the fields at a point of mass, of that mass, and of shared constants."""
    body, space = placed.body, placed.body.space
    if body.order == 1:
        masses, nodes = lumped_masses(body)[space.used], Connectivity(placed.rows[space.used])
        return EnergyTerm(function, (*[field[nodes] for field in fields], Field(masses), *shared))
    table, masses = _mass_points(body)
    cells, basis = Connectivity(placed.rows[space.cells[placed.order]]), Basis(table)
    gathered = [Gathered(field, cells, basis) for field in fields]
    return EnergyTerm(function, (*gathered, Field(masses[placed.order].ravel()), *shared))


def _mass_points(body: Solid) -> tuple[Floats, Floats]:
    """The basis at points that integrate the mass matrix, and the mass of each in each cell."""
    space = body.space
    element, geometry = space.element, space.geometry
    points, weights = quadrature(element.shape, max(2 * element.order, geometry.volume_degree))
    table = element.basis(points)
    if geometry.volume_degree == 0:
        # All cells have one matrix, up to a factor. The rows of its root act as fewer points.
        root = sqrtm(table.T * weights @ table)
        points, weights, table = points[:1], root.sum(1) ** 2, root / root.sum(1, keepdims=True)
    jacobians = det(geometry.tangents(space.points[space.geometry_cells], points))
    return table, np.reshape(body.density, (-1, 1)) * body.thickness * jacobians * weights


def lumped_masses(body: Solid) -> Floats:
    """The diagonal of the mass matrix, scaled to each cell's mass (Hinton, Rock & Zienkiewicz)."""
    space = body.space
    diagonal, volumes = space.integrals(2), space.integrals(1).sum(axis=1)
    scales = body.density * body.thickness * volumes / diagonal.sum(axis=1)
    return space.summed(space.cells, scales[:, None] * diagonal)


def check_density(body: Solid, name: str) -> None:
    if np.any(body.density <= 0):
        light = np.flatnonzero(present(body.density) <= 0)
        place = f" in {some(body.space.element.shape.name, light)}" if body.density.ndim else ""
        raise DataError(f"The `density` of {name} is 0{place}. A motion needs a positive one.")
