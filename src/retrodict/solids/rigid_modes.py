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

    Cells that are joined by faces form a component with six rigid motions, or three in a plane. A
    fixed coordinate stops one combination of them, and a vertex that two components share is a
    hinge between them.
    """
    space, components = body.space, body.mesh.topology.components
    cells, d = space.geometry_cells, body.mesh.dimension
    places = cells.ravel(), np.repeat(components, cells.shape[1])
    member = sparse.coo_array((np.ones(cells.size, bool), places)).tocsr()
    vertex, component = member.nonzero()
    motions = _rigid_motions(present(body.position)[vertex, :d], component)
    each = d * (d + 1) // 2
    axes = np.arange(motions.shape[0]).reshape(-1, d)
    tied = axes[np.flatnonzero(vertex[1:] == vertex[:-1])].ravel()
    limits = sparse.vstack([motions[axes[body.fixed[vertex]]], motions[tied] - motions[tied + d]])
    restraint = (limits.T @ limits).tocsr()

    count, clusters = connected_components(member.T @ member, directed=False)
    for cluster in range(count):
        within = np.flatnonzero(clusters == cluster)
        if len(within) > _MOST_HINGED:
            continue
        columns = (each * within[:, None] + np.arange(each)).ravel()
        strengths, modes = np.linalg.eigh(restraint[columns][:, columns].toarray())
        free = modes[:, strengths <= _FREE * strengths[-1]].reshape(len(within), each, -1)
        if free.size:
            loosest = np.argmax(np.sum(free**2, axis=(1, 2)))
            part = np.flatnonzero(components == within[loosest])
            loose = some(space.element.shape.name, part)
            who = name if len(part) == len(components) else f"{name}'s {loose}"
            enough = "three vertices that are not in line" if d == 3 else "two vertices"
            raise SolveError(
                f"{who} can move rigidly, so there is no single equilibrium: "
                f"{_freedom(free[loosest], d)}. With `fixed=`, hold at least {enough}, in each "
                "part."
            )


def _rigid_motions(points: np.ndarray, component: np.ndarray) -> sparse.csr_array:
    """The points' velocities, as a matrix on the shifts and the turns of each component."""
    counts = np.bincount(component)
    centres = np.stack([np.bincount(component, x) for x in points.T], axis=1) / counts[:, None]
    arms = points - centres[component]
    radii = np.sqrt(np.bincount(component, np.sum(arms**2, axis=1)) / counts)
    arms /= np.where(radii > 0, radii, 1)[component, None]
    d = points.shape[1]
    turns = np.cross(np.eye(3), np.pad(arms, ((0, 0), (0, 3 - d)))[:, None]).mT
    turns = turns if d == 3 else turns[:, :2, 2:]
    blocks = np.concatenate([np.broadcast_to(np.eye(d), (len(points), d, d)), turns], axis=2)
    return sparse.bsr_array((blocks, component, np.arange(len(points) + 1))).tocsr()


def _freedom(modes: np.ndarray, d: int) -> str:
    """Words for one component's free motions, given as columns of d shifts and then the turns."""
    basis, sizes, _ = np.linalg.svd(modes, full_matrices=False)
    basis = basis[:, sizes > 1e-6]
    if basis.shape[1] == len(basis):
        return "nothing is fixed"
    slides = [axis for axis, row in zip("xyz"[:d], basis, strict=False) if row @ row > 1 - 1e-6]
    ways = [f"slide along {' and '.join(slides)}"] if slides else []
    if basis.shape[1] > len(slides):
        ways.append("turn")
    return f"the supports let it {', and '.join(ways)}"
