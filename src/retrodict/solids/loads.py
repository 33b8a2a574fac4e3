"""Consistent nodal loads: the forces on the nodes that do the same work as a distributed load.

These are the dead loads, which do not depend on the displacement, so they are integrated once.
"""

import numpy as np

from ..graph.graph import ZERO, Floats, Indices
from ..trace.array import Traced, concrete, has_traced
from .conditions import FaceLoad, LoadCase
from .discretisation import Discretisation
from .elements.element import Element
from .elements.shapes import Quadrature, quadrature
from .materials.tensors import normals
from .solid import Solid

_UNLOADED = 1e-6  # Of the largest vertex force.
_MOST_PATCHES = 64  # A surface with more is taken for a rough one, with no edges between loads.
_RIDGE = 1e-5


def face_quadrature(face: Element) -> Quadrature:
    """A rule that is exact for a pressure, however the face deforms."""
    return quadrature(face.shape, 3 * face.order - 1 - face.shape.is_simplex)


def dead_loads(body: Solid, case: LoadCase, gravity: Floats | None = None) -> Floats | None:
    """The force on each node, or None if there is no such load."""
    space, parts = body.space, []
    if gravity is not None and (has_traced(gravity) or gravity.any()):
        masses = np.reshape(body.density, (-1, 1)) * space.integrals(1)
        parts.append(space.summed(space.cells, masses)[:, None] * gravity)
    for faces, traction in case.traction.values():
        nodes, basis, areas = _faces(space, faces)
        shares = np.linalg.norm(areas, axis=2) @ basis
        parts.append(space.summed(nodes, shares[:, :, None] * traction[:, None]))
    for faces, pressure in case.pressure.values() if body.continuum.material.small_strain else ():
        nodes, basis, areas = _faces(space, faces)
        parts.append(space.summed(nodes, -pressure[:, None, None] * (basis.T @ areas)))
    parts = [body.thickness * part for part in parts]
    if case.forces is not None:
        parts.append(_vertex_forces(space, case.forces))
    return sum(parts[1:], parts[0]) if parts else None


def follower_loads(body: Solid, case: LoadCase) -> dict[str, FaceLoad]:
    """The pressures that follow the surface, which are no dead loads."""
    return {} if body.continuum.material.small_strain else case.pressure


def _faces(space: Discretisation, faces: Indices) -> tuple[Indices, Floats, Floats]:
    """Their nodes, the basis at their quadrature points, and each point's vector area at rest."""
    face, geometry = space.element.face, space.geometry.face
    nodes = space.surface[faces]
    points, weights = face_quadrature(face)
    tangents = geometry.tangents(space.points[nodes[:, : len(geometry.nodes)]], points)
    return nodes, face.basis(points), weights[:, None] * normals(tangents)


def _vertex_forces(space: Discretisation, forces: Floats) -> Floats:
    """Forces on all vertices of a face stand for a traction, of which added nodes take a part.

    That part is taken from the vertices, so that the sum and the moment of the forces are kept.
    """
    nodal, own = space.forces_on_nodes(forces), len(space.geometry.face.nodes)
    if own == len(space.element.face.nodes):
        return nodal
    surface = space.surface[:, :own]
    if not len(faces := np.flatnonzero(_loaded(forces)[surface].all(axis=1))):
        return nodal
    nodes, basis, areas = _faces(space, faces)
    areas = np.linalg.norm(areas, axis=2)
    vertex_basis = space.geometry.face.basis(face_quadrature(space.element.face).points)
    patches = space.mesh.patches()[faces]
    traction = vertex_basis @ _tractions(forces, nodes[:, :own], areas @ vertex_basis, patches)
    added = space.summed(nodes[:, own:], basis[:, own:].T @ (areas[:, :, None] * traction))
    taken = space.forces_on_vertices(added, np.bincount(nodes.ravel(), minlength=space.count) > 0)
    return nodal + added - space.forces_on_nodes(taken)


def _loaded(forces: Floats) -> np.ndarray:
    """Which vertices have a force. A load that is differentiated at zero has those that may."""
    sizes = np.abs(forces).max(axis=1)
    loaded = concrete(sizes > _UNLOADED * sizes.max())
    if isinstance(forces, Traced) and not loaded.any():
        return (forces.array != ZERO).any(axis=1)
    return loaded


def _tractions(forces: Floats, faces: Indices, shares: Floats, patches: Indices) -> Floats:
    """At each face's vertices, the traction that their forces stand for.

    It is each vertex's force over its `shares` of the faces' areas. But tractions may jump at a
    crease, so first a uniform one is fitted to each patch, by least squares.
    """
    vertices, faces = np.unique(faces, return_inverse=True)
    labels, patches = np.unique(patches, return_inverse=True)
    faces, left, count = faces.reshape(shares.shape), forces[vertices], len(labels)
    uniform = np.zeros((count, forces.shape[1]))
    if 1 < count <= _MOST_PATCHES:
        places = (faces * count + patches[:, None]).ravel()
        A = np.bincount(places, shares.ravel(), len(vertices) * count).reshape(-1, count)
        # On a coarse mesh the fit may have many answers. Iterated Tikhonov gives the least.
        normal = (A.T @ A) * (1 + _RIDGE * np.eye(count))
        for _ in range(3):
            uniform = uniform + np.linalg.solve(normal, A.T @ (left - A @ uniform))
        left = left - A @ uniform
    areas = np.bincount(faces.ravel(), shares.ravel())
    return uniform[patches, None] + (left / areas[:, None])[faces]
