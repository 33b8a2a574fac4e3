"""On a GPU: a million element Hessians against JAX, and the large bunny against the CPU."""

import os
import time
import timeit
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import retrodict as rd
from retrodict.demos import bunny
from retrodict.energy.assembly.matrices import AssembledJacobian
from retrodict.energy.terms import TracedEnergy
from retrodict.kernels.cuda.runtime import check_device, cupy, fetch, put

from ..report import Listing, Row, Table, duration
from .bunny_pass import FRAMES
from .contact import bunny_mesh, forward_and_backward
from .equilibrium import in_new_process
from .hessian import LAM, MU, neo_hookean

CELLS = (56, 55, 55)
IMPACT = 37  # The last frame of the fall.


def elements(cells: tuple[int, int, int]) -> tuple[np.ndarray, ...]:
    """Positions, tetrahedra, shape gradients and volumes, and a vector to multiply by."""
    mesh, rng = rd.Mesh.box(np.array(cells) / 20, cells), np.random.default_rng(0)
    inverse = np.linalg.inv((mesh.points[mesh.tets[:, 1:]] - mesh.points[mesh.tets[:, :1]]).mT)
    G = np.hstack([-inverse.sum(1, keepdims=True), inverse])
    noise, v = rng.standard_normal((2, *mesh.points.shape))
    return mesh.points + 2e-3 * noise, np.array(mesh.tets), G, mesh.volumes, v.ravel()


def our_hessian(cells: tuple[int, int, int]) -> tuple[float, np.ndarray]:
    """The best time, and the matrix times a vector."""
    x, tets, G, volumes, v = elements(cells)
    position = rd.Field(x)
    energy = rd.Energy(neo_hookean, position[rd.Connectivity(tets)], rd.Field(G), rd.Field(volumes))
    reading = TracedEnergy(energy.terms, position)
    jacobian = AssembledJacobian(reading.assembly.gradient(0), 0, (3, 3), square=True)
    jacobian, arrays = jacobian.on_gpu(jacobian.pattern.on_gpu()), [*map(put, reading.operands)]

    def assemble():
        matrix = jacobian(arrays, jacobian.place(arrays))
        cupy().cuda.runtime.deviceSynchronize()
        return matrix

    product = fetch(assemble() @ put(v))
    return min(timeit.repeat(assemble, number=1, repeat=10)), product


def jax_hessian(cells: tuple[int, int, int]) -> tuple[float, np.ndarray, str]:
    import jax
    import jax.numpy as jnp
    from scipy import sparse

    jax.config.update("jax_enable_x64", True)
    x, tets, G, volumes, v = elements(cells)
    keys, places = np.unique(tets[:, :, None] * len(x) + tets[:, None], return_inverse=True)

    def energy(x, G, volume):
        F = x.T @ G
        log_J = jnp.log(F[0] @ jnp.cross(F[1], F[2]))
        return volume * (MU / 2 * (jnp.sum(F * F) - 3) - MU * log_J + LAM / 2 * log_J**2)

    @jax.jit
    def assemble(x, tets, G, volumes, places):
        blocks = jax.vmap(jax.hessian(energy))(x[tets], G, volumes).swapaxes(2, 3)
        return jax.ops.segment_sum(blocks.reshape(-1, 3, 3), places, len(keys))

    given = [
        *map(jnp.asarray, (x, tets.astype(np.int32), G, volumes, places.ravel().astype(np.int32)))
    ]
    starts = np.searchsorted(keys // len(x), np.arange(len(x) + 1))
    product = sparse.bsr_array((np.array(assemble(*given)), keys % len(x), starts)) @ v
    seconds = min(timeit.repeat(lambda: assemble(*given).block_until_ready(), number=1, repeat=10))
    return seconds, product, jax.default_backend()


def from_the_impact(mesh: rd.Mesh, device: str, frames: int = 10) -> tuple[float, np.ndarray]:
    """The time for a loss and its gradient, from the state in which free fall ends."""
    os.environ["RETRODICT_THREADS"] = "2"
    start = mesh.points - np.array([0, 9.8e-4 * IMPACT * (IMPACT + 1) / 2, 0])
    start[:, 1] += max(0.005 - start[:, 1].min(), 0)
    state = {"position": start, "velocity": (0, -0.098 * IMPACT, 0)}
    scene = {"gravity": (0, -9.8, 0), "obstacles": bunny.FLOOR, "contact": rd.Contact(friction=0.3)}

    def loss(material: dict[str, np.ndarray]) -> float:
        body = rd.Solid(mesh, *material.values(), bunny.MASS / mesh.volumes.sum(), order=1, **state)
        return np.sum(
            rd.simulate(body, dt=0.01, frames=frames, method="euler", device=device, **scene).x[-1]
            ** 2
        )

    rd.grad(loss)(bunny.uniform(mesh))  # To compile the kernels.
    began = time.perf_counter()
    value, _ = rd.value_and_grad(loss)(bunny.uniform(mesh))
    return time.perf_counter() - began, value


def whole_drop(mesh: rd.Mesh, frames: int = FRAMES) -> list[str]:
    runs = []

    def loss(material: dict[str, np.ndarray]) -> float:
        runs.append(bunny.drop(material, mesh, frames, device="cuda"))
        return -10 * np.sum(runs[-1].x[-1] ** 2)

    times = forward_and_backward(loss, bunny.uniform(mesh))
    body = runs[0].bodies[0]
    for x in runs[0].x:  # The CPU's check of a start raises if anything touches or intersects.
        start, still = rd.Field(x), rd.Field(x)
        touching = rd.Contact(stiffness=1e-9).energy(body.mesh, start, obstacles=bunny.FLOOR)
        held = touching + rd.Energy(lambda a, b: np.sum((a - b) ** 2), start, still)
        held.minimize(start, fixed=np.ones(len(x), bool))
    return [
        *map(duration, times),
        str(len(runs[0].stats.unconverged)),
        f"none in {len(runs[0].x)} frames",
    ]


def run(bunnies: Path | None = None) -> Iterator[Table | Listing]:
    try:
        in_new_process(check_device, "cuda")
    except rd.DeviceError as error:
        yield Table("Solids on a GPU", "Skipped.", [Row("Retrodict", str(error))])
        return
    ours, product = in_new_process(our_hessian, CELLS)
    theirs, exact, backend = in_new_process(jax_hessian, CELLS)
    target = 30 if backend == "gpu" else None
    rows = [
        Row("Retrodict", "atomic sums", ours, np.abs(product - exact).max() / np.abs(exact).max()),
        Row("JAX", f"`vmap(hessian)` and `segment_sum`, on its {backend}", theirs, target=target),
    ]
    caption = f"{6 * np.prod(CELLS):,} Neo-Hookean tetrahedra, assembled on a known pattern."
    yield Table("Hessians on a GPU", caption, rows)

    mesh = bunny_mesh(bunnies, "large")
    (gpu, loss), (cpu, exact) = (in_new_process(from_the_impact, mesh, d) for d in ("cuda", "cpu"))
    rows = [
        Row("Retrodict", "cuda", gpu, abs(loss / exact - 1)),
        Row("Retrodict", "two threads", cpu, target=20),
    ]
    caption = f"{len(mesh.tets):,} tetrahedra, ten frames from the impact, forwards and backwards."
    yield Table("The bunny's impact on a GPU", caption, rows)
    header = "Forward", "Backward", "Unconverged frames", "Intersections"
    yield Listing(
        "The whole drop on a GPU", f"{FRAMES} frames.", header, [in_new_process(whole_drop, mesh)]
    )
