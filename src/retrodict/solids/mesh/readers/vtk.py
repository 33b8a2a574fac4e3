"""VTK's XML unstructured grids. They have no sets, so arrays of integer labels stand for them."""

from pathlib import Path

import meshio
import numpy as np

from ....errors import MeshError
from .contents import MeshContents, truncated

_MOST_LABELS = 256  # An array with more values than this numbers things, and does not group them.


def read_vtu(path: Path) -> MeshContents:
    content = path.read_bytes()
    if b"<VTKFile" in content and b"</VTKFile>" not in content:
        raise truncated("<VTKFile> is not closed")
    if content.count(b"<Piece ") > 1:  # meshio would keep the cells of the last one only.
        raise MeshError("The grid is in several pieces. Join them with ParaView's Merge Blocks.")
    grid = meshio.vtu.read(str(path))
    contents = MeshContents(grid.points, grid.cells)
    for name, values in grid.point_data.items():
        for label in _labels(values):
            contents.name_points(f"{name} {label}", np.flatnonzero(values == label))
    for name, arrays in grid.cell_data.items():
        for label in _labels(np.concatenate(arrays)):
            for block, values in zip(grid.cells, arrays, strict=True):
                contents.name_cells(f"{name} {label}", block, values.ravel() == label)
    return contents


def _labels(values: np.ndarray) -> list[int]:
    if values.dtype.kind not in "iu" or values.size != len(values):
        return []
    labels = np.unique(values).tolist()
    return labels if len(labels) <= _MOST_LABELS else []
