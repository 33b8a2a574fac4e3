"""Rigid-body modes: whether a body's Dirichlet conditions stop them all.

If not, its stiffness matrix is singular, which a sparse factorisation does not reliably notice.
"""

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from ..errors import SolveError
from .checks import present, some
from .solid import Solid

_FREE = 1e-13  # Of the squared restraint on a motion, relative to the largest.
_MOST_HINGED = 200  # A larger cluster of hinged components is left to the solver.


def check_supports(body: Solid, name: str) -> None:
    """Raise if the body, or a part of it, can move with no strain.

    Tetrahedra that are joined by faces form a component with six rigid motions. A fixed coordinate
    stops one combination of them, and a vertex that two components share is a hinge between them.
    """
    mesh, components = body.mesh, body.mesh.topology.components
    member = sparse.coo_array(
        (np.ones(mesh.tets.size, bool), (mesh.tets.ravel(), np.repeat(components, 4)))
    ).tocsr()
    vertex, component = member.nonzero()
    motions = _rigid_motions(present(body.position)[vertex], component)
    axes = np.arange(motions.shape[0]).reshape(-1, 3)
    tied = axes[np.flatnonzero(vertex[1:] == vertex[:-1])].ravel()
    limits = sparse.vstack([motions[axes[body.fixed[vertex]]], motions[tied] - motions[tied + 3]])
    restraint = (limits.T @ limits).tocsr()

    count, clusters = connected_components(member.T @ member, directed=False)
    for cluster in range(count):
        within = np.flatnonzero(clusters == cluster)
        if len(within) > _MOST_HINGED:
            continue
        columns = (6 * within[:, None] + np.arange(6)).ravel()
        strengths, modes = np.linalg.eigh(restraint[columns][:, columns].toarray())
        free = modes[:, strengths <= _FREE * strengths[-1]].reshape(len(within), 6, -1)
        if free.size:
            loosest = np.argmax(np.sum(free**2, axis=(1, 2)))
            part = np.flatnonzero(components == within[loosest])
            who = name if len(part) == len(components) else f"{name}'s {some('tetrahedron', part)}"
            raise SolveError(
                f"{who} can move rigidly, so there is no single equilibrium: "
                f"{_freedom(free[loosest])}. With `fixed=`, hold at least three vertices that are "
                "not in line, in each part."
            )


def _rigid_motions(points: np.ndarray, component: np.ndarray) -> sparse.csr_array:
    """The points' velocities, as a matrix on three shifts and three turns of each component."""
    counts = np.bincount(component)
    centres = np.stack([np.bincount(component, x) for x in points.T], axis=1) / counts[:, None]
    arms = points - centres[component]
    radii = np.sqrt(np.bincount(component, np.sum(arms**2, axis=1)) / counts)
    arms /= np.where(radii > 0, radii, 1)[component, None]
    blocks = np.zeros((len(points), 3, 6))
    blocks[:, :, :3] = np.eye(3)
    blocks[:, :, 3:] = np.cross(np.eye(3), arms[:, None]).mT
    return sparse.bsr_array((blocks, component, np.arange(len(points) + 1))).tocsr()


def _freedom(modes: np.ndarray) -> str:
    """Words for one component's free motions, given as columns of three shifts and three turns."""
    basis, sizes, _ = np.linalg.svd(modes, full_matrices=False)
    basis = basis[:, sizes > 1e-6]
    if basis.shape[1] == 6:
        return "nothing is fixed"
    slides = [axis for axis, row in zip("xyz", basis, strict=False) if row @ row > 1 - 1e-6]
    ways = [f"slide along {' and '.join(slides)}"] if slides else []
    if basis.shape[1] > len(slides):
        ways.append("turn")
    return f"the supports let it {', and '.join(ways)}"
