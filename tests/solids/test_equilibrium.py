"""Materials and loads against closed forms, gradients for every input, and refusals."""

import meshio
import numpy as np
import pytest
from scipy.optimize import brentq
from support import both_modes, close, differences, runs_of

import retrodict as rd

BAR = rd.Mesh.box((2.0, 1.0, 0.5), (3, 2, 1))
COUNT = len(BAR.points)
ROLLERS = BAR.points == 0  # Three planes of symmetry, so that strain stays uniform.
E, NU = 1e4, 0.3
MU, LAM = E / 2.6, E * 0.3 / (1.3 * 0.4)


def saint_venant(F, mu, lam):
    strain = (F.T @ F - np.eye(3)) / 2
    return mu * np.trace(strain @ strain) + lam / 2 * np.trace(strain) ** 2


def smith(s):
    mu, lam, J = 4 * MU / 3, LAM + 5 * MU / 6, s.prod()
    return mu * (1 - 1 / (s @ s + 1)) * s + lam * (J - 1 - 3 * mu / (4 * lam)) * J / s


# The first Piola-Kirchhoff stresses at principal stretches s.
STRESSES = {
    "linear": lambda s: 2 * MU * (s - 1) + LAM * np.sum(s - 1),
    "neo-hookean": lambda s: MU * (s - 1 / s) + LAM * np.log(s.prod()) / s,
    "stable-neo-hookean": smith,
    saint_venant: lambda s: s * (MU * (s**2 - 1) + LAM * np.sum(s**2 - 1) / 2),
}


def stretched(material, stretch):
    held = ROLLERS.copy()
    held[BAR.groups["xmax"], 0] = True
    pull = BAR.points * (stretch - 1, 0, 0)
    return rd.equilibrium(rd.Solid(BAR, E, NU, 1, material, fixed=held, displacement=pull))


@pytest.mark.parametrize("material", STRESSES)
@pytest.mark.parametrize("stretch", [0.9, 1.4])
def test_uniaxial_stress(material, stretch):
    stress = STRESSES[material]
    width = brentq(lambda w: stress(np.array([stretch, w, w]))[1], 0.6, 1.2, xtol=1e-15)
    stretches = np.array([stretch, width, width])
    state = stretched(material, stretch)
    close(state.x, BAR.points * stretches, 1e-10)
    close(state.reactions[BAR.groups["xmax"], 0].sum(), 0.5 * stress(stretches)[0], 1e-9)


@pytest.mark.parametrize("material", STRESSES)
def test_every_material_has_its_modulus_and_ratio_at_small_strain(material):
    state = stretched(material, 1 + 1e-6)
    close(state.reactions[BAR.groups["xmax"], 0].sum() / 0.5e-6, E, 1e-5)
    close((1 - state.x[-1, 1]) / 1e-6, NU, 1e-5)


@pytest.mark.parametrize("p", [3000.0, -1000.0])
def test_pressure_acts_on_the_deformed_area(p):
    pressure = dict.fromkeys(["xmax", "ymax", "zmax"], p)
    body = rd.Solid(BAR, E, NU, 1, "neo-hookean", fixed=ROLLERS, pressure=pressure)
    s = brentq(lambda s: STRESSES["neo-hookean"](np.full(3, s))[0] + p * s**2, 0.5, 1.2, xtol=1e-15)
    close(rd.equilibrium(body).x, s * BAR.points, 1e-10)


def test_pressure_turns_with_the_surface():
    body = rd.Solid(BAR, E, NU, 1, order=1, fixed="xmin", pressure={"zmax": 300})
    state = rd.equilibrium(body)
    a, b, c = state.x[BAR.faces["zmax"].T]
    area = np.cross(b - a, c - a).sum(axis=0) / 2
    assert area[0] > 0.2
    close(state.reactions.sum(axis=0), 300 * area, 1e-9, 1e-8)


@pytest.mark.parametrize(("order", "material"), [(1, "stable-neo-hookean"), (2, "linear")])
def test_reactions_balance_forces_and_their_moments(order, material):
    forces = np.random.default_rng(0).normal(size=(COUNT, 3)) * 10
    state = rd.equilibrium(
        rd.Solid(BAR, E, NU, 1, material, order=order, fixed="xmin", forces=forces)
    )
    arms = BAR.points if material == "linear" else state.x
    close((state.reactions + forces).sum(axis=0), 0, atol=1e-8)
    close(np.cross(arms, state.reactions + forces).sum(axis=0), 0, atol=1e-8)


def two_bodies(young=2 * E):
    other = rd.Mesh.box(1, 1)
    other.points += (0, 3, 0)
    return [
        rd.Solid(BAR, E, NU, 10, fixed="xmin", pressure={"ymax": 50}),
        rd.Solid(other, young, 0.2, 30, "linear", fixed="zmin", forces=(5, 0, 0)),
    ]


def test_bodies_are_stacked_in_order():
    together = rd.equilibrium(two_bodies(), gravity=(0, 0, -9))
    alone = [rd.equilibrium(body, gravity=(0, 0, -9)) for body in two_bodies()]
    close(together.x, np.vstack([state.x for state in alone]), 1e-9, 1e-12)
    close(together.reactions, np.vstack([state.reactions for state in alone]), 1e-8, 1e-9)
    slopes = rd.jacobian(lambda young: rd.equilibrium(two_bodies(young), gravity=(0, 0, -9)).x)(
        2 * E
    )
    close(slopes[:COUNT], 0, atol=1e-20)
    close(slopes[COUNT:], (two_bodies()[1].position - alone[1].x) / (2 * E), 1e-8, 1e-18)


def test_the_starting_shape_chooses_the_buckle_and_places_the_supports():
    column = rd.Mesh.box((1.0, 0.2, 0.1), (10, 2, 1))
    for side in (-1, 1):
        start = column.points + (0, 7, 0) + column.points[:, :1] ** 2 * (0, 0, 0.2 * side)
        body = rd.Solid(column, 1e6, 0.3, 1000, order=1, fixed="xmin", position=start)
        state = rd.equilibrium(body, gravity=(-70, 0, 0))
        assert side * (state.x[63, 2] - 0.1) > 0.2
        close(state.x[:6], start[:6], 1e-15)


def test_no_load_and_no_freedom():
    close(rd.equilibrium(rd.Solid(BAR, E, NU, 1, fixed="xmin")).x, BAR.points, atol=1e-14)
    held = rd.Solid(BAR, E, NU, 2, fixed=np.ones(COUNT, bool), displacement=(1, 0, 0))
    state = rd.equilibrium(held, gravity=(0, 0, -10))
    close(state.x, BAR.points + np.array([1, 0, 0]), 1e-15)
    close(state.reactions.sum(axis=0), (0, 0, 20), atol=1e-9)


RANDOM = np.random.default_rng(1)
INPUTS = {
    "points": BAR.points + RANDOM.uniform(-0.03, 0.03, (COUNT, 3)) + 0.1,
    "young": RANDOM.uniform(4 * E, 8 * E, 36),
    "poisson": RANDOM.uniform(0.1, 0.38, 36),
    "density": RANDOM.uniform(5, 10, 36),
    "gravity": np.array([1.0, -2.0, -9.0]),
    "forces": RANDOM.normal(size=(COUNT, 3)) * 5,
    "displacement": RANDOM.normal(size=(COUNT, 3)) * 0.02,
    "top": 80.0,
    "side": RANDOM.uniform(-90, -50, 6),
    "shear": np.array([30.0, 20.0, -10.0]),
}


def respond(
    points, young, poisson, density, gravity, forces, displacement, top, side, shear, **options
):
    body = rd.Solid(
        rd.Mesh(points, BAR.tets, faces=BAR.faces),
        young,
        poisson,
        density,
        fixed="xmin",
        displacement=displacement,
        forces=forces,
        pressure={"zmax": top, "ymin": side},
        traction={"xmax": shear},
        **options,
    )
    state = rd.equilibrium(body, gravity=gravity)
    return np.concatenate([state.x - points, state.reactions / 1000])


@pytest.mark.parametrize("name", INPUTS)
def test_taylor(name):
    check = rd.check_grad(lambda value: respond(**INPUTS | {name: value}, order=1), INPUTS[name])
    assert check.ok, str(check)
    assert check.error < 1e-7


def test_taylor_at_order_2():
    check = rd.check_grad(lambda inputs: respond(**inputs), INPUTS)
    assert check.ok, str(check)
    assert check.error < 1e-7


def test_taylor_for_the_start_and_for_a_number_inside_a_users_material():
    def response(start, stiffening):
        def psi(F, mu, lam):
            J = np.linalg.det(F)
            I1 = np.trace(F.T @ F) - 3
            return mu / 2 * I1 + stiffening * I1**2 - mu * np.log(J) + lam / 2 * (J - 1) ** 2

        return respond(**INPUTS | {"displacement": None}, material=psi, order=1, position=start)

    check = rd.check_grad(response, INPUTS["points"], 2000.0)
    assert check.ok, str(check)


@both_modes
def test_a_replay_reads_every_input(mode):
    def loss(inputs):
        return np.sum(respond(**inputs) ** 2)

    replayed = rd.jit(rd.value_and_grad(loss, mode=mode))
    replayed(INPUTS)
    changed = {name: value * 1.05 for name, value in INPUTS.items()}
    with runs_of(loss) as runs:
        value, gradient = replayed(changed)
    assert not runs
    expected, slopes = rd.value_and_grad(loss)(changed)
    close(value, expected, 1e-10)
    for name in INPUTS:
        close(gradient[name], slopes[name], 1e-7, 1e-9 * np.abs(slopes[name]).max())


def test_a_replay_still_refuses_bad_input():
    @rd.jit
    def tip(points, nu):
        body = rd.Solid(BAR.with_points(points), E, nu, 10, fixed="xmin")
        return rd.equilibrium(body, gravity=(0, 0, -9)).x[-1]

    tip(BAR.points, 0.3)
    with pytest.raises(rd.DataError, match=r"`poisson` .* is 0\.6"):
        tip(BAR.points, 0.6)
    tangled = BAR.points.copy()
    tangled[-1] -= 0.6
    with pytest.raises(rd.MeshError, match="inside out"):
        tip(tangled, 0.3)


def test_a_state_that_outlives_its_trace_is_plain():
    solve = rd.jit(lambda young: rd.equilibrium(two_bodies(young)))
    solve(E)
    state = solve(2 * E)
    assert type(state.x) is type(state.reactions) is np.ndarray
    assert state.stable is True
    close(state.x, rd.equilibrium(two_bodies()).x, 1e-12, 1e-14)


def test_a_crushed_element_is_announced():
    forces = np.zeros((COUNT, 3))
    forces[-1] = (-3000, -3000, -3000)
    with pytest.warns(UserWarning, match="inside out"):
        rd.equilibrium(rd.Solid(BAR, E, NU, 1, fixed=np.arange(COUNT - 1), forces=forces))


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"young": -1}, rd.DataError, "`young` must be positive and finite, but is -1"),
        ({"young": np.r_[np.ones(35), np.nan]}, rd.DataError, "is nan in tetrahedron 35"),
        ({"young": np.ones(COUNT)}, rd.DataError, "one for each of the 36 tetrahedra"),
        ({"poisson": 0.5}, rd.DataError, r"above -1 and below 0\.5, but is 0\.5"),
        ({"density": -1}, rd.DataError, "`density` must be zero or positive"),
        ({"young": 0}, rd.DataError, "`young` must be positive"),
        ({"density": "steel"}, rd.DataError, "real numbers"),
        ({"material": "rubber"}, rd.DataError, "no material 'rubber'. Choose from"),
        ({"mesh": "bar.msh"}, rd.DataError, r"rd\.Mesh\.read"),
        ({"fixed": "clamp"}, rd.MeshError, "no group 'clamp'. Choose from 'xmin'"),
        ({"fixed": [0, 1, 24]}, rd.MeshError, "vertex 24, which is out of range"),
        ({"fixed": np.ones(5, bool)}, rd.DataError, r"shape \(5,\), not \(24,\)"),
        ({"fixed": None, "displacement": 1}, rd.DataError, "nothing is fixed"),
        ({"forces": np.ones((4, 3))}, rd.DataError, r"shaped \(24, 3\)"),
        ({"forces": (0, np.inf, 0)}, rd.DataError, "not finite"),
        ({"position": (0, 1, 0)}, rd.DataError, r"mesh\.points \+ offset"),
        ({"pressure": 5}, rd.DataError, "names of face sets"),
        ({"pressure": {"top": 5}}, rd.MeshError, "no face set 'top'"),
        ({"pressure": {"zmax": [1, 2]}}, rd.DataError, "each of its 12 triangles"),
        ({"fixed": [0]}, rd.SolveError, "can move rigidly.*let it turn"),
        ({"fixed": [0, 2, 4]}, rd.SolveError, "let it turn"),
        ({"fixed": ROLLERS & [True, False, True]}, rd.SolveError, r"let it slide along y\."),
    ],
)
def test_refusals(options, error, message):
    given = {"mesh": BAR, "young": E, "poisson": NU, "density": 1, "fixed": "xmin"} | options
    with pytest.raises(error, match=message):
        rd.equilibrium(rd.Solid(**given))


def test_refusals_of_equilibrium():
    with pytest.raises(rd.DataError, match=r"must be an rd\.Solid"):
        rd.equilibrium(BAR)
    with pytest.raises(rd.DataError, match="finite vector"):
        rd.equilibrium(two_bodies(), gravity=-9.81)
    with pytest.raises(rd.SolveError, match="Body 2 can move rigidly"):
        rd.equilibrium([*two_bodies(), rd.Solid(BAR, E, NU, 1)])
    inner = rd.Mesh(BAR.points, BAR.tets, faces={"cut": BAR.faces["xmin"] + 6})
    with pytest.raises(rd.MeshError, match="'cut' leaves the body's surface"):
        rd.Solid(inner, E, NU, 1, pressure={"cut": 1})


def test_a_body_or_a_region_may_be_weightless():
    def support(density):
        body = rd.Solid(BAR, E, NU, density, fixed="xmin", forces=(0, 0, -1))
        return rd.equilibrium(body, gravity=(0, 0, -10)).reactions[:, 2].sum()

    close(rd.value_and_grad(support)(0.0), (COUNT, 10), 1e-8)
    close(support(np.repeat([0, 2], 18)), COUNT + 10, 1e-8)


def test_a_solid_cannot_be_changed():
    body = rd.Solid(BAR, np.full(36, E), NU, 1, fixed="xmin")
    with pytest.raises(AttributeError, match=r"`young` cannot be set\. Make another"):
        body.young = 2 * E
    with pytest.raises(ValueError, match="read-only"):
        body.young[0] = -1


def test_principal_stretches_are_named_where_they_have_no_derivatives():
    def hencky(F, mu, lam):
        strains = np.log(np.linalg.eigvalsh(F.T @ F)) / 2
        return mu * np.sum(strains**2) + lam / 2 * np.sum(strains) ** 2

    def tip(force):
        body = rd.Solid(BAR, E, NU, 1, hencky, fixed="xmin", forces=force * np.eye(3)[2])
        return rd.equilibrium(body).x[-1, 2]

    with pytest.raises(rd.SolveError, match="principal stretches"):
        stretched(hencky, 1.4)
    with pytest.raises(rd.SolveError, match="principal stretches"):
        rd.grad(tip)(0.0)


def test_a_part_on_a_hinge_is_found_unless_it_is_propped():
    block = rd.Mesh.box(1, (2, 2, 1))
    hinged = rd.Mesh(block.points, block.tets[np.r_[0:6, 18:24]])  # Two cubes that share an edge.
    with pytest.raises(rd.SolveError, match=r"tetrahedra 6, 7, .* can move rigidly"):
        rd.equilibrium(rd.Solid(hinged, E, NU, 1, fixed=range(4)))
    propped = rd.Solid(hinged, E, NU, 1, fixed=[0, 1, 2, 3, 17])
    assert rd.equilibrium(propped, gravity=(0, 0, -9)).stable


def test_the_file_for_paraview(tmp_path):
    state = stretched("neo-hookean", 1.4)
    state.write(tmp_path / "new" / "bar.vtu")
    grid = meshio.read(tmp_path / "new" / "bar.vtu")
    close(grid.points, state.x, 0)
    close(grid.point_data["displacement"], state.u, 0)
    close(grid.point_data["reactions"], state.reactions, 0)
    stress = state.reactions[BAR.groups["xmax"], 0].sum() / state.x[-1, 1:].prod()
    close(grid.cell_data["von_mises"][0], stress, 1e-9)
    close(grid.cell_data["stress"][0][5], [stress] + [0] * 8, 1e-9, 1e-6)

    rd.equilibrium(two_bodies()).write(tmp_path / "two.vtu")
    assert rd.Mesh.read(tmp_path / "two.vtu").regions["body 1"].tolist() == list(range(36, 42))


def test_a_failed_write_leaves_the_old_file(tmp_path, monkeypatch):
    def fill_the_disk(path, grid):
        path.write_text("half")
        raise OSError(28, "No space left on device")

    (path := tmp_path / "bar.vtu").write_text("old")
    monkeypatch.setattr(meshio.vtu, "write", fill_the_disk)
    with pytest.raises(rd.DataError, match=r"bar\.vtu: No space"):
        stretched("linear", 1.1).write(path)
    assert [(file.name, file.read_text()) for file in tmp_path.iterdir()] == [("bar.vtu", "old")]
    with pytest.raises(rd.DataError, match=r"end in \.vtu"):
        stretched("linear", 1.1).write(tmp_path / "bar.txt")


def test_plot(tmp_path):
    state = rd.equilibrium(two_bodies())
    figure = state.plot(tmp_path / "two.png", color=np.r_[np.zeros(36), np.ones(6)], label="which")
    assert figure.axes[0].collections[1].get_array().sum() == 12  # The cube's triangles.
    assert figure.axes[1].get_ylabel() == "which"
    assert (tmp_path / "two.png").stat().st_size > 10_000
    with pytest.raises(rd.DataError, match="each of the 32 vertices"):
        state.plot(tmp_path / "two.png", color=[1, 2])


@both_modes
@pytest.mark.parametrize("order", [1, pytest.param(2, marks=pytest.mark.slow)])
def test_second_derivatives_through_contact_pressure_and_shape(mode, order):
    cube, floor = rd.Mesh.box(0.1, 1), rd.Plane((0, -5e-4, 0), (0, 1, 0))
    sideways = np.tile([True, False, True], (8, 1)) & (cube.points[:, 1:2] > 0)

    def loss(p):
        mesh = cube.with_points(cube.points * np.array([p[0], 1, 1]))
        body = rd.Solid(
            mesh, 1e4 * p[1], 0.3, 1000, order=order, fixed=sideways, pressure={"xmax": 300 * p[2]}
        )
        state = rd.equilibrium(body, gravity=(0, -9.8, 0), obstacles=[floor])
        return 100 * state.x[:, 1].sum() + np.sum(state.reactions**2)

    hessian = rd.jacobian(rd.grad(loss, mode=mode), mode="forward")(np.ones(3))
    close(hessian, differences(rd.grad(loss), np.ones(3), 1e-4), 1e-5)
