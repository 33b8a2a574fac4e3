"""Stress recovery: from quadrature points to vertices, by extrapolation and nodal averaging.

In each cell, the linear element is fitted to the values at the points, by least squares. Each
vertex then takes the mean of what its cells give there.
"""

from collections.abc import Callable

import numpy as np

from ...energy.assembly.connectivity import Basis
from ...energy.fields import Connectivity, Field, Gathered, operand
from ...energy.terms import EnergyTerm, TracedEnergy, evaluate
from ...graph.graph import Floats, Indices
from ..checks import present
from ..materials.tensors import deviator
from ..terms import PlacedBody, point_arguments

_SCALARS = ("plastic_strain",)
_UPPER = np.triu_indices(3)
_SYMMETRIC = np.array([[0, 1, 2], [1, 3, 4], [2, 4, 5]])  # Each entry's place among those.


def recovered(placed: PlacedBody, unknown: Floats, name: str) -> Floats:
    """The "strain", "stress" or "plastic_strain" at each vertex, in each frame of the unknown."""
    mesh = placed.body.mesh
    points, weights = placed.body.space.quadrature
    linear = mesh.element.of_order(1)
    table = np.ones((1, len(mesh.element.nodes)))
    if len(points) > 1:
        basis = linear.basis(points)
        fit = np.linalg.solve(basis.T * weights @ basis, basis.T * weights)
        table = (linear.basis(mesh.element.nodes) @ fit).T
    counts = np.bincount(mesh.cells.ravel(), minlength=len(mesh.points))
    sums = _summed(placed, unknown, name, mesh.cells, table, len(counts))
    means = sums / np.maximum(counts, 1)[:, None]
    # Beside a plastic zone, extrapolation undershoots.
    return np.maximum(means[..., 0], 0) if name in _SCALARS else means[..., _SYMMETRIC]


def cell_means(placed: PlacedBody, unknown: Floats, name: str) -> Floats:
    """The "strain" or "stress" of each cell, averaged over the reference cell."""
    space = placed.body.space
    weights, cells = space.quadrature.weights, np.arange(len(space.cells))
    table = weights[:, None] / weights.sum()
    return _summed(placed, unknown, name, cells, table, len(cells))[..., _SYMMETRIC]


def von_mises(stress: Floats) -> Floats:
    return np.sqrt(1.5 * np.sum(deviator(stress) ** 2, axis=(-2, -1)))


def _summed(
    placed: PlacedBody, unknown: Floats, name: str, rows: Indices, table: Floats, count: int
) -> Floats:
    """For each of `count` rows, the sum of the points' values with the weights of `table`.

    That is how forces are assembled, so the values are given as forces on a field of those rows.
    """
    formula: Callable[..., Floats] = getattr(placed.body.continuum, name)

    def values(_: Floats, *arguments: Floats) -> Floats:
        return -formula(*arguments)[None if name in _SCALARS else _UPPER]

    frames = unknown.reshape(-1, *unknown.shape[-2:])
    width = 1 if name in _SCALARS else 6
    u, sums = Field(present(frames[0])), Field(np.zeros((count, width)))
    target = Gathered(sums, Connectivity(rows[placed.order]), Basis(table))
    term = EnergyTerm(values, (target, *point_arguments(placed, u)), conservative=False)
    traced = TracedEnergy([term], sums, u)
    assembly, (zeros, _, *others) = traced.assembly.gradient(0), traced.operands
    each = [evaluate(assembly, [zeros, operand(frame), *others]) for frame in frames]
    return np.stack(each).reshape(*unknown.shape[:-2], count, width)
