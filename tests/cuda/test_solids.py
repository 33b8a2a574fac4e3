"""Solids with device="cuda", against the CPU."""

import numpy as np
import pytest
from scenes import BLOCK, DOWN, FLOOR, GIVEN, block, block_loss, box, intersecting_frames, joined
from support import close

import retrodict as rd
from retrodict.kernels.cuda.runtime import fetch, put
from retrodict.solids.checks import present
from retrodict.solids.contact.cuda import bvh
from retrodict.solids.contact.native.state import APART


def on_both(function, *primals, **options):
    """The value and the derivative on each device, as pairs."""
    return zip(
        *[rd.value_and_grad(function, **options)(*primals, device) for device in ("cuda", "cpu")],
        strict=True,
    )


def test_the_block_is_its_reference(cupy):
    run = block(GIVEN, device="cuda")
    assert type(run.x) is np.ndarray
    assert run.stats.solver == "pcg"
    close(run.x[-1], BLOCK["final_positions"], 0, 1e-9)
    gradient = rd.grad(block_loss)(GIVEN, device="cuda")
    for name, exact in BLOCK["gradient"].items():
        close(gradient[name], exact, 1e-5)


def pushed(p, device, **options):
    """A held body that moves, against a free one, with friction, over an obstacle and a floor."""
    lower = rd.Solid(box(0.1, 2, (0, 5e-4, 0)), 1e5 * p[0], 0.3, 1000, order=1)
    upper = box(0.07, 2, (0.004, 0.112, 0.007), (0.2, 0.5, 0.1))
    upper = rd.Solid(
        upper,
        5e4,
        0.4,
        800,
        order=1,
        fixed="ymax",
        displacement=lambda t: (0.1 * t, -0.4 * t * p[1], 0),
    )
    contact, post = (
        rd.Contact(2e-3, friction=0.3 * p[2], slip_speed=0.01),
        box(0.03, 1, (0.0665, 0.03, 0)),
    )
    scene = {"gravity": DOWN, "obstacles": [FLOOR, post], "contact": contact, "device": device}
    return rd.simulate([lower, upper], dt=0.01, frames=4, **scene, **options)


@pytest.mark.parametrize(("mode", "gradient"), [("adjoint", "exact"), ("forward", "projected")])
def test_bodies_in_contact(cupy, mode, gradient):
    def loss(p, device):
        run = pushed(p, device, gradient=gradient)
        assert not intersecting_frames(joined(*[body.mesh for body in run.bodies]), present(run.x))
        return np.sum(run.x[-1] ** 2) + np.sum(run.reactions[:, :, 1]) / 100

    values, slopes = on_both(loss, np.ones(3), mode=mode)
    close(*values, 1e-8)
    close(*slopes, 1e-5)


@pytest.mark.slow
def test_a_second_derivative_of_an_equilibrium(cupy):
    def sag(g, device):
        beam = rd.Solid(rd.Mesh.box((1, 0.2, 0.2), (3, 1, 1)), 1e6, 0.3, 1000, fixed="xmin")
        return rd.equilibrium(beam, gravity=(0, 0, -g), device=device).x[-1, 0]

    close(rd.hessian(sag)(9.8, "cuda"), rd.hessian(sag)(9.8, "cpu"), 1e-6)


def test_equilibrium_under_a_pressure(cupy):
    def sag(p, device):
        mesh = rd.Mesh.box((1, 0.2, 0.2), (5, 1, 1))
        beam = rd.Solid(mesh, 1e6 * p[0], 0.3, 1000, fixed="xmin", pressure={"ymax": 500 * p[1]})
        state = rd.equilibrium(beam, gravity=DOWN, device=device)
        assert state.stable
        return state.x[-1, 1] + state.reactions[0, 0] / 1e3

    values, slopes = on_both(sag, np.ones(2))
    close(*values, 1e-8)
    close(*slopes, 1e-6)


def test_indentation(cupy):
    def force(depth, device):
        sample = rd.Solid(box((0.1, 0.05, 0.1), 1), 1e5, 0.3, 0, fixed="ymin")
        tip = box(0.03, 1, (0.003, 0.07, 0.002), (0.5, 0.2, 0.6))
        punch = rd.Solid(tip, 1e9, 0.3, 0, fixed=range(8), displacement=(0, -depth, 0))
        return rd.equilibrium([sample, punch], device=device).reactions[-8:, 1].sum()

    values, slopes = on_both(force, 0.015)
    assert values[0] < -1
    close(*values, 1e-7)
    close(*slopes, 1e-5)


def test_the_broad_phase_finds_the_cpus_pairs_beside_a_huge_triangle(cupy, monkeypatch):
    def unordered(pairs):
        splits = [(row[: 1 + row[4]], row[1 + row[4] : 4]) for row in fetch(pairs).tolist()]
        return sorted(sorted(map(sorted, sides)) for sides in splits)

    mesh, count = box(0.1, 8), 9**3
    ramp = [[-3, -1.003, -2], [3, 0.997, -2], [0, -0.003, 4]]  # Its box holds the whole body.
    x = np.vstack([mesh.points @ np.array([[1, 1 / 3, 0], [0, 1, 0], [0, 0, 1]]), ramp])
    triangles = np.vstack([mesh.triangles, count + np.arange(3)])
    host = bvh.BVH(x, triangles, np.full(len(triangles), APART))
    monkeypatch.setattr(bvh, "_MOST_VISITS", len(triangles) // 2)
    remote, step = bvh.DeviceBVH(host), np.zeros_like(x)
    step[:count, 1] = -0.01 - x[:count, 0] / 10

    expected, found = host.near(x, 0.01), remote.near(put(x), 0.01)
    assert (expected[:, 3] >= count).sum() >= 81
    assert unordered(found) == unordered(expected)
    bound = host.bound(x, step, expected, 1e-3, 1.0)
    assert 0 < bound < 0.5
    close(remote.bound(put(x), put(step), found, 1e-3, 1.0), bound, 1e-9)


def test_frames_stay_on_the_device(on_host):
    import host_cuda

    def moved(frames):
        host_cuda.MOVED.update(up=0, down=0)
        rd.simulate(body, dt=0.01, frames=frames, gravity=DOWN, obstacles=FLOOR, device="cuda")
        return np.array(list(host_cuda.MOVED.values()))

    body = rd.Solid(box(0.1, 6, (0, 1e-3, 0)), 1e4, 0.3, 1000, order=1)
    up, down = (moved(12) - moved(10)) / 2 / body.position.nbytes
    close(up * body.position.nbytes, 24)  # Three numbers that describe the step.
    assert 1 < down < 1.7  # The result itself, and scalars.


def test_a_full_card_is_named(on_host, monkeypatch):
    def empty(*arguments):
        raise on_host.cuda.memory.OutOfMemoryError(5_000_000_000, 80_000_000_000)

    monkeypatch.setattr(on_host, "empty", empty, raising=False)
    with pytest.raises(rd.DeviceError, match=r"too little memory.*5,000,000,000 bytes"):
        block(GIVEN, device="cuda")


def test_a_motion_of_order_2(cupy):
    def swing(young, device):
        body = rd.Solid(rd.Mesh.box(0.1, 1, "hexahedron"), young, 0.3, 1000, fixed="xmin")
        return rd.simulate(body, dt=0.01, frames=2, gravity=DOWN, device=device).u[-1, -1, 1]

    for pair in on_both(swing, 1e5):
        close(*pair, 1e-5)


def test_a_pressure_field_and_a_plane_body_are_refused(on_host):
    with pytest.raises(rd.DeviceError, match="pressure, which order=2"):
        rd.equilibrium(rd.Solid(box(), 1, 0.45, 0, fixed="xmin"), device="cuda")
    sheet = rd.Solid(rd.Mesh.box((1, 1), 1), 1, 0.3, 0, plane="stress", fixed="xmin")
    with pytest.raises(rd.DeviceError, match="plane bodies"):
        rd.equilibrium(sheet, device="cuda")


def test_python_in_a_material_is_refused(on_host):
    stiffening = rd.opaque(lambda x: x**2, jacobian=lambda x: 2 * x)
    body = rd.Solid(
        box(), 1e5, 0.3, 1, lambda F, mu, lam: mu * stiffening(np.sum(F * F) - 3), order=1
    )
    with pytest.raises(rd.DeviceError, match=r"cannot call rd\.opaque"):
        rd.simulate(body, dt=0.01, frames=1, device="cuda")
