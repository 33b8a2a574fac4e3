"""A cantilever's deflection and gradient to 1% of the converged ones, with each kind of element."""

import sys
import time
import timeit
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from importlib.util import find_spec

import numpy as np

import retrodict as rd

from ..race import Call
from ..report import Row, Table, duration, verdict
from .equilibrium import in_new_process
from .mesh_scale import MOST_BYTES, peak_memory

SIZE, YOUNG, POISSON, FORCE = np.array([100.0, 10.0, 10.0]), 210e3, 0.3, 100.0
# The deflection, and its derivatives by the logarithms of E, ν and the depth. They are from
# scikit-fem, on graded bricks of 27 nodes.
EXACT = 0.1907, np.array([-0.1907, -0.0081 * POISSON, -0.569])
REQUIRED, ROUNDS, SECONDS = 0.01, 5, 1.0

Cells = tuple[int, int, int]
Result = tuple[float, np.ndarray]
QUADRATIC = [(n, 1, 1) for n in range(4, 25)] + [(n, 2, 2) for n in range(10, 41, 2)]
BRICKS = [(n, k, k) for k in (2, 3, 4, 5, 6, 8) for n in (20 * k, 25 * k, 30 * k)]
TETRAHEDRA = [(160, 10, 10)]  # It falls short, since 1% takes minutes and many GB.
LARGE = [(46, 16, 16), (24, 23, 22)]


def deflection(mesh: rd.Mesh, order: int, p: np.ndarray) -> float:
    """The mean over the loaded end. `p` has factors on E, ν and the depth."""
    traction = {"xmax": (0, 0, FORCE / (SIZE[1] * SIZE[2] * p[2]))}
    mesh = mesh.with_points(mesh.points * np.array([1, 1, p[2]]))
    options = {"order": order, "fixed": "xmin", "traction": traction}
    state = rd.equilibrium(rd.Solid(mesh, YOUNG * p[0], POISSON * p[1], 0, "linear", **options))
    return state.u[mesh.groups["xmax"], 2].mean()


def retrodict_call(cell_type: str, order: int, cells: Cells, replayed: bool = True) -> Call:
    loss = partial(deflection, rd.Mesh.box(SIZE, cells, cell_type), order)
    both = rd.value_and_grad(loss)
    return partial(rd.jit(both) if replayed else both, np.ones(3))


def torch_fem_call(cell_type: str, order: int, cells: Cells) -> Call:
    import torch
    from torchfem import Solid
    from torchfem.elements import linear_to_quadratic
    from torchfem.materials import IsotropicElasticity3D

    torch.set_default_dtype(torch.float64)
    mesh = rd.Mesh.box(SIZE, cells, cell_type)
    nodes, elements = torch.tensor(mesh.points), torch.tensor(mesh.cells)
    if order == 2:
        nodes, elements = linear_to_quadratic(nodes, elements)
    model = Solid(nodes, elements, IsotropicElasticity3D(YOUNG, POISSON))
    model.constraints[nodes[:, 0] == 0] = True
    traction = torch.tensor([0, 0, FORCE / (SIZE[1] * SIZE[2])])
    model.forces = model.integrate_surface_load(nodes[:, 0] == SIZE[0], traction)

    def gradient() -> Result:
        p = torch.ones(3, requires_grad=True)
        material = IsotropicElasticity3D(YOUNG * p[0], POISSON * p[1]).vectorize(len(elements))
        model.material, model.nodes = material, nodes * torch.cat([torch.ones(2), p[2:]])
        u, *_ = model.solve(differentiable_parameters=(material.C, model.nodes))
        loss = torch.sum(model.forces * u) / FORCE
        loss.backward()
        return loss.item(), p.grad.numpy()

    return gradient


def error(result: Result) -> float:
    gradient = np.linalg.norm(result[1] - EXACT[1]) / np.linalg.norm(EXACT[1])
    return max(abs(result[0] / EXACT[0] - 1), gradient)


def best_times(*calls: Call) -> np.ndarray:
    """In turns, for at least `ROUNDS` rounds and `SECONDS`."""
    rounds: list[list[float]] = []
    while len(rounds) < ROUNDS or np.sum(rounds) < SECONDS:
        rounds.append([timeit.timeit(call, number=1) for call in calls])
    return np.min(rounds, axis=0)


def coarsest(row: Row, setup: Callable[[Cells], Call], ladder: list[Cells]) -> Row:
    """`row` with the time on the first mesh of the ladder that is accurate enough, or its last."""
    print(f"Timing {row.name}", file=sys.stderr)
    for cells in ladder:
        if (missed := error((call := setup(cells))())) <= REQUIRED:
            break
    short = ", which fall short: the time is a lower bound" * bool(missed > REQUIRED)
    setting = f"{'×'.join(map(str, cells))} cells{short}"
    return replace(row, setting=setting, seconds=best_times(call)[0], error=missed)


def adjoints_share(cells: Cells) -> tuple[float, float]:
    loss = partial(deflection, rd.Mesh.box(SIZE, cells), 2)
    calls = (partial(rd.jit(f), np.ones(3)) for f in (rd.value_and_grad(loss), loss))
    both, alone = best_times(*calls)
    return alone, both / alone - 1


def large(cells: Cells) -> Row:
    """A block of cubic cells, each of six tetrahedra."""
    retrodict_call("tetra", 2, (4, 1, 1))()  # To compile the kernels.
    start = time.perf_counter()
    rd.value_and_grad(partial(deflection, rd.Mesh.box(cells, cells), 2))(np.ones(3))
    seconds, peak = time.perf_counter() - start, peak_memory()
    unknowns = 3 * np.prod(2 * np.array(cells) + 1)
    memory = f"peak {peak / 1e9:.2f} GB (at most 4, {verdict(peak <= MOST_BYTES)})"
    return Row(
        "Retrodict", f"{'×'.join(map(str, cells))} cells, {unknowns:,} unknowns; {memory}", seconds
    )


def run() -> Iterator[Table]:
    rows, traced_call = [], partial(retrodict_call, replayed=False)
    for name, setup, cell_type, order, ladder, target in [
        ("Retrodict, tetrahedra of order 2", retrodict_call, "tetra", 2, QUADRATIC, None),
        ("The same without `rd.jit`", traced_call, "tetra", 2, QUADRATIC, None),
        ("Retrodict, bricks of order 2", retrodict_call, "hexahedron", 2, QUADRATIC, None),
        ("Retrodict, bricks of order 1", retrodict_call, "hexahedron", 1, BRICKS, None),
        ("Retrodict, tetrahedra of order 1", retrodict_call, "tetra", 1, TETRAHEDRA, 10),
        ("torch-fem, bricks of 20 nodes", torch_fem_call, "hexahedron", 2, QUADRATIC, 5),
        ("torch-fem, tetrahedra of 10 nodes", torch_fem_call, "tetra", 2, QUADRATIC, 5),
    ]:
        row = Row(name, "torch-fem is not installed", target=target)
        if setup is not torch_fem_call or find_spec("torchfem"):
            row = in_new_process(coarsest, row, partial(setup, cell_type, order), ladder)
        rows.append(row)
    alone, share = in_new_process(adjoints_share, (40, 4, 4))
    caption = (
        "A steel bar, 100 × 10 × 10, clamped at one end and loaded across the other. The "
        "deflection, and the norm of the error of its gradient by the logarithms of E, ν and the "
        "depth, are within 1% on the coarsest mesh that does that. Best of warm calls: Retrodict's "
        "are replays, and torch-fem keeps its model. On 40×4×4 cells of tetrahedra of order 2, the "
        f"deflection alone takes {duration(alone)}, and the adjoint adds {share:.0%} (target: at "
        f"most 15%, {verdict(share <= 0.15)})."
    )
    yield Table("A cantilever at equal error", caption, rows)
    caption = "The first solve and its gradient. The memory is that of the whole process."
    yield Table(
        "Large meshes of order 2", caption, [in_new_process(large, cells) for cells in LARGE]
    )
