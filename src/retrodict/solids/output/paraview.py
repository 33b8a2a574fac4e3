"""Files for ParaView: a .vtu grid for each state, with its stresses, and a .pvd for a run."""

import os
from collections.abc import Sequence
from pathlib import Path
from xml.etree import ElementTree

import numpy as np

from ...energy.energy import Energy
from ...energy.fields import Field
from ...errors import DataError
from ...graph.graph import Floats
from ...runtime.files import replacing
from ...trace.python.adapt import adapt
from ...trace.tape import suspended
from ..checks import present
from ..materials.hyperelastic import lame, linear
from ..solid import Solid

Where = str | os.PathLike[str]  # A path.


def write_state(path: Where, bodies: Sequence[Solid], x: Floats, reactions: Floats) -> None:
    import meshio

    if Path(path).suffix.lower() != ".vtu":
        raise DataError(f"Cannot write {path}: ParaView needs the name to end in .vtu.")
    x, first = present(x), 0
    tets, records = [], []
    for number, body in enumerate(bodies):
        count = len(body.mesh.tets)
        record = {
            name: np.broadcast_to(present(getattr(body, name)), count)
            for name in ("young", "poisson", "density")
        }
        stress = _cauchy_stress(body, x[first:], record["young"], record["poisson"])
        deviator = stress - np.trace(stress, axis1=1, axis2=2)[:, None, None] / 3 * np.eye(3)
        record["stress"] = stress.reshape(count, 9)
        record["von_mises"] = np.sqrt(1.5 * np.sum(deviator**2, axis=(1, 2)))
        record["body"] = np.full(count, number)
        records.append(record)
        tets.append(body.mesh.tets + first)
        first += len(body.position)
    rest = np.concatenate([present(body.mesh.points) for body in bodies])
    grid = meshio.Mesh(
        x,
        [("tetra", np.concatenate(tets))],
        point_data={"displacement": x - rest, "reactions": present(reactions)},
        cell_data={name: [np.concatenate([r[name] for r in records])] for name in records[0]},
    )
    with replacing(path) as temporary:
        meshio.vtu.write(temporary, grid)


def write_run(
    path: Where, bodies: Sequence[Solid], times: Floats, x: Floats, reactions: Floats
) -> Path:
    """A folder of frames, and beside it the collection that lists them, which is written last."""
    path = Path(path).expanduser()
    if path.suffix.lower() not in ("", ".pvd", ".vtu") or not path.stem:
        raise DataError(f"Cannot write {path}: for ParaView, the name of a run ends in .pvd.")
    root = ElementTree.Element("VTKFile", type="Collection", version="0.1")
    collection = ElementTree.SubElement(root, "Collection")
    for frame, time in enumerate(present(times)):
        name = f"{path.stem}_frames/{frame:0{len(str(len(times) - 1))}}.vtu"
        write_state(path.parent / name, bodies, x[frame], reactions[frame])
        ElementTree.SubElement(collection, "DataSet", timestep=str(time), file=name)
    with replacing(path.with_suffix(".pvd")) as temporary:
        ElementTree.ElementTree(root).write(temporary, "utf-8", xml_declaration=True)
    return path.with_suffix(".pvd")


def _cauchy_stress(body: Solid, x: np.ndarray, E: np.ndarray, nu: np.ndarray) -> np.ndarray:
    """σ = P Fᵀ / J in each tetrahedron, where P = ∂Ψ/∂F. The linear theory has σ = P."""

    def psi(F: Floats, E: float, nu: float) -> float:
        return adapt(body.material)(F.reshape(3, 3), *lame(E, nu))

    corners = np.stack([x[body.mesh.tets], present(body.mesh.points)[body.mesh.tets]])
    Ds, Dm = (corners[:, :, 1:] - corners[:, :, :1]).mT
    F = Ds @ np.linalg.inv(Dm)
    with suspended():
        field = Field(F.reshape(-1, 9))
        P = Energy(psi, field, Field(E), Field(nu)).gradient(field).reshape(F.shape)
    return P if body.material is linear else P @ F.mT / np.linalg.det(F)[:, None, None]
