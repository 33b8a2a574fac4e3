"""Choosing a file's reader, and naming the file in whatever goes wrong.

`meshio.read` is avoided because it ends the process when it cannot parse a file.
"""

import os
from collections.abc import Callable
from pathlib import Path

from ....errors import MeshError
from .abaqus.deck import read_abaqus
from .contents import M, MeshContents, build_mesh, unsolvable
from .gmsh import read_gmsh
from .medit import read_medit, read_medit_binary
from .tetgen import read_tetgen
from .vtk import read_vtk, read_vtu

_READERS: dict[str, tuple[str, Callable[[Path], MeshContents]]] = {
    ".msh": ("Gmsh", read_gmsh),
    ".inp": ("Abaqus", read_abaqus),
    ".node": ("TetGen", read_tetgen),
    ".ele": ("TetGen", read_tetgen),
    ".mesh": ("MEDIT", read_medit),
    ".meshb": ("MEDIT", read_medit_binary),
    ".vtu": ("VTU", read_vtu),
    ".vtk": ("VTK", read_vtk),
}
# meshio reads these cells, but then fails to look up their dimension.
_WITHOUT_DIMENSION = ("wedge15", "pyramid13", "pixel")


def read(name: str | os.PathLike[str], kind: Callable[..., M]) -> M:
    if not isinstance(name, str | os.PathLike):
        raise MeshError(f"Mesh.read takes the path of a file, not {name!r:.60}.")
    path = Path(name).expanduser()
    try:
        return build_mesh(_contents(path), kind)
    except MeshError as error:
        raise MeshError(f"{path}: {error}") from error.__cause__
    except OSError as error:
        raise MeshError(f"Cannot read {error.filename or path}: {error.strerror}.") from None


def _contents(path: Path) -> MeshContents:
    if not path.stat().st_size:
        raise MeshError("The file is empty.")
    if path.suffix.lower() not in _READERS:
        raise MeshError(
            f"Meshes are read from {', '.join(_READERS)} files. Convert any other with "
            "`meshio convert`; fill a surface with Gmsh or TetGen."
        )
    title, reader = _READERS[path.suffix.lower()]
    try:
        return reader(path)
    except (MeshError, OSError, Warning):
        raise
    except Exception as error:  # A parser fails in any way at all on a damaged file.
        if isinstance(error, KeyError) and error.args[0] in _WITHOUT_DIMENSION:
            raise unsolvable(f"some of type {error.args[0]}") from None
        cause = f" ({type(error).__name__}: {str(error)[:120]})" if str(error) else ""
        raise MeshError(
            f"The file is truncated, damaged or not in {title} format{cause}. Export it again."
        ) from error
