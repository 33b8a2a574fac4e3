"""Files for ParaView: a .vtu grid for each state, with its stresses, and a .pvd for a run."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from xml.etree import ElementTree

import numpy as np

from ...errors import DataError
from ...graph.graph import Floats
from ...runtime.files import replacing
from ..checks import present
from ..scene import Scene
from .recovery import cell_means, von_mises

Where = str | os.PathLike[str]  # A path.


def write_state(path: Where, scene: Scene, unknown: Floats, data: Mapping[str, Floats]) -> None:
    """The meshes' own cells, deformed. `data` is by vertex, and has the displacement."""
    if Path(path).suffix.lower() != ".vtu":
        raise DataError(f"Cannot write {path}: ParaView needs the name to end in .vtu.")
    _write_grid(
        path, scene, data, [cell_means(placed, unknown, "stress") for placed in scene.placed]
    )


def _write_grid(
    path: Where, scene: Scene, data: Mapping[str, Floats], stresses: Sequence[Floats]
) -> None:
    import meshio

    blocks, records, first = [], [], 0
    for number, (body, stress) in enumerate(zip(scene.bodies, stresses, strict=True)):
        record = {
            name: np.broadcast_to(present(getattr(body, name)), len(stress))
            for name in ("young", "poisson", "density")
        }
        record |= {"stress": stress.reshape(-1, 9), "von_mises": von_mises(stress)}
        records.append(record | {"body": np.full(len(stress), number)})
        blocks.append((body.mesh.cell_type, body.mesh.cells + first))
        first += body.space.vertices
    rest = np.concatenate([present(body.mesh.points) for body in scene.bodies])
    grid = meshio.Mesh(
        _components(rest + data["displacement"]),
        blocks,
        point_data={name: _components(values) for name, values in data.items()},
        cell_data={name: [record[name] for record in records] for name in records[0]},
    )
    with replacing(path) as temporary:
        meshio.vtu.write(temporary, grid)


def _components(values: Floats) -> Floats:
    """In VTK a vector has three, even in a plane, and a tensor nine."""
    if values.ndim == 2:
        return np.pad(values, ((0, 0), (0, 3 - values.shape[1])))
    return values.reshape(-1, 9) if values.ndim == 3 else values


def write_run(
    path: Where, scene: Scene, times: Floats, unknown: Floats, data: Mapping[str, Floats]
) -> Path:
    """A folder of frames, and beside it the collection that lists them, which is written last."""
    path = Path(path).expanduser()
    if path.suffix.lower() not in ("", ".pvd", ".vtu") or not path.stem:
        raise DataError(f"Cannot write {path}: for ParaView, the name of a run ends in .pvd.")
    root = ElementTree.Element("VTKFile", type="Collection", version="0.1")
    collection = ElementTree.SubElement(root, "Collection")
    stresses = [cell_means(placed, unknown, "stress") for placed in scene.placed]
    for frame, time in enumerate(times):
        name = f"{path.stem}_frames/{frame:0{len(str(len(times) - 1))}}.vtu"
        now = {key: values[frame] for key, values in data.items()}
        _write_grid(path.parent / name, scene, now, [stress[frame] for stress in stresses])
        ElementTree.SubElement(collection, "DataSet", timestep=str(time), file=name)
    with replacing(path.with_suffix(".pvd")) as temporary:
        ElementTree.ElementTree(root).write(temporary, "utf-8", xml_declaration=True)
    return path.with_suffix(".pvd")
