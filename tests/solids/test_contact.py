"""Barrier, friction and step bounds against the IPC Toolkit, and contact in statics."""

import ipctk
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scenes import DOWN, FLOOR, box, collision_mesh, columns, intersecting_frames, joined, pairs
from support import both_modes, close, differences

import retrodict as rd
from retrodict.energy.newton.potential import Balance, Potential
from retrodict.energy.terms import TracedEnergy
from retrodict.solids.contact.bvh import BVH

DISTANCE, KAPPA, MU, DT, SLIP = 0.012, 3e7, 0.4, 0.02, 0.005
seeded = settings(max_examples=12, deadline=None, derandomize=True)
seeds = st.integers(0, 2**32 - 1)


def facing(rng, twist):
    """Two boxes a little apart, and a rough version of their positions."""
    upper = box(0.1, 2, (*rng.normal(0, 0.004, 1), 0.108, 0.003), (0, twist, 0))
    mesh = joined(box(0.1, 2), upper)
    return mesh, mesh.points + rng.uniform(-1, 1, mesh.points.shape) * min(twist, 1) * 2e-3


def same(ours, theirs):
    close(ours, theirs, 0, 1e-9 * np.abs(theirs).max())


@seeded
@given(seeds, st.sampled_from([0.004, 0.02, 0.7]))  # The first two need the mollifier.
def test_barrier_and_friction_are_the_toolkits(seed, twist):
    rng = np.random.default_rng(seed)
    mesh, x1 = facing(rng, twist)
    x = x1 + rng.normal(size=x1.shape) * SLIP * DT * rng.choice([0, 0.3, 3], (len(x1), 1))
    theirs = collision_mesh(mesh)
    now, before = (theirs.vertices(columns(each)) for each in (x, x1))
    barrier, found = ipctk.BarrierPotential(DISTANCE, KAPPA * DT**2), pairs(mesh, x, DISTANCE)
    friction, rubbing = ipctk.FrictionPotential(SLIP * DT), ipctk.TangentialCollisions()
    rubbing.build(theirs, before, pairs(mesh, x1, DISTANCE), barrier, MU)
    assert len(found) > 20
    assert (twist > 0.1) or any(found[i].is_mollified() for i in range(len(found)))

    position, previous = rd.Field(x), rd.Field(x1)
    smooth, rough = (
        rd.Contact(DISTANCE, KAPPA, mu, SLIP).energy(mesh, position, previous, DT) for mu in (0, MU)
    )
    for potential, pairs_of, at, ours in (
        (barrier, found, now, lambda f: f(smooth)),
        (friction, rubbing, now - before, lambda f: f(rough) - f(smooth)),
    ):
        given = pairs_of, theirs, at
        same(ours(rd.Energy.value), potential(*given))
        gradient = theirs.to_full_dof(potential.gradient(*given))
        same(ours(lambda e: e.gradient(position).ravel()), gradient)
        hessian = theirs.to_full_dof(potential.hessian(*given)).toarray()
        same(ours(lambda e: e.hessian(position).toarray()), hessian)


def test_an_obstacle_acts_as_the_same_triangles_in_the_mesh_do():
    mesh, x = facing(np.random.default_rng(1), 0.5)
    lower, upper = (rd.Mesh(part, box(0.1, 2).tets) for part in np.split(x, 2))
    contact, moved = rd.Contact(DISTANCE, KAPPA, MU), x + 1e-4 * (x[:, 1:2] > 0.104)
    both, one = rd.Field(moved), rd.Field(moved[27:])
    whole = contact.energy(rd.Mesh(x, mesh.tets), both, rd.Field(x))
    shell = rd.Mesh(lower.points, triangles=lower.triangles)
    part = contact.energy(upper, one, rd.Field(x[27:]), obstacles=[shell])
    same(part.value(), whole.value())
    same(part.gradient(one), whole.gradient(both)[27:])
    same(part.hessian(one).toarray(), whole.hessian(both).toarray()[81:, 81:])


def test_friction_on_a_plane_at_no_slip():
    mesh, d, s = box(at=(0, 4e-4, 0)), 4e-4, 1e-6
    position, previous = rd.Field(mesh.points), rd.Field(mesh.points)
    energy = rd.Contact(1e-3, 1e9, 0.3).energy(mesh, position, previous, 0.01, [FLOOR])
    force = -2 * 1e5 * d * (-2 * (d**2 - s) * np.log(d**2 / s) - (d**2 - s) ** 2 / d**2)
    close(energy.gradient(position)[0], [0, -force, 0], atol=1e-15)
    close(energy.hessian(position).diagonal()[[0, 2]], 0.3 * force * 2 / 1e-5, 1e-12)


def test_pairs_follow_the_fields_under_jit_and_derivatives():
    mesh, x = facing(np.random.default_rng(2), 0.5)
    position, previous = rd.Field(x), rd.Field(x)
    energy = rd.Contact(DISTANCE, KAPPA, MU, 1.0).energy(mesh, position, previous, DT)
    lift = (x[:, 1:2] > 0.104) * np.array([0.3, 1, 0])

    def value(t):
        position.value, previous.value = x + t[0] * lift, x + t[1] * lift
        return energy.value()

    replayed = rd.jit(rd.value_and_grad(value))
    for t in np.array([[0.02, 0.02], [0.001, 0.002], [-0.002, 0.0]]):
        close(replayed(t)[0], value(t), 1e-13)
        close(replayed(t)[1], differences(value, t, 1e-8), 1e-5)
    assert value(np.array([0.02, 0.02])) == 0 < value(np.zeros(2))


@pytest.mark.parametrize("edges", [0, 1])
def test_the_step_bound_of_a_pair_is_the_toolkits(edges):
    rng, cut = np.random.default_rng(edges), 0
    surface = BVH(np.eye(3), np.array([[0, 1, 2]]), np.array([-1]))
    ccd = ipctk.AdditiveCCD()
    theirs = ccd.edge_edge_ccd if edges else ccd.point_triangle_ccd
    for x, step in rng.normal(size=(400, 2, 4, 3)):
        hit, time = theirs(*x, *(x + step))
        ours = surface.bound(x, step, np.array([[0, 1, 2, 3, edges]], np.int32), 100.0, 1.0)
        # The toolkit also stops where its last advance goes beyond the end of the step.
        if ours < 1 or not hit:
            close(ours, time if hit else 1, 1e-9)
        cut += ours < 1
    assert cut > 20


@seeded
@given(seeds, st.sampled_from([0.02, 0.1, 30.0]))
def test_no_step_passes_through_anything(seed, length):
    rng = np.random.default_rng(seed)
    mesh, x = facing(rng, 0.7)
    position = rd.Field(x)
    reading = TracedEnergy(rd.Contact(1e-4).energy(mesh, position).terms, position)
    objective = Potential(Balance(reading.assembly, 3, np.zeros(x.size, bool)))
    objective.pose(reading.operands)
    step = length * (0.05 * rng.normal(size=x.shape) - (x[:, 1:2] > 0.104) * np.array([0, 1, 0]))
    theirs = collision_mesh(mesh)
    for _ in range(3):
        bound = objective.step_bound(x.ravel(), step.ravel())
        path = [x + t * step for t in np.linspace(0, bound, 20)]
        assert not intersecting_frames(mesh, path)
        x = path[-1]
        least = pairs(mesh, x).compute_minimum_distance(theirs, theirs.vertices(columns(x)))
        assert 0 < least < 1e-4**2  # The step goes on until the barrier acts.


def test_minimize_stops_at_a_thin_wall():
    mesh, wall = box(), rd.Mesh([[0.5, -9, -9], [0.5, 9, -9], [0.5, 0, 9]], triangles=[[0, 1, 2]])
    position, goal = rd.Field(mesh.points), rd.Field(mesh.points + np.array([2, 0, 0]))
    edges = rd.Connectivity(
        mesh.tets[:, [[0, 1], [0, 2], [0, 3], [1, 2], [1, 3], [2, 3]]].reshape(-1, 2)
    )
    total = (
        rd.Energy(lambda x, y: np.sum((x - y) ** 2), position, goal)
        + rd.Energy(
            lambda x, y: 1e3 * np.sum((x[0] - x[1] - y[0] + y[1]) ** 2),
            position[edges],
            goal[edges],
        )
        + rd.Contact(stiffness=1e10).energy(mesh, position, dt=1, obstacles=[wall])
    )
    assert 0.499 < total.minimize(position)[:, 0].max() < 0.5


def indent(young, depth, order):
    mesh = rd.Mesh.box((0.1, 0.05, 0.1), 4 - order, "tetra10" if order == 2 else "tetra")
    mesh.points -= (0.05, 0, 0.05)
    sample = rd.Solid(mesh, young, 0.3, 0, order=order, fixed="ymin")
    tip = box(0.03, 1, (0.003, 0.07, 0.002), (0.5, 0.2, 0.6))
    punch = rd.Solid(tip, 1e9, 0.3, 0, fixed=np.ones(8, bool), displacement=(0, -depth, 0))
    return rd.equilibrium([sample, punch], contact=rd.Contact(5e-4))


@both_modes
@pytest.mark.parametrize("order", [1, 2])
def test_indentation(mode, order):
    state = indent(1e5, 0.015, order)
    force = -state.reactions[-8:, 1].sum()
    assert force > 1
    assert state.stable
    close(state.reactions.sum(axis=0), 0, atol=1e-7 * force)
    sample, punch = (body.mesh for body in state.bodies)
    skin = np.vstack([sample.triangles, len(sample.points) + punch.triangles])
    assert not intersecting_frames(rd.Mesh(state.x, triangles=skin), [state.x])

    def load(p):
        return indent(1e5 * p[0], 0.015 * p[1], order).reactions[-8:, 1].sum()

    close(rd.grad(load, mode=mode)(np.ones(2)), differences(load, np.ones(2), 1e-5), 1e-5)


def test_a_guided_block_comes_to_rest_on_a_plane():
    def rest(density):
        guides = np.tile([True, False, True], (27, 1))
        block = rd.Solid(box(cells=2, at=(0, 0.3, 0)), 1e5, 0.0, density, "linear", fixed=guides)
        return rd.equilibrium(block, gravity=DOWN, obstacles=[FLOOR]).x[:, 1]

    heights = rest(1000.0)
    assert 0 < heights.min() < 1e-6
    close(0.1 - np.diff(heights.reshape(3, 3, 3).mean(axis=(0, 2))).sum(), 9800 * 0.01 / 2e5, 0.01)
    close(rd.jacobian(rest)(1000.0), differences(rest, 1000.0, 0.1), 1e-5, 1e-15)


def test_a_replay_closes_the_gap_of_a_static_contact():
    def force(depth):
        rollers = {"xmin": "x", "zmin": "z", "ymax": "y"}
        block = rd.Solid(
            box(at=(0, 1e-4, 0)), 1e9, 0, 0, "linear", fixed=rollers, displacement=(0, -depth, 0)
        )
        return -rd.equilibrium(block, obstacles=[FLOOR]).reactions[:, 1].sum()

    replayed = rd.jit(rd.value_and_grad(force))
    for depth in (2e-4, 2.1e-4, 1e-2):
        close(replayed(depth), (1e8 * (depth - 1e-4), 1e8), 2e-3)
    close(replayed(5e-5)[0], 0, 0, 1e-2)


@pytest.mark.parametrize("offset", [0, 5e6])
def test_steel_rests_with_the_stress_of_its_weight(offset):
    floor, rollers = rd.Plane((0, offset, 0), (0, 1, 0)), {"xmin": "x", "zmin": "z"}
    block = rd.Solid(box(cells=2, at=(offset, offset + 0.002, 0)), 2e11, 0.3, 7800, fixed=rollers)
    state = rd.equilibrium(block, gravity=DOWN, obstacles=[floor])
    close(state.stress[13, 1, 1], -7800 * 9.8 * 0.05, 0.01)
    close(state.u[:, 1], -0.002, 1e-5)


def solid(mesh, **options):
    return rd.Solid(mesh, 1e5, 0.3, 1000, **options)


@pytest.mark.parametrize(
    ("bodies", "obstacles", "message"),
    [
        ([box()], [FLOOR], "vertices 0, 1, 4 and 5 of the body lie on the plane"),
        ([box(at=(0, -0.01, 0))], [FLOOR], "lie behind the plane; the least height is -0.01"),
        (
            [box(), box(at=(0.031, 0.053, 0.017))],
            [],
            "the edge between .* of body . passes through",
        ),
        ([box(), box(at=(0.03, 0.1, 0.02))], [], "of body . touches .* of body"),
        ([box(), box(0.02, at=(0, 0.03, 0))], [], "vertex . of body 1 lies inside body 0"),
        ([box(0.02, at=(0, 0.03, 0))], [box()], "of the body lies inside obstacle 0"),
        (
            [joined(box(), box(at=(0.031, 0.053, 0.017)))],
            [box(at=(5, 0, 0))],
            "The start intersects",
        ),
    ],
)
def test_a_start_that_touches_is_refused(bodies, obstacles, message):
    with pytest.raises(rd.DataError, match=message):
        rd.simulate([solid(mesh) for mesh in bodies], dt=0.01, frames=1, obstacles=obstacles)
    with pytest.raises(rd.DataError, match=message):
        rd.equilibrium([solid(mesh, fixed=[0, 1, 2]) for mesh in bodies], obstacles=obstacles)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: rd.Contact(distance=0), "`distance` must be a positive, finite number, not 0"),
        (lambda: rd.Contact(stiffness=-1), "`stiffness`"),
        (lambda: rd.Contact(friction=np.nan), "`friction` must be zero or a positive"),
        (lambda: rd.Contact(slip_speed=[1, 2]), "`slip_speed`"),
        (lambda: rd.Plane((0, 0, 0), (0, 0, 0)), "`normal` cannot be zero"),
        (lambda: rd.Plane((0, 0), (0, 1, 0)), "`point` must be a finite vector"),
        (lambda: rd.Contact().energy(box(), box().points), "`position` must be an rd.Field"),
        (lambda: rd.Contact(friction=1).energy(box(), rd.Field(box().points)), "needs `previous`"),
        (lambda: rd.equilibrium(solid(box()), contact=1e-3), "`contact` must be an rd.Contact"),
        (lambda: rd.equilibrium(solid(box()), obstacles=[solid(box())]), "wholly fixed"),
        (
            lambda: rd.equilibrium(solid(box()), obstacles=FLOOR, contact=rd.Contact(friction=1)),
            "no friction",
        ),
        (lambda: rd.equilibrium(solid(box(), forces=lambda t: t)), "functions of time"),
    ],
)
def test_bad_settings_are_named(make, message):
    with pytest.raises(rd.DataError, match=message):
        make()


@pytest.mark.parametrize(("size", "what"), [(1e-3, "edges"), ((0.1, 8e-4, 0.1), "thickness")])
def test_a_distance_that_spans_the_mesh_warns(size, what):
    mesh = box(size, (4, 1, 4))
    with pytest.warns(UserWarning, match=f"not small beside the {what} of the mesh"):
        rd.Contact().energy(mesh, rd.Field(mesh.points))


@pytest.mark.parametrize("which", [0, 1])
@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda x: x[:2], r"now shaped \(2, 3\)"),
        (lambda x: x[:, :2], r"now shaped \(27, 2\)"),
        (lambda x: np.where(np.arange(27)[:, None] == 4, np.nan, x), "not finite in row 4"),
    ],
)
def test_positions_that_no_longer_suit_the_mesh_are_refused(which, change, message):
    mesh = box(0.1, 2)
    fields = rd.Field(mesh.points), rd.Field(mesh.points)
    energy = rd.Contact(friction=0.2).energy(mesh, *fields)
    fields[which].value = change(mesh.points)
    with pytest.raises(rd.DataError, match=message):
        energy.value()
