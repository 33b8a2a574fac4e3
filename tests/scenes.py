"""Small scenes with contact, and the IPC Toolkit's view of them."""

import json
from pathlib import Path

import ipctk
import numpy as np
from scipy.spatial.transform import Rotation

import retrodict as rd

FLOOR = rd.Plane((0, 0, 0), (0, 1, 0))
DOWN = np.array([0, -9.8, 0])


def box(size=0.1, cells=1, at=(0, 0, 0), turn=(0, 0, 0)):
    """Turned about the middle of its base, which is then at `at`."""
    mesh = rd.Mesh.box(size, cells)
    centred = mesh.points - np.multiply(size, (0.5, 0, 0.5))
    return mesh.with_points(Rotation.from_rotvec(turn).apply(centred) + at)


def joined(*meshes):
    firsts = np.cumsum([0] + [len(mesh.points) for mesh in meshes])
    tets = [mesh.tets + first for mesh, first in zip(meshes, firsts, strict=False)]
    return rd.Mesh(np.concatenate([mesh.points for mesh in meshes]), np.concatenate(tets))


def collision_mesh(mesh):
    faces = np.asfortranarray(mesh.triangles, np.int32)
    return ipctk.CollisionMesh.build_from_full_mesh(columns(mesh.points), ipctk.edges(faces), faces)


def columns(x):
    return np.asfortranarray(x).copy("F")


def intersecting_frames(mesh, x):
    theirs = collision_mesh(mesh)
    return [
        k for k, x in enumerate(x) if ipctk.has_intersections(theirs, theirs.vertices(columns(x)))
    ]


def pairs(mesh, x, distance=1e-3):
    """The toolkit's pairs in contact."""
    theirs, found = collision_mesh(mesh), ipctk.NormalCollisions()
    found.build(theirs, theirs.vertices(columns(x)), distance)
    return found


BLOCK = json.loads(Path(__file__).with_name("block.json").read_text())
GIVEN = {name: BLOCK[name] for name in BLOCK["gradient"]}


def block(p, **options):
    mesh = rd.Mesh.box((0.2, 0.1, 0.1), (2, 1, 1))
    mesh = mesh.with_points(mesh.points + np.array([0, 0.02, 0]))
    body = rd.Solid(mesh, p["young"], p["poisson"], p["density"], order=1, velocity=p["velocity"])
    contact = rd.Contact(1e-3, BLOCK["stiffness"], p["friction"])
    scene = {"dt": 0.01, "frames": 30, "gravity": DOWN, "obstacles": [FLOOR], "contact": contact}
    return rd.simulate(body, **scene | {"method": "euler"} | options)


def block_loss(p, **options):
    return np.mean(np.sum(block(p, **options).x[-1] ** 2, axis=1))
