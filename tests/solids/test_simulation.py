"""Motion and its derivatives, against reference values, closed forms and differences."""

import tracemalloc
from xml.etree import ElementTree

import meshio
import numpy as np
import pytest
from PIL import Image
from scenes import (
    BLOCK,
    DOWN,
    FLOOR,
    GIVEN,
    block,
    block_loss,
    box,
    intersecting_frames,
    joined,
    pairs,
)
from support import both_modes, close, differences

import retrodict as rd


def test_the_block_ends_at_its_reference():
    run = block(GIVEN)
    assert run.x.shape == run.reactions.shape == (31, 12, 3)
    close(run.x[-1], BLOCK["final_positions"], 0, 1e-10)
    close(run.t[-1], 0.3)
    assert 100 < run.stats.iterations < 135
    assert run.stats.unconverged == []


@both_modes
def test_the_blocks_gradient_is_its_reference(mode):
    gradient = rd.grad(block_loss, mode=mode)(GIVEN)
    for name, exact in BLOCK["gradient"].items():
        close(gradient[name], exact, 1e-7)


def test_a_replay_is_not_stale():
    replayed, other = rd.jit(rd.value_and_grad(block_loss)), GIVEN | {"velocity": [0.2, -1.0, 0]}
    replayed(GIVEN)
    (value, gradient), (plain, exact) = replayed(other), rd.value_and_grad(block_loss)(other)
    close([value, *gradient["velocity"]], [plain, *exact["velocity"]], 1e-12)


def test_the_projected_gradient_is_only_near():
    exact, near = (rd.grad(block_loss)(GIVEN, gradient=g)["young"] for g in ("exact", "projected"))
    assert 1e-3 < abs(near / exact - 1) < 1


def test_the_adjoint_solves_once_for_each_frame_up_to_the_last_that_is_read():
    runs = []

    def loss(p):
        runs.append(block(p))
        return runs[-1].x[12, 0, 0]

    rd.grad(loss)(GIVEN)
    assert (runs[0].stats.adjoint_solves, runs[0].stats.forward_solves) == (12, 0)


def test_by_eulers_method_free_fall_is_first_order_and_takes_one_iteration_a_frame():
    errors = []
    for frames in (10, 20):
        body = rd.Solid(box(cells=3), 1e5, 0.3, 1000, order=1, velocity=(1, 2, 0))
        run = rd.simulate(body, dt=1 / frames, frames=frames, method="euler", gravity=DOWN)
        moved = run.x[-1] - run.x[0]
        close(moved, 0 * moved + (1, 2, 0) + DOWN * (1 + 1 / frames) / 2, 0, 1e-8)
        errors.append(abs(moved[0, 1] - (2 - 4.9)))
        assert run.stats.iterations <= 2 * frames
    close(np.log2(errors[0] / errors[1]), 1, 1e-5)


@pytest.mark.parametrize(("friction", "acceleration"), [(0.0, 3.0), (0.2, 3 - 0.2 * 9.8), (0.5, 0)])
def test_a_block_on_a_slope_obeys_coulomb(friction, acceleration):
    body = rd.Solid(box((0.2, 0.05, 0.2), (3, 2, 3), (0, 9e-4, 0)), 1e7, 0.3, 1000, order=1)
    scene = {"obstacles": [FLOOR], "contact": rd.Contact(friction=friction), "method": "euler"}
    centre = rd.simulate(body, dt=0.02, frames=20, gravity=(3, -9.8, 0), **scene).x.mean(axis=1)
    close(np.diff(centre[-3:, 0], 2) / 0.02**2, acceleration, 0, 2e-3)
    assert acceleration or 0 < (centre[-1, 0] - centre[-2, 0]) / 0.02 < 1e-3


@pytest.mark.parametrize(("size", "dt"), [(0.02, 0.01), (0.02, 0.05), (0.1, 0.05)])
def test_steel_slides_as_a_rigid_body_does(size, dt):
    def slid(friction):
        cube = rd.Solid(box(size, 3, (0, 0.0012, 0)), 2e11, 0.3, 7800, order=1, velocity=(1, 0, 0))
        scene = {"gravity": DOWN, "obstacles": [FLOOR], "contact": rd.Contact(friction=friction)}
        return rd.simulate(cube, dt=dt, frames=6, **scene).x[:, :, 0].mean(axis=1)

    close(np.diff(slid(0.3)[-3:], 2) / dt**2, -0.3 * 9.8, 1e-3)
    close(rd.grad(lambda mu: slid(mu)[-1])(0.3), differences(slid, 0.3, 1e-2)[-1], 1e-5)


@pytest.mark.parametrize("young", [1e5, 1e6, 1e8, 2e11])
def test_a_collision_keeps_the_momentum(young):
    meshes = box(0.02, 3), box(0.02, 3, (0.03, 0.001, 0.003))
    bodies = [
        rd.Solid(m, young, 0.3, 7800, order=1, velocity=(1 - i, 0, 0)) for i, m in enumerate(meshes)
    ]
    x = rd.simulate(bodies, dt=0.01, frames=3).x
    mass = np.tile(np.bincount(meshes[0].tets.ravel()), 2)
    close(mass @ (x[-1] - x[-2]) / mass.sum() / 0.01, [0.5, 0, 0], 0, 1e-6)
    assert (x[-1] - x[0])[64:, 0].min() > 0.005


def test_a_pressure_may_move_between_faces():
    def pressure(t):
        return {"ymax": 1e3} if t < 0.015 else {"xmin": 1e3} if t < 0.025 else None

    body = rd.Solid(box(), 1e9, 0.3, 1000, order=1, pressure=pressure)
    x = rd.simulate(body, dt=0.01, frames=3, method="euler").x
    mass = np.bincount(box().tets.ravel()) / 24
    close(mass @ (x[-1] - x[0]), [2e-3, -3e-3, 0], 0, 1e-4)


def two_bodies(p, turn=(0.2, 0.5, 0.1), frames=8, cells=2, method="euler"):
    lower = rd.Solid(box(0.1, cells, (0, 5e-4, 0)), 1e5 * p[0], 0.3, 1000, order=1)
    upper = box(0.07, cells, (0.004, 0.115, 0.007), turn)
    upper = rd.Solid(upper, 5e4, 0.4 * p[1], 800 * p[2], order=1, velocity=(0.2 * p[3], -0.6, 0))
    contact = rd.Contact(2e-3, friction=0.3 * p[4], slip_speed=0.01)
    scene = {"gravity": DOWN, "obstacles": [FLOOR], "contact": contact}
    return rd.simulate([lower, upper], dt=0.01, frames=frames, method=method, **scene)


def near_parallel(p, method="euler"):
    """The upper box's edges lie along the lower one's, to within a degree."""
    return two_bodies(p, turn=(0.003, 0.01, 0.002), cells=1, method=method)


def folding(p, method="euler"):
    """A hairpin, whose upper arm falls on its lower one."""
    grid = rd.Mesh.box((0.16, 0.06, 0.03), (4, 3, 1))
    x, y, _ = grid.points[grid.tets].mean(axis=1).T
    mesh = rd.Mesh(grid.points, grid.tets[(x < 0.04) | (np.abs(y - 0.03) > 0.01)])
    body = rd.Solid(mesh, 4e3 * p[0], 0.3 * p[1], 1000 * p[2], order=1, fixed=grid.groups["ymin"])
    contact = rd.Contact(2e-3, friction=0.3 * p[4], slip_speed=0.01)
    gravity = 0, -9.8 * p[3], 0.5
    return rd.simulate(body, dt=0.02, frames=8, method=method, gravity=gravity, contact=contact)


@pytest.mark.parametrize("scene", [two_bodies, near_parallel, folding])
def test_taylor(scene):
    run = scene(np.ones(5))
    mesh = joined(*[body.mesh for body in run.bodies])
    found = pairs(mesh, run.x[-2], 2e-3)
    assert len(found) > 0
    assert scene is not near_parallel or any(found[i].is_mollified() for i in range(len(found)))
    assert not intersecting_frames(mesh, run.x)
    weights = np.random.default_rng(0).normal(size=run.x.shape)

    def loss(p):
        return np.sum(weights * scene(p).x)

    assert rd.check_grad(loss, np.ones(5)).ok
    adjoint = rd.grad(loss, mode="adjoint")(np.ones(5))
    close(rd.grad(loss, mode="forward")(np.ones(5)), adjoint, 1e-6)
    along = adjoint / np.linalg.norm(adjoint)
    close(differences(lambda t: loss(1 + t * along), 0.0), adjoint @ along, 1e-5)


@pytest.mark.parametrize("scene", [two_bodies, folding])
def test_the_gradient_of_second_order_contact(scene):
    run = scene(np.ones(5), method="auto")
    assert not intersecting_frames(joined(*[body.mesh for body in run.bodies]), run.x)
    weights = np.random.default_rng(0).normal(size=run.x.shape)

    def loss(p):
        return np.sum(weights * scene(p, method="auto").x)

    adjoint = rd.grad(loss, mode="adjoint")(np.ones(5))
    along = adjoint / np.linalg.norm(adjoint)
    close(rd.jvp(loss, (np.ones(5),), (along,))[1], adjoint @ along, 1e-6)
    close(differences(lambda t: loss(1 + t * along), 0.0), adjoint @ along, 1e-5)


def everything(p, order, method):
    """Each input depends on one entry of p, and the loss reads positions, speeds and reactions."""
    mesh, shear = box(0.1, (2, 1, 1), (0, 0.0015, 0)), np.array([0.2, 0, 0.1])
    mesh = mesh.with_points(mesh.points + p[0] * mesh.points[:, 1:2] * shear)
    body = rd.Solid(
        mesh,
        np.linspace(4e4, 6e4, 12) * (1 + p[1]),
        0.3,
        np.linspace(500, 900, 12) * (1 + p[2]),
        order=order,
        damping=(2 * (1 + p[17]), 1e-3 * (1 + p[18])),
        fixed=[3, 7],
        displacement=lambda t: t * np.array([0.1, -0.1, 0]) * (1 + p[3]),
        forces=lambda t: np.sin(30 * t) * np.array([0, -0.2, 0.1]) * (1 + p[4]),
        pressure={"ymax": lambda t: 4e3 * t * (1 + p[5]), "xmin": 50 * (1 + p[6])},
        position=mesh.points * (1 + 0.1 * p[7]),
        velocity=(0, -0.05 * (1 + p[8]), 0),
    )
    wedge = box(0.05, 1, (0.0875 + 0.01 * p[9], 0.03, 0.01), (0.1, 0.6, 0))
    plane = rd.Plane((0, 1e-3 * p[10], 0), (0.01 * p[11], 1, 0))
    contact = rd.Contact(2e-3 * (1 + p[12]), 1e9 * (1 + p[13]), 0.3, 0.01 * (1 + p[14]))
    scene = {"gravity": DOWN * (1 + p[15]), "obstacles": [plane, wedge], "contact": contact}
    run = rd.simulate(body, dt=0.01 * (1 + p[16]), frames=5, method=method, **scene)
    loss = np.sum(run.x[::2] ** 2) + 0.01 * np.sum(run.v**2)
    return np.array([loss, np.sum(run.reactions[1:] * run.x[1:])])


@pytest.mark.parametrize(
    ("order", "method"),
    [(1, "euler"), *[pytest.param(order, "auto", marks=pytest.mark.slow) for order in (1, 2)]],
)
def test_every_input_is_differentiable(order, method):
    function = rd.jit(lambda p: everything(p, order, method))
    expected = differences(function, np.zeros(19), 1e-5)
    assert np.abs(expected).min() > 1e-7
    for mode in ("forward", "adjoint"):
        close(rd.jacobian(everything, mode=mode)(np.zeros(19), order, method), expected, 2e-5, 1e-9)


def test_reactions_carry_the_weight_and_the_acceleration():
    mesh = box(cells=2)
    lifted = rd.Solid(mesh, 1e9, 0.3, 1000, fixed="ymax", displacement=lambda t: (0, t**2, 0))
    run = rd.simulate(lifted, dt=0.05, frames=6, gravity=DOWN)
    close(run.x[:, mesh.groups["ymax"], 1].T, np.tile(0.1 + run.t**2, (9, 1)), 1e-14)
    close(run.reactions[-1].sum(axis=0), [0, 9.8 + 2, 0], 0, 1e-6)
    assert not run.reactions[0].any()
    assert not run.reactions[:, mesh.groups["ymin"]].any()


def test_a_wholly_fixed_body_pushes_another():
    paddle = box((0.02, 0.2, 0.2), 1, (-0.07, -0.05, 0))
    paddle = rd.Solid(paddle, 1e9, 0.3, 0, fixed=range(8), displacement=lambda t: (5 * t, 0, 0))
    run = rd.simulate([paddle, rd.Solid(box(cells=2), 1e6, 0.3, 1000)], dt=0.02, frames=5)
    assert (run.x[:, 8:, 0].min(axis=1) > run.x[:, :8, 0].max(axis=1)).all()
    assert (run.x[-1, 8:, 0] - run.x[-2, 8:, 0]).mean() / 0.02 > 4.9


@pytest.mark.parametrize("speed", [30, 300])
def test_a_fast_thin_impact_intersects_in_no_frame(speed):
    dart = box((0.002, 0.1, 0.05), (1, 3, 2), (0.003, 0.05, 0.001), (0.05, 0.3, 0.1))
    sheet = box((0.2, 0.002, 0.2), (4, 1, 4))
    bodies = [
        rd.Solid(dart, 1e8, 0.3, 1000, order=1, velocity=(0, -speed, 0)),
        rd.Solid(sheet, 1e8, 0.3, 1000, order=1, fixed=["xmin", "xmax"]),
    ]
    run = rd.simulate(bodies, dt=2e-3, frames=4, contact=rd.Contact(2e-4, friction=0.2))
    assert not intersecting_frames(joined(dart, sheet), run.x)
    assert run.x[:, : len(dart.points), 1].mean(axis=1).min() > -0.03  # In flight, −0.14 or less.


def test_gauss_seidel_and_cholesky_agree(monkeypatch):
    def gradient():
        runs = []
        slopes = rd.grad(lambda p: runs.append(two_bodies(p, frames=4)) or runs[0].x[-1].sum())
        return slopes(np.ones(5)), runs[0].stats

    relaxed, stats = gradient()
    assert (stats.solver, stats.factorisations) == ("pcg", 0)
    monkeypatch.setattr("retrodict.linalg.gauss_seidel._PATIENCE", 2)
    direct, stats = gradient()
    assert stats.factorisations > 4
    close(relaxed, direct, 1e-6, 1e-9)


def test_an_unconverged_frame_warns():
    with pytest.warns(rd.GradientWarning, match="Frame 3 did not converge, nor did"):
        rd.grad(block_loss)(GIVEN, max_iterations=3)


def test_an_adjoint_that_explodes_warns():
    def tip(push, frames):  # It is balanced on an edge, and a push doubles in each frame.
        mesh = rd.Mesh([[0, 0, -0.1], [0, 0, 0.1], [-0.01, 0.1, 0], [0.01, 0.1, 0]], [range(4)])
        wedge = rd.Solid(mesh, 1e8, 0.3, 1000, order=1, fixed=[0, 1], velocity=(push, 0, 0))
        return rd.simulate(wedge, dt=0.05, frames=frames, method="euler", gravity=DOWN).x[-1, -1, 0]

    assert rd.grad(tip)(0.0, 10) > 10
    with pytest.warns(rd.GradientWarning, match="explodes on its way back through frame 4"):
        rd.grad(tip)(0.0, 25)


def test_memory_grows_with_the_displacements_alone():
    mesh = box(cells=6)

    def peak(frames):
        def loss(young):
            body = rd.Solid(mesh, young, 0.3, 1, order=1)
            return rd.simulate(body, dt=0.01, frames=frames).u[-1].sum()

        tracemalloc.start()
        rd.grad(loss)(np.full(len(mesh.tets), 1e3))
        size = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return size

    peak(1)
    # A Hessian has 38 numbers for each coordinate here.
    assert (peak(60) - peak(20)) / 40 < 8 * mesh.points.nbytes


@pytest.mark.parametrize(
    ("body", "options", "message"),
    [
        ({}, {"dt": 0}, "`dt` must be a positive, finite number, not 0"),
        ({}, {"dt": -0.01}, "not -0.01"),
        ({}, {"frames": 2.5}, "`frames` must be a whole number from 1 up, not 2.5"),
        ({}, {"frames": 10**12}, "would need .* of memory"),
        ({}, {"gradient": "fast"}, '"exact" or "projected"'),
        ({}, {"method": "newmark"}, 'Choose "auto", "bdf2" or "euler"'),
        ({"damping": 0.1}, {}, "`damping` is Rayleigh's"),
        ({"damping": (0, -1)}, {}, "each zero or positive"),
        ({}, {"device": "tpu"}, 'Choose "cpu"'),
        ({"density": 0}, {}, "The `density` of the body is 0"),
        ({"density": [1, 1, 0, 1, 0, 1]}, {}, "is 0 in tetrahedra 2 and 4"),
        ({"young": [1, 1, -3, 1, 1, 1]}, {}, "is -3 in tetrahedron 2"),
        ({"poisson": 0.5}, {}, "below 0.5, but is 0.5"),
        ({"fixed": range(8), "velocity": (1, 0, 0)}, {}, "its `velocity` cannot move it"),
        ({"forces": lambda: 1}, {}, "`forces` takes the time alone"),
        ({"forces": lambda t: (1, 2)}, {}, "At the time 0.0025: `forces` has shape"),
    ],
)
def test_bad_numbers_are_named(body, options, message):
    material = {"young": 1e5, "poisson": 0.3, "density": 1000} | body
    with pytest.raises(rd.DataError, match=message):
        rd.simulate(rd.Solid(box(), **material), **{"dt": 0.01, "frames": 2} | options)


def test_messages_use_the_meshs_own_numbers():
    mesh = box(cells=2)
    start = mesh.points.copy()
    start[0] += 0.06  # Through the far corner of the first cell.
    with pytest.raises(rd.SolveError, match="in 6 elements: 0, 1, 2, 3, 4"):
        rd.simulate(
            rd.Solid(mesh, 1, 0.3, 1, "neo-hookean", order=1, position=start), dt=1, frames=1
        )


def test_what_cannot_be_moved_is_named():
    press = rd.Solid(
        box(at=(0, 0.01, 0)), 1e5, 0.3, 1, fixed="ymin", displacement=lambda t: (0, -t, 0)
    )
    with pytest.raises(rd.SolveError, match="In frame 2, what is held could not be moved"):
        rd.simulate(press, dt=0.008, frames=3, obstacles=[FLOOR], max_iterations=40)


def test_second_derivatives_raise():
    with pytest.raises(rd.TraceError, match="first derivatives only"):
        rd.hessian(lambda young: block_loss(GIVEN | {"young": young}, frames=2))(5e4)


def test_files_and_pictures(tmp_path):
    run = block(GIVEN, frames=3, obstacles=[FLOOR, box(at=(0.4, 0, 0))])
    frames = ElementTree.parse(run.write(tmp_path / "block.pvd")).findall(".//DataSet")
    close([float(frame.get("timestep")) for frame in frames], run.t)
    close(meshio.read(tmp_path / frames[-1].get("file")).points, run.x[-1])
    run.animate(tmp_path / "block.gif")
    with Image.open(tmp_path / "block.gif") as movie:
        assert movie.n_frames == 4
    axes = run.plot(tmp_path / "block.png", frames=[0, 1, -1]).axes[0]
    close(np.transpose(axes.lines[0].get_data_3d()), run.x.mean(axis=1))
    for call, name in ((run.write, "block.txt"), (run.animate, "block.txt")):
        with pytest.raises(rd.DataError, match=r"block\.txt"):
            call(tmp_path / name)
