"""Time steps of second order, damping and friction, against closed forms."""

import numpy as np
import pytest
from scenes import DOWN, FLOOR, box
from scipy.integrate import solve_ivp
from scipy.linalg import expm
from support import both_modes, close, differences

import retrodict as rd

STEEL, DENSITY, AMPLITUDE = 210e9, 7850, 1e-5
OMEGA = np.pi / 2 * np.sqrt(STEEL / DENSITY)


def rod(steps, periods=1.0, young=STEEL, phase=0.0, cells=20, **options):
    """In its lowest axial mode, u = A sin(πx/2) cos(ωt − phase). `steps` are those in a period."""
    mesh = rd.Mesh.box((1, 0.1, 0.1), (cells, 1, 1))
    held = np.ones(mesh.points.shape, bool)
    held[:, 0] = mesh.points[:, 0] == 0
    mode = np.outer(AMPLITUDE * np.sin(np.pi / 2 * mesh.points[:, 0]), (1, 0, 0))
    start = {
        "position": mesh.points + np.cos(phase) * mode,
        "velocity": np.sin(phase) * OMEGA * mode,
    }
    body = rd.Solid(mesh, young, 0, DENSITY, "linear", fixed=held, **start, **options)
    return rd.simulate(body, dt=2 * np.pi / OMEGA / steps, frames=round(periods * steps))


def tip(run):
    return run.at((1, 0.05, 0.05))[:, 0] / AMPLITUDE


@pytest.mark.parametrize("phase", [0, np.pi / 2])
def test_a_vibration_keeps_its_amplitude(phase):
    run = rod(50, phase=phase)
    u, v = tip(run), run.v[:, -1, 0] / (AMPLITUDE * OMEGA)
    assert 0.993 < np.hypot(u[-1], v[-1]) < 1
    close(u, np.cos(OMEGA * run.t - phase), 0, 0.035)
    close(v, -np.sin(OMEGA * run.t - phase), 0, 0.035)
    middle = np.flatnonzero(run.bodies[0].mesh.points[:, 0] == 0.5)[0]
    strain = AMPLITUDE * np.pi / 2 * np.cos(np.pi / 4) * u[1:]
    close(run.strain[1:, middle, 0, 0], strain, 0, 0.02 * AMPLITUDE)
    close(run.stress[1:, middle, 0, 0], STEEL * strain, 0, 0.02 * STEEL * AMPLITUDE)


@both_modes
def test_a_vibrations_gradient(mode):
    slope = rd.grad(lambda young: tip(rod(100, 0.25, young, cells=10))[-1], mode=mode)(STEEL)
    close(slope, -np.pi / 2 / (2 * STEEL), 1e-2)


@pytest.mark.parametrize(("method", "order"), [("auto", 2), ("euler", 1)])
@pytest.mark.parametrize("damping", [(0, 0), (0.5, 0.1)])
def test_observed_order(method, order, damping):
    """One vertex of a tetrahedron is a mass of 1/24 on a spring of 1/6."""
    mesh, rate = (
        rd.Mesh(np.vstack([np.eye(3), np.zeros(3)]), [range(4)]),
        damping[0] + 4 * damping[1],
    )
    start = {"position": mesh.points * (1.1, 1, 1), "velocity": mesh.points * (0.3, 0, 0)}
    body = rd.Solid(mesh, 1, 0, 1, "linear", order=1, fixed=[1, 2, 3], damping=damping, **start)
    exact, errors = expm(np.array([[0, 1], [-4, -rate]])) @ (0.1, 0.3), []
    for frames in (40, 80):
        run = rd.simulate(body, dt=1 / frames, frames=frames, method=method)
        errors.append(np.linalg.norm(exact - (run.u[-1, 0, 0], run.v[-1, 0, 0])))
    close(np.log2(errors[0] / errors[1]), order, 0, 0.06)


@pytest.mark.parametrize("damping", [(0.1 * OMEGA, 0), (0, 0.1 / OMEGA)])
def test_rayleigh_damping(damping):
    run, zeta = rod(100, 0.6, cells=10, damping=damping), 0.05
    angle, decay = OMEGA * np.sqrt(1 - zeta**2) * run.t, np.exp(-zeta * OMEGA * run.t)
    close(tip(run), decay * (np.cos(angle) + zeta * np.sin(angle)), 0, 5e-3)


@pytest.mark.parametrize(
    ("cell_type", "options"),
    [("hexahedron", {}), ("quad", {"plane": "strain"}), ("triangle", {"plane": "stress"})],
)
def test_damping_is_proportional_to_the_stiffness_of_rubber(cell_type, options):
    """Without inertia, (K + βK d/dt) u = f creeps to the static solution as 1 − exp(−t/β)."""
    size = (4, 1) if options else (4, 1, 1)
    mesh, load = rd.Mesh.box(size, (2, 1, 1)[: len(size)], cell_type), {"xmax": (0, 1e-7, 0)}
    body = rd.Solid(mesh, 1, 0.4999, 1e-9, fixed="xmin", traction=load, damping=(0, 2), **options)
    static = rd.equilibrium(body).u
    close(rd.simulate(body, dt=0.1, frames=10).u[-1], -np.expm1(-0.5) * static, 2e-3, 1e-9)


def test_stiffness_damping_does_not_slow_a_rotation():
    mesh = box(at=(0, -0.05, 0))
    spin = np.cross((0, 0, 10), mesh.points)
    free, damped = (
        rd.simulate(rd.Solid(mesh, 1e9, 0.3, 1e3, velocity=spin, damping=d), dt=0.01, frames=8).x
        for d in (None, (0, 1e-3))
    )
    close(damped, free, 0, 1e-6)


def test_a_constant_acceleration_is_exact():
    body = rd.Solid(box(), 1e5, 0.3, 1000, velocity=(1, 2, 0))
    run = rd.simulate(body, dt=0.1, frames=6, gravity=DOWN, obstacles=rd.Plane((0, -9, 0), -DOWN))
    t, zero = run.t[:, None, None], 0 * run.u
    close(run.u, zero + t * (1, 2, 0) + t**2 / 2 * DOWN, 0, 1e-9)
    close(run.v, zero + (1, 2, 0) + t * DOWN, 0, 1e-8)


def test_a_load_that_varies_is_followed_to_second_order():
    def moved(frames):
        body = rd.Solid(box(), 1e9, 0.3, 1000, traction={"xmax": lambda t: (100 * np.cos(t), 0, 0)})
        return rd.simulate(body, dt=1 / frames, frames=frames).u[-1, :, 0].mean()

    errors = [moved(frames) - (1 - np.cos(1)) for frames in (20, 40)]
    close(np.log2(errors[0] / errors[1]), 2, 0.1)


def sliding(friction, degrees, dt, until, height=0.05, velocity=(0, 0, 0), gap=1e-3, **options):
    """A stiff block on a slope that falls towards x. Its displacement in each frame."""
    mesh, angle = box((0.1, height, 0.1), 1, (0, gap, 0)), np.radians(degrees)
    return rd.simulate(
        rd.Solid(mesh, 1e9, 0.3, 1000, velocity=velocity, **options),
        dt=dt,
        frames=round(until / dt),
        gravity=9.81 * np.array([np.sin(angle), -np.cos(angle), 0]),
        obstacles=[FLOOR],
        contact=rd.Contact(friction=friction, slip_speed=1e-6),
    ).u.mean(axis=1)


def test_friction_holds_from_the_first_step():
    slid, slope = rd.value_and_grad(lambda mu: sliding(mu, 26, 0.04, 1)[-1, 0])(0.5)
    assert 0 < slid < 2e-6
    assert abs(slope) < 2e-5


@pytest.mark.parametrize("gap", [9.8e-4, 5e-4, 1e-5])
def test_a_start_within_the_contact_distance_is_not_launched(gap):
    assert np.abs(sliding(0.5, 26, 0.01, 0.1, gap=gap)).max() < 5e-5


def test_a_replay_fits_the_barrier_to_its_own_start():
    def rise(gap):
        body = rd.Solid(mesh, 1e9, 0.3, 1000, order=1, position=mesh.points + gap * FLOOR.normal)
        return rd.simulate(body, dt=0.01, frames=3, gravity=DOWN, obstacles=FLOOR).x[-1, :, 1].min()

    mesh, replayed = box(), rd.jit(rise)
    close([replayed(8e-4), replayed(2e-4)], [8e-4, 2e-4], 0.04)


def test_a_block_slides_down_a_steeper_slope():
    found = rd.value_and_grad(lambda mu: 2 * sliding(mu, 30, 0.04, 0.4)[-1, 0] / 0.4**2)(0.5)
    close(found, [0.65715, -8.4957], 1e-4)


def test_a_block_stops_where_coulomb_says():
    slid, slope = rd.value_and_grad(lambda mu: sliding(mu, 0, 0.01, 0.4, 0.02, (1, 0, 0))[-1, 0])(
        0.3
    )
    close(slid, 0.169895, 1e-5)
    close(slope, -0.566316, 2e-3)


def test_friction_on_a_curved_path_is_of_second_order():
    def rates(t, y):
        along, normal = 9.81 * np.sin(np.pi / 6), 9.81 * np.cos(np.pi / 6)
        return [*y[2:], *((along, 0) - 0.4 * normal * y[2:] / np.linalg.norm(y[2:]))]

    exact = solve_ivp(rates, (0, 0.4), [0, 0, 0, 2], rtol=1e-10, atol=1e-12).y[:2, -1]
    ends = [sliding(0.4, 30, dt, 0.4, 0.02, (0, 0, 2), order=1)[-1, ::2] for dt in (0.04, 0.02)]
    errors = np.linalg.norm(ends - exact, axis=1)
    assert errors[1] < 5e-4
    close(np.log2(errors[0] / errors[1]), 2, 0.15)


def dropped(young, gap, dt, frames, cells=1, density=1000, **options):
    body = rd.Solid(box(0.1, cells, (0, gap, 0)), young, 0.3, density, order=1, velocity=(0, -1, 0))
    return rd.simulate(body, dt=dt, frames=frames, obstacles=[FLOOR], **options)


@pytest.mark.parametrize("gap", [0.001, 0.004, 0.0211, 0.024, 0.026, 0.0295])
def test_an_impact_within_one_step_gains_no_energy(gap):
    run = dropped(2e11, gap, 0.01, 9)
    assert np.abs(run.v[-3:]).max() < 1e-3
    assert 0 < len(run.stats.limited) <= 6


def test_a_bounce_that_is_resolved_is_not_damped():
    def rebound(dt, **options):
        run = dropped(1e5, 0.0035, dt, round(0.05 / dt), cells=2, **options)
        return np.average(run.v[-1, :, 1], weights=np.bincount(run.bodies[0].mesh.tets.ravel()))

    converged = rebound(5e-4)
    close(rebound(1e-3), converged, 0.03)
    assert rebound(1e-3, method="euler") < 0.85 * converged


@both_modes
def test_the_limiter_is_differentiated(mode, monkeypatch):
    def loss(p):
        density = 1000 * np.linspace(1, 2, 6) ** p[2]
        run = dropped(1e5 * p[0], 0.0135 * p[1], 0.005, 12, density=density)
        return np.sum(run.u[-1, :, 1]) + 0.01 * np.sum(run.v**2)

    expected = differences(loss, np.ones(3), 1e-6)
    close(rd.grad(loss, mode=mode)(np.ones(3)), expected, 1e-5)
    monkeypatch.setattr("retrodict.energy.dynamics.grad", lambda f: np.zeros_like)
    assert not np.allclose(rd.grad(loss, mode=mode)(np.ones(3)), expected, 1e-3)


def test_a_linear_solid_is_factorised_once_for_each_length_of_step():
    assert [rod(50, periods).stats.factorisations for periods in (0.2, 0.4)] == [5, 5]


@pytest.mark.parametrize("method", ["auto", "euler"])
def test_a_stiff_body_spins_as_a_softer_one_does(method):
    mesh = box(0.01, 1, (0, -0.005, 0))
    options = {"order": 1, "velocity": np.cross((0, 0, 2 * np.pi), mesh.points)}
    rubber, steel = (
        rd.simulate(rd.Solid(mesh, young, 0.3, 7800, **options), dt=0.04, frames=8, method=method)
        for young in (1e7, 2e11)
    )
    close(steel.u, rubber.u, 0, 1e-6)
    assert steel.stats.most_iterations < 40
