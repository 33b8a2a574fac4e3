"""Rubber, data by cell, and materials with a history, against closed forms."""

import meshio
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation
from solid_problems import ring
from support import both_modes, close, differences, runs_of

import retrodict as rd

BAR = rd.Mesh.box((4, 1, 1), 1, "hexahedron")
# Ogden's (1972) fit to Treloar's data, in kg/cm².
MODULI, POWERS = np.array([6.3, 0.012, -0.1]), np.array([1.3, 5, -2])


def bar(strain, E, nu, material, mesh=BAR, **options):
    """On rollers, so that its state is uniform."""
    rollers = {"xmin": "x", "ymin": "y", "xmax": "x"} | (
        {} if "plane" in options else {"zmin": "z"}
    )
    pull = mesh.points * strain * np.eye(mesh.dimension)[0]
    return rd.Solid(mesh, E, nu, 0, material, fixed=rollers, displacement=pull, **options)


def force(state):
    return state.reactions[state.bodies[0].mesh.groups["xmax"], 0].sum()


def ogden(H, mu=MODULI, alpha=POWERS):
    """The isochoric part alone, for which λ = −2μ/3."""
    return rd.Ogden(mu, alpha).energy(H, 3.0, -2.0, mu, alpha)


LOGS = st.sampled_from([0, 1e-3, 0.0158, 0.0159, 0.03, 0.2, 1.0, 1.8]) | st.floats(0, 1)


@given(LOGS, LOGS, st.booleans(), st.integers(0, 100))
def test_ogdens_energy_is_that_of_the_principal_stretches(a, b, inverted, seed):
    stretches = np.exp((-1) ** inverted * np.array([0, a, b]))
    turn, axes = Rotation.random(2, seed).as_matrix()
    isochoric = stretches / np.cbrt(stretches.prod())
    expected = MODULI / POWERS @ (np.sum(isochoric ** POWERS[:, None], axis=1) - 3)
    close(ogden(turn * stretches @ axes - np.eye(3)), expected, 1e-11, 1e-13)


@pytest.mark.parametrize("stretches", [(1, 1, 1), (2, 0.7, 0.7), (1.5, 1.5, 0.5), (1.01, 1, 1)])
def test_ogdens_law_has_three_derivatives_at_equal_stretches(stretches):
    """With α = 2 and −2 it is Mooney and Rivlin's, which is a formula in invariants."""
    direction = np.random.default_rng(0).normal(size=(3, 3))

    def by_invariants(H):
        C = (np.eye(3) + H).T @ (np.eye(3) + H)
        C = C / np.cbrt(np.linalg.det(C))
        return 0.3 * (np.trace(C) - 3) + 0.1 * ((np.trace(C) ** 2 - np.sum(C * C)) / 2 - 3)

    def derivatives(psi):
        slope = rd.grad(lambda t: psi(np.diag(stretches) - np.eye(3) + t * direction))
        return slope(0.0), rd.grad(slope)(0.0), rd.hessian(slope)(0.0)

    expected = derivatives(by_invariants)
    mu, alpha = np.array([0.6, -0.2]), np.array([2.0, -2])
    close(derivatives(lambda H: ogden(H, mu, alpha)), expected, 1e-9, 1e-13)
    law = rd.MooneyRivlin(0.3, 0.1)
    close(derivatives(lambda H: law.energy(H, 3.0, -2.0, 0.3, 0.1)), expected, 1e-9, 1e-13)


@pytest.mark.parametrize("stretch", [1 + 1e-12, 0.5, 4.0])
def test_a_tensile_test_of_ogdens_rubber(stretch):
    def measured(p):
        return force(rd.equilibrium(bar(stretch - 1, None, 0.5 - 1e-7, rd.Ogden(p[:3], p[3:]))))

    def incompressible(p):
        logs = p[3:] * np.log1p(stretch - 1)
        return p[:3] @ (np.expm1(logs) - np.expm1(-logs / 2)) / stretch

    p = np.r_[MODULI, POWERS]
    for ours, right in zip(
        *[rd.value_and_grad(f)(p) for f in (measured, incompressible)], strict=True
    ):
        close(ours, right, 1e-4)


def test_a_sheet_of_mooney_rivlin_rubber_in_plane_stress():
    def measured(c):
        sheet, law = rd.Mesh.box((4, 1), (2, 1)), rd.MooneyRivlin(*c)
        return force(rd.equilibrium(bar(1, None, 0.49999, law, sheet, plane="stress", thickness=3)))

    slopes = 3 * 2 * (2 - 1 / 4) * np.array([1, 1 / 2])
    close(np.hstack(rd.value_and_grad(measured)([0.3, 0.1])), [slopes @ (0.3, 0.1), *slopes], 1e-4)


@pytest.mark.slow
def test_a_clamped_strip_is_stretched_to_five_times_its_length_in_one_call():
    def pulled(cell_type):
        mesh = rd.Mesh.box((40, 20, 4), (6, 3, 1), cell_type)
        grips = {"fixed": ["xmin", "xmax"], "displacement": mesh.points * (4, 0, 0)}
        return force(rd.equilibrium(rd.Solid(mesh, 1, 0.4999, 0, "neo-hookean", **grips)))

    close([pulled("tetra"), pulled("hexahedron")], 80 / 3 * (5 - 1 / 25), 0.02)


def reinforced(F, mu, lam, fibre, stiffness):
    log_J, squared = np.log(np.linalg.det(F)), np.sum((F @ fibre) ** 2)
    matrix = mu / 2 * (np.sum(F * F) - 3) - mu * log_J + lam / 2 * log_J**2
    return matrix + stiffness / 8 * (squared - 1) ** 2


@pytest.mark.parametrize("order", [1, 2])
def test_each_cell_has_its_own_fibre(order):
    mesh = rd.Mesh.box((2, 1, 1), (2, 1, 1))
    left = mesh.points[mesh.cells, 0].mean(axis=1) < 1

    def modulus(k, angle):
        fibres = np.where(left[:, None], np.array([np.cos(angle), np.sin(angle), 0]), (0, 0, 1))
        law = rd.Hyperelastic(reinforced, fibre=fibres, stiffness=k)
        return force(rd.equilibrium(bar(1e-6, 1, 0, law, mesh, order=order))) / 1e-6

    # The halves are in series, with the moduli 1 + k and 1.
    close(rd.value_and_grad(modulus)(3.0, 0.0), (2 * 4 / 5, 2 / 25), 1e-5)
    close(rd.grad(modulus, 1)(3.0, 0.5), differences(lambda a: modulus(3.0, a), 0.5, 1e-2), 1e-3)


STEEL = np.array([250.0, 2000.0, 0.0])
STRAINS = 0.001, 0.002, 0.005, 0.01, 0.008, 0.004, 0
STRESSES = 200, 251.4851, 257.4257, 267.3267, -132.6733, -273.9143, -281.8351


def cycled(p, strains=STRAINS, **options):
    states = [None]
    for strain in strains:
        body = bar(strain, 200e3, 0.3, rd.Plastic(*p), **options)
        states.append(rd.equilibrium(body, after=states[-1]))
    return states[1:]


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"order": 1},
        {"mesh": rd.Mesh.box((4, 1, 1), 1)},
        {"mesh": rd.Mesh.box((4, 1), 1), "plane": "stress"},
    ],
)
def test_a_cycle_of_plastic_strain(options):
    states = cycled(STEEL, **options)
    close([force(state) for state in states], STRESSES, 1e-6)
    close([state.stress[-1, 0, 0] for state in states], STRESSES, 1e-6)
    close(states[-1].plastic_strain, (281.8351 - 250) / 2000, 1e-5)
    close(states[0].plastic_strain, 0, 0, 0)


@both_modes
def test_the_gradient_runs_through_the_history(mode):
    def stresses(p):
        return np.array([force(state) for state in cycled(p)])

    p = STEEL + np.array([0, 0, 1e-3])
    slopes = rd.jacobian(stresses, mode=mode)(p)
    close(slopes[3, :2], (0.990099, 0.00857759), 1e-5)
    close(slopes, differences(stresses, p, 1e-4), 1e-4, 1e-7)


def test_a_replay_yields_where_the_trace_did_not():
    def last(p):
        return force(cycled(p, (0.002, 0))[-1])

    replayed = rd.jit(rd.value_and_grad(last))
    close(replayed(4 * STEEL)[0], 0, 0, 1e-9)
    with runs_of(last) as runs:
        value, slopes = replayed(STEEL)
    assert not runs
    close([value, slopes[0]], (251.4851 - 400, 0.990099), 1e-6)


def test_a_history_outlives_its_trace(tmp_path):
    solve = rd.jit(lambda p: cycled(p, (0.01,))[0])
    solve(2 * STEEL)
    (state := solve(STEEL)).write(tmp_path / "bar.vtu")
    close(state.stress[0, 0, 0], STRESSES[3], 1e-6)
    close(
        force(rd.equilibrium(bar(0.008, 200e3, 0.3, rd.Plastic(*STEEL)), after=state)),
        STRESSES[4],
        1e-6,
    )


def test_kinematic_hardening_yields_early_on_the_way_back():
    close(force(cycled((250, 0, 2000), (0.01, 0))[-1]), -250 * 200 / 202, 1e-10)


@pytest.mark.parametrize("cell_type", ["triangle6", "quad9"])
def test_a_cylinder_flows_at_its_limit_pressure_and_keeps_a_residual_stress(cell_type, tmp_path):
    mesh = ring(4, cell_type)
    limit = 2 / 3**0.5 * 250 * np.log(2)

    def pressed(share, after=None):
        loads = {"fixed": {"ymin": "y", "ymax": "x"}, "pressure": {"xmin": share * limit}}
        body = rd.Solid(mesh, 200e3, 0.3, 0, rd.Plastic(250), plane="strain", **loads)
        return rd.equilibrium(body, after=after)

    loaded = pressed(0.99)
    released = pressed(0, loaded)
    close((loaded.stress - released.stress)[0, 1, 1], 0.99 * limit * 5 / 3, 0.03)
    assert released.u[0, 0] > 0.3 * loaded.u[0, 0]
    released.write(tmp_path / "ring.vtu")
    close(meshio.read(tmp_path / "ring.vtu").point_data["plastic_strain"], released.plastic_strain)
    with pytest.raises(rd.SolveError, match=r"beyond 9[89]\..% of the load"):
        pressed(1.01)


@pytest.mark.parametrize(("nu", "steps"), [(0.0, 1), (0.4999, 3)])
def test_relaxation(nu, steps):
    def stress(tau):
        body = bar(0.01, 1, nu, rd.Viscoelastic(2, tau))
        state = rd.equilibrium(body)
        for _ in range(steps):
            state = rd.equilibrium(body, after=state, dt=1 / steps)
        return state.stress[0, 0, 0]

    close(rd.value_and_grad(stress)(0.5), (0.01270671, 0.01082682), 1e-6)


def test_creep_is_of_second_order_in_time():
    law, rollers = rd.Viscoelastic([1.5, 0.5], [0.5, 0.5]), {"xmin": "x", "ymin": "y", "zmin": "z"}
    body = rd.Solid(BAR, 1, 0.3, 0, law, fixed=rollers, traction={"xmax": (1, 0, 0)})

    def error(steps):
        state = rd.equilibrium(body)
        for _ in range(steps):
            state = rd.equilibrium(body, after=state, dt=1 / steps)
        return state.strain[0, 0, 0] - (1 - 2 / 3 * np.exp(-1 / 1.5))

    close(np.log2(error(4) / error(8)), 2, 0.01)


def test_after_keeps_the_branch_and_the_supports():
    strip, ends = rd.Mesh.box((20, 1), (10, 1), "quad"), ["xmin", "xmax"]

    def strut(**loads):
        return rd.Solid(strip, 1, 0.3, 0, plane="strain", fixed=ends, **loads)

    for side in (-1, 1):
        loads = {"displacement": strip.points * (-0.05, 0), "traction": {"ymax": (0, side * 1e-4)}}
        released = rd.equilibrium(strut(), after=rd.equilibrium(strut(**loads)))
        assert side * released.at((10, 0.5))[1] > 2
        close(released.u[-1], (-1, 0), 1e-15)


def test_a_spring_holds_a_bar():
    mesh, rollers = rd.Mesh.box((4, 1, 1), 1, "hexahedron"), {"ymin": "y", "zmin": "z"}
    other = rd.Solid(mesh.with_points(mesh.points + 9), 1, 0.3, 0, fixed="xmin")
    body = rd.Solid(mesh, 8, 0, 0, "linear", order=1, fixed=rollers, traction={"xmax": (1, 0, 0)})
    end = rd.Connectivity(8 + mesh.groups["xmin"])

    def tip(k):
        def springs(u):
            return rd.Energy(lambda u: k / 2 * u[0] ** 2, u[end])

        return rd.equilibrium([other, body], energy=springs).u[-1, 0]

    close(rd.value_and_grad(tip)(0.5), (4 / 8 + 1 / (4 * 0.5), -1 / (4 * 0.5**2)), 1e-9)


def test_a_block_swings_on_springs():
    def moved(k):
        def springs(u):
            return rd.Energy(lambda u: k / 16 * (u @ u), u)

        block = rd.Solid(BAR, 1e6, 0.3, 1 / 4, "linear", velocity=(0, 1, 0))
        return rd.simulate(block, dt=0.01, frames=50, energy=springs).u[-1, 0, 1]

    close(rd.value_and_grad(moved)(4.0), (np.sin(1) / 2, (np.cos(1) - np.sin(1)) / 16), 2e-3)


def solved(material="linear", E=1, **options):
    return rd.equilibrium(bar(0.01, E, 0.3, material), **options)


def square(u):
    return u @ u


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: rd.Ogden([1, 2], [2]), r"`mu` has shape \(2,\), and `alpha` \(1,\)"),
        (lambda: rd.Ogden([1, 2], [2, 0]), "An `alpha` of Ogden's law is 0"),
        (lambda: rd.MooneyRivlin(1, -2), r"2 \(c10 \+ c01\) must be positive, but is -2"),
        (lambda: rd.Plastic(0), "`yield_stress` must be positive"),
        (lambda: rd.Plastic(1, np.ones((2, 2))), r"`hardening` has shape \(2, 2\)"),
        (lambda: rd.Viscoelastic(1, np.nan), "`times` must be positive and finite"),
        (lambda: rd.Hyperelastic(reinforced, fibre=1), r"function of \(F, mu, lam, fibre\)"),
        (lambda: solved(rd.MooneyRivlin(1, 0)), "give young=None"),
        (lambda: solved(rd.Plastic(1), None), "`young` must be an array"),
        (lambda: solved(rd.Plastic), "Give Plastic its constants"),
        (lambda: solved(rd.Plastic([1, 2])), "a row for each of the 1 hexahedra"),
        (lambda: solved(rd.Plastic(1), after=solved()), "its kind of material"),
        (lambda: solved(after=BAR), "a result of rd.equilibrium"),
        (lambda: solved(rd.Viscoelastic(1, 1), after=solved()), "needs `dt`"),
        (lambda: solved(dt=-1), "`dt` must be zero or a positive"),
        (lambda: rd.simulate(bar(0, 1, 0, rd.Plastic(1)), dt=1, frames=1), "carries no history"),
        (lambda: solved(energy=rd.Energy(square, rd.Field([[1]]))), "`energy` is a function"),
        (lambda: solved(energy=lambda u: 0), "`energy` returned 0"),
        (lambda: solved(energy=lambda u: rd.Energy(square, rd.Field(u.value))), "must read the"),
        (lambda: solved(energy=lambda u: rd.Energy(square, u[rd.Connectivity([8])])), "vertex 8"),
    ],
)
def test_refusals(call, message):
    with pytest.raises((rd.DataError, rd.MeshError), match=message):
        call()
