"""Volumetric unknowns: which bodies need them, and their finite element space.

Their formulas are in `elements/continuum.py`. Each node of this space is one more row of the
unknown, which holds a volumetric strain, a pressure if there is one, and padding.

A pressure needs a space that is stable beside the displacement's (the inf-sup condition):

    triangles, tetrahedra of order 2       continuous and linear (Taylor-Hood)
    quadrilaterals, hexahedra of order 2   linear in each cell (Q2/P1)
    quadrilaterals, hexahedra of order 1   constant in each cell (mean dilatation)

A constant pressure on quadratic tetrahedra would be cheaper, but locks in a thin layer of rubber.
"""

from typing import NamedTuple

import numpy as np

from ..energy.fields import Field
from ..energy.terms import element_values
from ..graph.graph import Floats, Indices
from ..trace.array import concrete, has_traced
from ..trace.library.routines import Routine
from .elements.element import ELEMENTS
from .materials.material import lame
from .solid import Solid

COMPRESSIBLE = 0.4  # Up to this Poisson's ratio, displacements alone serve.
_INCOMPRESSIBLE = 0.48  # From this one on, the pressure carries all but 2μ/3 of the bulk modulus.
_PROBE = 1e-3  # The strain at which a user's material shows its moduli.
_SAME, _DIFFERENT = 0.02, 0.1  # Differences of ln E, or of 5ν, within and between materials.


class VolumetricSpace(NamedTuple):
    """The nodes of a body's volumetric unknowns.

    Attributes:
        cells: For each cell, its nodes, numbered from 0.
        basis: Their shape functions at the quadrature points.
        share: The part of the volumetric energy that the pressure carries: one number, or one for
            each cell. It is None if there is no pressure.
    """

    cells: Indices
    basis: Floats
    share: Floats | None

    @property
    def size(self) -> int:
        return int(self.cells.max()) + 1


def volumetric_space(body: Solid) -> VolumetricSpace | None:
    """None if displacements alone serve the body."""
    space, (material, plane) = body.space, body.continuum
    element, cells = space.element, len(space.cells)
    points = space.quadrature.points
    share = None
    if plane == "stress":
        if not body.continuum.solves_for_thickness:
            return None
    elif len(points) == 1 or body.is_wholly_fixed:
        return None
    elif material.flows:
        share = np.ones(())
    elif np.any((nu := _poisson_at_rest(body)) > COMPRESSIBLE):
        share = _share(nu)
    else:
        return None
    basis = ELEMENTS["tetra" if element.shape.dimension == 3 else "triangle"].basis(points)
    if element.order == 1 and (share is not None or len(points) == 1):
        basis = np.ones((len(points), 1))
    nodes = np.arange(cells * basis.shape[1]).reshape(cells, -1)
    if share is not None and element.shape.is_simplex:
        corners = space.cells[:, : basis.shape[1]] + space.count * _materials(body)[:, None]
        nodes = np.unique(corners, return_inverse=True)[1].reshape(nodes.shape)
    return VolumetricSpace(nodes, basis, share)


def _share(nu: Floats) -> Floats:
    """It rises from 0, with two continuous derivatives, so that a fit of ν meets no jump."""
    t = np.clip((nu - COMPRESSIBLE) / (_INCOMPRESSIBLE - COMPRESSIBLE), 0, 1)
    smoothstep = t**3 * (10 - 15 * t + 6 * t**2)
    return 1 - np.exp(smoothstep * np.log((1 - 2 * nu) / (1 + nu)))  # The ratio is 2μ/3K.


def _poisson_at_rest(body: Solid) -> Floats:
    """The ratio of a user's material is measured, by second differences of its energy.

    It may have a bulk modulus of its own. Or its λ may resist more than a change of volume, as in
    St Venant and Kirchhoff's law. No pressure can carry that, so it counts as a shear modulus.
    """
    if (material := body.continuum.material).hookean:
        return body.poisson

    def ratio(E: Floats, nu: Floats, *data: Floats) -> Floats:
        (mu, lam), shear = lame(E, nu), np.outer(*np.eye(3)[:2])

        def psi(H: Floats, lam: Floats = lam) -> Floats:
            return material.energy(H, mu, lam, *data) - material.energy(0 * H, mu, lam, *data)

        def modulus(H: Floats) -> Floats:
            return (psi(_PROBE * H) + psi(-_PROBE * H)) / _PROBE**2

        by_lam = 4 * np.abs(psi(shear) - psi(shear, lam / 2))
        K, G = modulus(np.eye(3) / 3), modulus(shear) + np.where(by_lam < np.inf, by_lam, 0)
        return np.where((K > 0) & (G > 0), (3 * K - 2 * G) / (6 * K + 2 * G), nu)

    fields = [Field(value, shared=not value.ndim) for value in (body.young, body.poisson)]
    fields += [Field(value, shared=not by_cell) for _, value, by_cell in material.constants]
    ratios = element_values(ratio, *fields)
    return ratios[0] if all(field.shared for field in fields) else ratios


def _materials(body: Solid) -> Indices:
    """A number for each cell's material. The pressure may jump where two of those meet."""
    count = len(body.space.cells)
    if not (body.young.ndim or body.poisson.ndim):
        return np.zeros(count, np.intp)
    values = np.stack(np.broadcast_arrays(np.log(body.young), 5 * body.poisson))
    found = Routine(_classes, None)((count,), values) if has_traced(values) else _classes(values)
    return np.asarray(concrete(found), np.intp)


def _classes(values: Floats) -> Indices:
    """For each column, the first that is like it. A row that varies gradually parts none."""
    keys = np.zeros(values.shape[1], np.intp)
    for row in values:
        rising = np.sort(row)
        starts = rising[np.diff(rising, prepend=-np.inf) > _DIFFERENT]
        cluster = np.searchsorted(starts, row, side="right") - 1
        if np.all(row - starts[cluster] <= _SAME):
            keys = keys * len(starts) + cluster
    _, first, inverse = np.unique(keys, return_index=True, return_inverse=True)
    return first[inverse]
