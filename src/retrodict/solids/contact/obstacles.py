"""Obstacles: `rd.Plane`, and meshes that stay where they are."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from ...errors import DataError
from ..checks import vector
from ..mesh.mesh import Mesh


class Plane:
    """An endless obstacle through `point`. Bodies stay on the side that `normal` points to."""

    def __init__(self, point: ArrayLike, normal: ArrayLike) -> None:
        self.point, n = vector(point, "point"), vector(normal, "normal")
        if not np.any(n != 0):
            raise DataError("A plane's `normal` cannot be zero. For a floor, give (0, 1, 0).")
        n = n / np.abs(n).max()
        self.normal = n / np.sqrt(n @ n)

    def __repr__(self) -> str:
        return f"Plane(point={self.point}, normal={self.normal})"


def shifted(obstacle: Plane | Mesh, offset: np.ndarray) -> Plane | Mesh:
    if not offset.any():
        return obstacle
    if isinstance(obstacle, Plane):
        return Plane(obstacle.point + offset, obstacle.normal)
    return obstacle.with_points(obstacle.points + offset[: obstacle.points.shape[1]])


def listed(obstacles: Plane | Mesh | Sequence[Plane | Mesh]) -> tuple[Plane | Mesh, ...]:
    """Checked, from one obstacle or several."""
    given = tuple(obstacles) if isinstance(obstacles, list | tuple) else (obstacles,)
    for obstacle in given:
        if not isinstance(obstacle, Plane | Mesh):
            raise DataError(
                f"An obstacle is an rd.Plane or an rd.Mesh, not {obstacle!r:.60}. One that moves "
                "is an rd.Solid that is wholly fixed, and belongs among the bodies."
            )
    return given
