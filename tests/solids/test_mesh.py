"""Meshes built from arrays: numbering, orientation, sets and refusals."""

import numpy as np
import pytest
from scipy.spatial import Delaunay
from support import both_modes, close

import retrodict as rd
from retrodict.solids.elements.element import ELEMENTS
from retrodict.solids.mesh.topology import labels

CELL_TYPES = [name for name in ELEMENTS if not name.startswith("line")]
every_type = pytest.mark.parametrize("cell_type", CELL_TYPES)


@pytest.fixture
def beam():
    return rd.Mesh.box((1.0, 0.2, 0.1), (10, 2, 1))


def areas(mesh, triangles):
    a, b, c = mesh.points[triangles.T]
    return np.cross(b - a, c - a) / 2


def test_a_box_is_numbered_with_z_fastest(beam):
    assert beam.points.shape == (66, 3)
    close(beam.points[6 * 7 + 2 * 2 + 1], (0.7, 0.2, 0.1), 1e-15)
    first = [[0, 6, 8, 9], [0, 6, 9, 7], [0, 2, 9, 8], [0, 2, 3, 9], [0, 1, 7, 9], [0, 1, 9, 3]]
    assert beam.tets[:6].tolist() == first
    assert beam.tets[6].tolist() == [2, 8, 10, 11]
    close(beam.volumes, np.full(120, 1e-3 / 6), 1e-13)
    assert beam.groups["xmin"].tolist() == list(range(6))


@pytest.mark.parametrize(
    ("name", "area"), [("xmin", (-0.02, 0, 0)), ("ymax", (0, 0.1, 0)), ("zmin", (0, 0, -0.2))]
)
def test_sides_face_out(beam, name, area):
    close(areas(beam, beam.faces[name]).sum(axis=0), area, atol=1e-15)


def test_any_winding_gives_the_same_closed_surface():
    points = np.random.default_rng(0).random((60, 3))
    tets = Delaunay(points).simplices  # Wound at random.
    mesh = rd.Mesh(points, tets)
    assert np.any(mesh.tets != tets)
    assert np.array_equal(np.sort(mesh.tets), np.sort(tets))
    enclosed = np.sum(areas(mesh, mesh.triangles) * points[mesh.triangles[:, 0]]) / 3
    close(enclosed, mesh.volumes.sum(), 1e-12)


def test_given_faces_are_turned_outward(beam):
    mesh = rd.Mesh(beam.points, beam.tets, faces={"top": beam.faces["zmax"][:, ::-1]})
    assert np.all(areas(mesh, mesh.faces["top"])[:, 2] > 0)
    assert np.array_equal(mesh.groups["top"], beam.groups["zmax"])


def test_a_surface_alone_is_a_mesh_but_no_solid(beam):
    mesh = rd.Mesh(beam.points, triangles=beam.triangles)
    assert mesh.tets.shape == (0, 4)
    assert np.array_equal(mesh.triangles, beam.triangles)
    with pytest.raises(rd.MeshError, match="no tetrahedra"):
        rd.Solid(mesh, 1e6, 0.3, 1000)


def test_a_flat_tetrahedron_is_named(beam):
    with pytest.raises(rd.MeshError, match="no volume in tetrahedron 120: vertices 0, 1, 2 and 3"):
        rd.Mesh(beam.points, np.vstack([beam.tets, [0, 1, 2, 3]]))


def test_a_tangled_tetrahedron_is_named(beam):
    points = beam.points.copy()
    points[64] += (-0.15, 0.01, 0.02)
    inverted = np.flatnonzero(np.linalg.det(np.diff(points[beam.tets], axis=1)) < 0)
    assert inverted.tolist() == [116]
    with pytest.raises(rd.MeshError, match="tangled at tetrahedron 116"):
        rd.Mesh(points, beam.tets)
    with pytest.raises(rd.MeshError, match="turn tetrahedron 116 inside out"):
        beam.with_points(points)


def test_a_repeated_tetrahedron_is_named(beam):
    with pytest.raises(rd.MeshError, match=r"tangled at tetrahedra 50 and 120.*repeated"):
        rd.Mesh(beam.points, np.vstack([beam.tets, beam.tets[50]]))


@pytest.mark.parametrize("index", [66, -1, 2**40, 1.5, np.nan])
def test_an_index_out_of_range_is_named(beam, index):
    tets = beam.tets.astype(type(index))
    tets[7, 2] = index
    with pytest.raises(rd.MeshError, match=f"Row 7 of `cells` refers to vertex {index}"):
        rd.Mesh(beam.points, tets)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda m: rd.Mesh(m.points[:, :1], m.tets), r"in a plane, not \(66, 1\)"),
        (lambda m: rd.Mesh(m.points[:, :2], tets=m.tets), r"need points shaped \(n, 3\)"),
        (lambda m: rd.Mesh(m.points, m.tets, cell_type="quad"), "plane of constant z"),
        (lambda m: rd.Mesh(m.points, m.tets, cell_type="wedge"), "Choose from 'triangle'"),
        (lambda m: rd.Mesh(m.points, m.tets, cell_type="tetra10"), r"shaped \(m, 10\)"),
        (lambda m: rd.Mesh(m.points, m.tets, faces={"a": m.tets}), r"shaped \(m, 3\)"),
        (lambda m: rd.Mesh(m.points, m.tets, faces={"a": [[0, 1, 65]]}).refine(), "no face of"),
        (lambda m: rd.Mesh(m.points, triangles=m.triangles).refine(), "no cells to refine"),
        (lambda m: rd.Mesh(m.points, [[0, 1, 2, 3, 6, 7, 8, 9]]), "hexahedron 0"),
        (lambda m: rd.Mesh(m.points, [[0, 6, 8, 8, 1, 7, 9, 9]]), "collapsed within hexahedron 0"),
        (lambda m: rd.Mesh(m.points[::2, :2], [[0, 1, 2]]), "no area in triangle 0"),
        (lambda m: rd.Mesh.box((1, 1, 1), 2, "quad"), "two positive lengths"),
        (lambda m: rd.Mesh(m.points, m.triangles), "rows of 3 vertices.*triangles="),
        (lambda m: rd.Mesh(m.points, [[0, 1, 2, 6], [0, 1]]), "differ in length"),
        (lambda m: rd.Mesh("beam.msh"), "real numbers"),
        (lambda m: rd.Mesh(np.vstack([m.points, [0, np.nan, 0]]), m.tets), "vertex 66"),
        (lambda m: rd.Mesh(m.points, m.tets, regions={"a": [120]}), "'a'.*tetrahedron 120"),
        (lambda m: m.groups["clamp"], "no group 'clamp'. Choose from 'xmin'"),
        (lambda m: m.regions["core"], "no region 'core'. It has none"),
        (lambda m: rd.Mesh.box((1, -1, 1), 2), "positive lengths"),
        (lambda m: rd.Mesh.box(1, (2, 0, 1)), "positive integers"),
    ],
)
def test_refusals(beam, build, message):
    with pytest.raises(rd.MeshError, match=message):
        build(beam)


def test_volumes_follow_the_points(beam):
    beam.points *= 2
    beam.points[:, 0] *= 3
    close(beam.volumes.sum(), 0.02 * 24)


@both_modes
def test_volume_is_differentiable(mode):
    volume = rd.grad(lambda size: rd.Mesh.box(size, (2, 1, 1)).volumes.sum(), mode=mode)
    close(volume(np.array([2.0, 3.0, 5.0])), (15, 10, 6), 1e-13)


def test_labels_do_not_overflow_on_huge_meshes():
    top = 2**32 - 1
    cells = np.array([[0, 5, 9, top], [top, 9, 0, 5], [1, 5, 9, top], [2, 5, 9, top]])
    keys = labels(cells)
    assert keys[0] == keys[1]
    assert len(set(keys)) == 3


def bent(cell_type):
    """A unit box under a quadratic map, which multiplies volumes by 1 + x."""
    mesh = rd.Mesh.box(1, 2, cell_type)
    return mesh.with_points(mesh.points * (1 + mesh.points[:, :1] * np.eye(mesh.dimension)[1]))


@every_type
def test_the_element_is_inferred_and_any_winding_is_mended(cell_type):
    box = bent(cell_type)
    cells = box.cells.copy()
    cells[::3] = cells[::3, box.element.mirrored]
    points = np.pad(box.points, ((0, 0), (0, 3 - box.dimension)), constant_values=7)
    for given in (box.points, points):
        mesh = rd.Mesh(given, cells, faces={"end": box.faces["xmax"][:, ::-1]})
        assert mesh.cell_type == cell_type
        assert np.array_equal(mesh.points, given)
        assert np.array_equal(mesh.cells, box.cells)
        assert np.array_equal(mesh.faces["end"], box.faces["xmax"])
        assert np.array_equal(mesh.groups["end"], box.groups["xmax"])
        close(mesh.volumes.sum(), 1.5, 1e-13)


@every_type
def test_a_refined_mesh_keeps_its_shape_and_its_sets(cell_type):
    box = bent(cell_type)
    x, y = rd.Mesh.box(1, 2, cell_type).points.T[:2]
    walls = np.flatnonzero((x == 0) | (y == 0))
    mesh = rd.Mesh(box.points, box.cells, faces=box.faces, regions={"a": [1]}, groups={"w": walls})
    finer = mesh.refine()
    close(finer.points[: len(mesh.points)], mesh.points, 0)
    close(finer.volumes.reshape(len(mesh.cells), -1).sum(axis=1), mesh.volumes, 1e-13)
    close(finer.volumes[finer.regions["a"]].sum(), mesh.volumes[1], 1e-13)
    assert len(finer.points) == len(rd.Mesh.box(1, 4, cell_type).points)
    x, y = finer.points.T[:2]
    assert np.array_equal(finer.groups["ymax"], np.flatnonzero(np.isclose(y, 1 + x)))
    assert np.isin(finer.faces["ymax"], finer.groups["ymax"]).all()
    assert len(finer.faces["ymax"]) == 2 ** (mesh.dimension - 1) * len(mesh.faces["ymax"])
    assert np.array_equal(finer.groups["w"], np.flatnonzero((x == 0) | (y == 0)))


def test_tetrahedra_keep_their_shapes_however_often_they_are_refined():
    def longest_edge(mesh):
        x = mesh.points[mesh.cells]
        return np.linalg.norm(x[:, None] - x[:, :, None], axis=3).max()

    meshes = [rd.Mesh(np.random.default_rng(0).random((4, 3)), [range(4)]).refine()]
    meshes.append(meshes[0].refine().refine().refine())
    close(8 * longest_edge(meshes[1]), longest_edge(meshes[0]), 1e-12)


@both_modes
def test_refinement_is_differentiable(mode):
    volume = rd.grad(lambda s: rd.Mesh.box(s, 1, "quad8").refine().volumes.sum(), mode=mode)
    close(volume(np.array([2.0, 3.0])), (3, 2), 1e-13)


def test_second_order_cells_must_share_their_nodes():
    mesh = rd.Mesh.box(1, 1, "triangle6")
    cells = mesh.cells.copy()
    cells[1, 3] = 9
    with pytest.raises(rd.MeshError, match="triangles 0 and 1 share the corners of a face"):
        rd.Mesh(np.vstack([mesh.points, [0.5, 0.5]]), cells)


def test_a_second_order_face_may_be_listed_with_all_its_nodes():
    box = rd.Mesh.box(1, 1, "hexahedron20")
    mesh = rd.Mesh(box.points, box.cells, faces={"top": box.cells[:, [4, 5, 6, 7, 12, 13, 14, 15]]})
    assert np.array_equal(mesh.faces["top"], box.faces["zmax"])
    assert len(mesh.groups["top"]) == 8
