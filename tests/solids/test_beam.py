"""The hanging beam against its reference, and the ways in which other tools fail on it."""

import json
from pathlib import Path

import numpy as np
import pytest
from support import both_modes, close, differences

import retrodict as rd

REFERENCE = json.loads(Path(__file__).with_name("beam.json").read_text())
THETA, POSITIONS = np.array(REFERENCE["theta"]), np.array(REFERENCE["positions"])
BEAM = rd.Mesh.box((1.0, 0.2, 0.1), (10, 2, 1))
G = np.array([0, 0, -9.81])


def hang(E=1e6, rho=1000.0, nu=0.3, mesh=BEAM, gravity=G, fixed=range(6), **options):
    body = rd.Solid(mesh, E, nu, rho, "neo-hookean", order=1, fixed=fixed, **options)
    return rd.equilibrium(body, gravity=gravity)


def misfit(state, length=1.0):
    return 100 * np.sum((state.x[63] / length - REFERENCE["target"]) ** 2)


def loss(theta):
    return misfit(hang(*theta))


def test_positions_and_reactions():
    state = hang()
    close(state.x, POSITIONS, 1e-9, 1e-12)
    close(state.reactions.sum(axis=0), (0, 0, 196.2), 1e-9, 1e-8)
    assert not state.reactions[6:].any()
    assert state.stable is True


@both_modes
@pytest.mark.parametrize("jit", [False, True])
def test_loss_and_gradient(mode, jit):
    f = rd.value_and_grad(loss, mode=mode)
    if jit:
        f = rd.jit(f)
        f(THETA * 1.1)
    value, gradient = f(THETA)
    close(value, REFERENCE["loss"], 1e-9)
    close(gradient, REFERENCE["dL_dtheta"], 1e-9)


@both_modes
def test_jacobian_of_the_tracked_point(mode):
    close(rd.jacobian(lambda p: hang(*p).x[63], mode=mode)(THETA), REFERENCE["dx_dtheta"], 1e-9)


@both_modes
def test_gradient_for_each_element(mode):
    gradient = rd.grad(lambda E: misfit(hang(E)), mode=mode)(np.full(120, 1e6))
    close(gradient, REFERENCE["dL_dE_per_element"], 1e-8)


@pytest.mark.parametrize(("mode", "counts"), [("forward", (3, 0)), ("adjoint", (0, 1))])
def test_a_solve_for_each_parameter_or_for_each_output(mode, counts):
    states = []

    def kept(theta):
        states.append(hang(*theta))
        return misfit(states[-1])

    rd.grad(kept, mode=mode)(THETA)
    assert (states[0].stats.forward_solves, states[0].stats.adjoint_solves) == counts


def test_only_the_ratio_of_stiffness_to_density_is_determined():
    def model(axis, E=1e6, rho=1000.0, nu=0.3):
        return hang(E, rho, nu).x[63, axis.astype(int)]

    result = rd.fit(model, {"axis": [0, 1, 2], "x": REFERENCE["recovery_target"]}, sigma=1e-6)
    assert "do not determine 'E' and 'rho' separately, only E/rho = 2000 ±" in result.warnings[0]
    assert (result.stderr["E"], result.stderr["rho"]) == (np.inf, np.inf)
    assert abs(result.params["nu"] - 0.4) < 1e-6 < result.stderr["nu"] < 0.1


def test_recovery():
    def model(axis, E=1e6, nu=0.3):
        return hang(E, nu=nu).x[63, axis.astype(int)]

    result = rd.fit(model, {"axis": [0, 1, 2], "x": REFERENCE["recovery_target"]})
    close([result.params["E"], result.params["nu"]], [2e6, 0.4], 1e-7)


@both_modes
@pytest.mark.parametrize(
    ("length", "stiffness", "weight"), [(1e-3, 1e-3, 1), (1, 1e-8, 1e-8), (1e3, 1e6, 1e3)]
)
def test_convergence_has_no_units(mode, length, stiffness, weight):
    mesh = BEAM.with_points(BEAM.points * length)

    def scaled(theta):
        return hang(theta[0] * stiffness, theta[1] * weight, theta[2], mesh)

    close(scaled(THETA).x / length, POSITIONS, 1e-9, 1e-12)
    gradient = rd.grad(lambda theta: misfit(scaled(theta), length), mode=mode)(THETA)
    close(gradient, REFERENCE["dL_dtheta"], 1e-8)


@pytest.mark.parametrize("material", ["neo-hookean", "stable-neo-hookean"])
def test_a_steel_beam_sags_as_the_linear_theory_says(material):
    def sag(material):
        body = rd.Solid(BEAM, 2e11, 0.3, 7800, material, order=1, fixed="xmin")
        return rd.equilibrium(body, gravity=G).x[63, 2] - 0.1

    close(sag(material), sag("linear"), 1e-4)
    assert -3e-5 < sag(material) < -1e-5


@pytest.mark.parametrize("factor", [10, 30, 100])
def test_heavy_loads(factor):
    state = hang(gravity=factor * G)
    assert state.stable
    assert state.x[63, 2] < -0.7
    close(state.reactions.sum(axis=0), (0, 0, 196.2 * factor), 1e-9, 1e-6)


def test_buckling_ends_in_a_stable_state():
    state = hang(gravity=(-200, 0, 0))
    assert state.stable
    assert state.x[63, 0] < 0  # It has fallen over, and hangs past its clamp.
    close(state.reactions.sum(axis=0), (4000, 0, 0), 1e-9, 1e-6)


def test_a_body_with_no_supports_is_refused():
    with pytest.raises(rd.SolveError, match=r"can move rigidly.*nothing is fixed"):
        hang(fixed=None)


def test_a_vertex_in_no_tetrahedron_keeps_its_place_and_its_index():
    mesh = rd.Mesh(np.vstack([[5, 5, 5], BEAM.points]), BEAM.tets + 1)
    close(hang(mesh=mesh, fixed=range(1, 7)).x, [[5, 5, 5], *POSITIONS], 1e-9, 1e-12)
    pushed = hang(mesh=mesh, fixed=range(1, 7), forces=(0, 0.1, 0))
    close(pushed.x[1:], hang(forces=(0, 0.1, 0)).x, 1e-9, 1e-12)


@pytest.mark.parametrize("which", [slice(None), slice(None, None, 3)])
def test_tetrahedra_wound_the_other_way(which):
    tets = BEAM.tets.copy()
    tets[which] = tets[which][:, [1, 0, 2, 3]]
    close(hang(mesh=rd.Mesh(BEAM.points, tets)).x, POSITIONS, 1e-9, 1e-12)


def test_locking_is_announced():
    with pytest.warns(UserWarning, match=r"0\.499.*lock"):
        state = hang(nu=0.499)
    close(0.1 - state.x[63, 2], 0.023, 0.03)


@both_modes
def test_the_gradient_after_load_stepping_covers_the_whole_load(mode):
    turn = np.array([[1, 0, 0], [0, -0.8, -0.6], [0, 0.6, -0.8]])
    centre = np.array([0.5, 0.1, 0.05])
    twist = ((BEAM.points - centre) @ turn.T + centre - BEAM.points) * BEAM.points[:, :1]

    def twisted(scale):
        held = ["xmin", "xmax"]
        return hang(1e6 * scale[0], gravity=100 * G * scale[1], fixed=held, displacement=twist)

    assert twisted([1, 1]).stats.load_steps > 1
    gradient = rd.jacobian(lambda scale: twisted(scale).x[33], mode=mode)(np.ones(2))
    close(gradient, differences(lambda scale: twisted(scale).x[33], np.ones(2), 1e-5), 1e-6)
