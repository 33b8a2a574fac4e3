"""Standard problems at default settings, against closed forms and converged references.

The computed references are from scikit-fem, on graded meshes of 27-node bricks or 9-node
quadrilaterals, and their gradients are central differences.
"""

import numpy as np
import pytest
from solid_problems import (
    cantilever,
    cook,
    cylinder,
    deflection,
    hertz,
    mapped,
    pad,
    pad_stiffness,
    ring,
    sphere,
    thick_plate,
)
from support import both_modes, close

import retrodict as rd
from retrodict.solids.output.recovery import cell_means

in_space = pytest.mark.parametrize("cell_type", ["tetra", "hexahedron"])
in_a_plane = pytest.mark.parametrize("cell_type", ["triangle", "quad"])


@in_space
def test_a_cantilever(cell_type):
    tip = rd.value_and_grad(lambda E, depth: deflection(cell_type, E=E, depth=depth), (0, 1))
    value, slopes = tip(210e3, 10.0)
    close([value, *slopes], (0.1907, -0.1907 / 210e3, -0.0569), 0.005)
    assert abs(cantilever(cell_type).at((100, 5, 5))[1]) < 1e-3 * value


def test_the_modulus_that_is_fitted_to_a_cantilever():
    def model(load, E=1e5):
        return load / 100 * deflection("tetra", E=E)

    result = rd.fit(model, {"load": [100, 200], "tip": [0.1907, 0.3814]}, sigma=1e-4)
    close(result.params["E"], 210e3, 0.005)


@in_a_plane
def test_cooks_membrane(cell_type):
    close(cook(cell_type, "stress", 1, 1 / 3, 1), (23.97, 25.19), 0.01)
    close(cook(cell_type, "strain", 250, 0.4999, 100), (7.405, 7.771), 0.015)
    close(rd.grad(lambda nu: cook(cell_type, "stress", 1, nu, 1)[0])(1 / 3), 1.64, 0.1)
    close(rd.grad(lambda nu: cook(cell_type, "strain", 250, nu, 100)[0])(0.4999), -9.21, 0.05)


@pytest.mark.parametrize(
    ("cell_type", "cells"),
    [("tetra", (8, 12, 4)), ("hexahedron", (8, 12, 4)), ("hexahedron20", (6, 8, 4))],
)
def test_nafems_le10(cell_type, cells):
    stress = rd.value_and_grad(lambda p: thick_plate(cell_type, cells, 210e3 * p[0], p[1]))
    close(np.hstack(stress(np.ones(2))), (-5.38, 0, -5.38), 0.03, 1e-8)


@pytest.mark.parametrize("cell_type", ["triangle", "quad", "tetra", "hexahedron"])
@pytest.mark.parametrize("nu", [0.3, 0.499])
def test_lames_cylinder(cell_type, nu):
    def exact(p):
        nu, b = p
        return (1 + nu) * 1e4 * ((1 - 2 * nu) * 100 + b**2 / 100) / (210e3 * (b**2 - 1e4))

    ours = rd.value_and_grad(lambda p: cylinder(cell_type, *p).u[0, 0])([nu, 200.0])
    close(np.hstack(ours), np.hstack(rd.value_and_grad(exact)([nu, 200.0])), 0.01)
    state = cylinder(cell_type, nu)
    for stress in (state.stress, cell_means(state._scene.placed[0], state._unknown, "stress")):
        close(np.trace(stress, axis1=1, axis2=2) / 3, 2 * (1 + nu) / 9, 0.05)
    close(state.stress[0, 1, 1], 5 / 3, 0.01)
    close(state.at((100, 100, 5), "stress")[0, 1], -2 / 3, 0.01)


@pytest.mark.parametrize("cell_type", ["tetra", pytest.param("hexahedron", marks=pytest.mark.slow)])
def test_a_bonded_pad(cell_type):
    stiffness = rd.value_and_grad(lambda nu: pad_stiffness(cell_type, nu))
    values, slopes = np.transpose([stiffness(nu) for nu in (0.45, 0.499, 0.4999)])
    close(values, (57.69, 66.6, 66.9), 0.03)
    close(slopes[:2], (141, 237), 0.1)
    close(pad(cell_type, 0.499).at((20, 10, 5))[0], 0.0768, 0.02)


@in_space
def test_a_rubber_sphere(cell_type):
    stretch, slopes = rd.value_and_grad(lambda p: sphere(cell_type, *p, 5))([0.15, 1, 12.0])
    close([stretch - 1, *slopes], (0.13619, 1.5060, -0.22590, -0.088097), 0.01)


@pytest.mark.slow
def test_a_rubber_sphere_has_no_equilibrium_above_its_limit_pressure():
    with pytest.raises(rd.SolveError, match=r"beyond (89|90)\..% of the load"):
        sphere("hexahedron27", 0.25, cells=2)


def test_hertz_contact():
    force, slopes = rd.value_and_grad(hertz, (0, 1))(0.02, 1000.0)
    close([force, *slopes], (13.40, 1013, 13.40 / 1000), 0.02)


@pytest.mark.parametrize(
    ("cell_type", "order"),
    [("triangle", 1), ("quad", 1), ("triangle6", 2), ("quad8", 2), ("quad9", 2)],
)
def test_the_observed_order(cell_type, order):
    def error(cells):
        mesh = ring(cells, cell_type)
        loads = {"fixed": {"ymin": "y", "ymax": "x"}, "pressure": {"xmin": 3}}
        state = rd.equilibrium(
            rd.Solid(mesh, 1, 0, 0, "linear", order=order, plane="strain", **loads)
        )
        r, t = np.random.default_rng(0).uniform((1.1, 0), (1.9, 1.5), (400, 2)).T
        rays = np.stack([np.cos(t), np.sin(t)], axis=1)
        return np.linalg.norm(state.at(r[:, None] * rays) - (r + 4 / r)[:, None] * rays)

    close(np.log2(error(8) / error(16)), order + 1, 0, 0.25)


@pytest.mark.parametrize("cell_type", ["tetra", "tetra10", "hexahedron", "hexahedron20"])
@pytest.mark.parametrize("order", [1, 2])
def test_the_patch_test(cell_type, order):
    box = rd.Mesh.box(1, 2, cell_type)
    inner = np.all((box.points > 0) & (box.points < 1), axis=1)
    noise = np.random.default_rng(0).uniform(-0.02, 0.02, box.points.shape) * inner[:, None]
    mesh, H = box.with_points(box.points + noise), np.arange(9).reshape(3, 3) * 1e-3
    held = {"fixed": list(box.faces), "displacement": mesh.points @ H.T}
    state = rd.equilibrium(rd.Solid(mesh, 2.5, 0.25, 0, "linear", order=order, **held))
    close(state.strain - (H + H.T) / 2, 0, 0, 1e-14)
    close(state.stress - (H + H.T + np.trace(H) * np.eye(3)), 0, 0, 1e-14)
    close(state.at((0.3, 0.6, 0.45)), H @ (0.3, 0.6, 0.45), 1e-12)


@pytest.mark.parametrize("material", ["stable-neo-hookean", "neo-hookean", "linear"])
def test_one_newton_on_steel_in_map_coordinates(material):
    box = rd.Mesh.box((1, 0.25, 0.125), (4, 1, 1))
    mesh, forces = box.with_points(box.points + 5e6), np.zeros(box.points.shape)
    forces[mesh.groups["xmax"], 0] = np.bincount(mesh.faces["xmax"].ravel())[-4:] / 6
    state = rd.equilibrium(rd.Solid(mesh, 2e11, 0, 7800, material, fixed="xmin", forces=forces))
    close(state.reactions[:, 0].sum(), -1, 1e-9)
    close(state.stress[:, 0, 0], 32, 1e-8)
    close(state.u[:, 0], box.points[:, 0] * 32 / 2e11, 1e-8)


def test_the_linear_material_is_linear_under_pressure():
    def bent(p):
        mesh = rd.Mesh.box((4, 1, 1), (2, 1, 1))
        return rd.equilibrium(
            rd.Solid(mesh, 1, 0.3, 0, "linear", fixed="xmin", pressure={"zmax": p})
        )

    close(bent(1).u, 1e6 * bent(1e-6).u, 1e-9, 1e-9)
    assert bent(1).stats.factorisations == 1


@both_modes
@pytest.mark.parametrize(("plane", "nu"), [("stress", 0.3), ("strain", 0.44)])
def test_taylor_for_what_is_measured(mode, plane, nu):
    def measured(p):
        mesh = mapped((2, 1), "quad", lambda x, y: (2 * x, y + p[0] * x * y)).refine()
        loads = {"traction": {"xmax": (0, p[1])}, "pressure": {"ymax": p[2]}}
        body = rd.Solid(mesh, 1, p[3], 0, plane=plane, thickness=p[4], fixed="xmin", **loads)
        state = rd.equilibrium(body)
        fields = state.stress[3], state.strain[4], state.at((p[5], 0.3)), state.reactions[0]
        fields += (state.at((p[5], 0.3), "stress"),)
        return np.concatenate([field.ravel() for field in fields])

    p, step = np.array([0.2, 0.02, 0.005, nu, 2, 1.3]), 1e-6 * np.array([1, 0.1, -0.1, 1, 3, 2])
    change = (measured(p + step) - measured(p - step)) / 2
    close(rd.jacobian(measured, mode=mode)(p) @ step, change, 1e-6, 1e-14)


def test_a_point_outside_is_refused():
    with pytest.raises(rd.DataError, match="outside the mesh in row 1"):
        cantilever("tetra", (2, 1, 1)).at([(50, 5, 5), (50, 5, 15)])
