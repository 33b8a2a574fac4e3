"""A hanging beam's equilibrium, and a loss's gradient for each tetrahedron's modulus."""

import sys
import timeit
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import numpy as np

import retrodict as rd

from ..race import Call, new_process
from ..report import Row, Table, duration, verdict

SIZE, CELLS = (1.0, 2 / 15, 2 / 15), (60, 8, 8)
POISSON, DENSITY, GRAVITY = 0.3, 1000.0, np.array([0, 0, -9.81])
REQUIRED = 1e-6
ROUNDS = 4

Result = tuple[float, np.ndarray]  # The loss and its gradient.


def moduli(count: int) -> np.ndarray:
    """Random, and such that the tip sags by about 0.19 of the length."""
    return 4e6 * np.random.default_rng(0).uniform(0.5, 1.5, count)


def squared_displacement(mesh: rd.Mesh, young: np.ndarray) -> float:
    beam = rd.Solid(mesh, young, POISSON, DENSITY, "neo-hookean", order=1, fixed="xmin")
    return np.sum((rd.equilibrium(beam, gravity=GRAVITY).x - mesh.points) ** 2)


def retrodict_settings() -> Iterator[tuple[str, Call]]:
    mesh = rd.Mesh.box(SIZE, CELLS)
    loss = partial(squared_displacement, mesh)
    yield "defaults", partial(rd.value_and_grad(loss), moduli(len(mesh.tets)))


def torch_fem_settings() -> Iterator[tuple[str, Call]]:
    """One load increment, as the load allows, and the loosest tolerances that may be enough."""
    import torch
    from torchfem import Solid
    from torchfem.materials import Hyperelastic3D

    torch.set_default_dtype(torch.float64)
    mesh = rd.Mesh.box(SIZE, CELLS)
    lame = torch.tensor([0.5, POISSON / (1 - 2 * POISSON)]) / (1 + POISSON)

    def psi(F: torch.Tensor, params: torch.Tensor) -> torch.Tensor:
        # The triple product is faster than the `logdet` that torch-fem's manual suggests.
        log_J = torch.log(torch.dot(F[0], torch.linalg.cross(F[1], F[2])))
        return params[0] / 2 * (torch.sum(F * F) - 3) - params[0] * log_J + params[1] / 2 * log_J**2

    start = torch.tensor(moduli(len(mesh.tets)))
    material = Hyperelastic3D(psi, start[:, None] * lame)
    model = Solid(torch.tensor(mesh.points), torch.tensor(mesh.tets), material)
    model.constraints[torch.tensor(mesh.groups["xmin"])] = True
    model.forces = model.integrate_body_load(torch.tensor(DENSITY * GRAVITY))

    def gradient(**options: object) -> Result:
        young = start.clone().requires_grad_()
        model.material.params = params = young[:, None] * lame
        u, *_ = model.solve(max_iter=30, differentiable_parameters=params, **options)
        loss = torch.sum(u**2)
        loss.backward()
        return loss.item(), young.grad.numpy()

    # Jacobi in place of AMG takes a third longer, and the direct solver five times as long.
    for rtol, stol in ((1e-3, 1e-4), (3e-4, 1e-4), (1e-4, 1e-3), (1e-4, 1e-5), (1e-6, 1e-7)):
        options = {"method": "cg", "preconditioner": "amg", "rtol": rtol, "stol": stol}
        yield f"CG with AMG, rtol {rtol:.0e}, stol {stol:.0e}", partial(gradient, **options)
    yield "reference", partial(gradient, rtol=1e-10, atol=0.0, stol=1e-12)


def error(result: Result, reference: Result) -> float:
    gradient = np.linalg.norm(result[1] - reference[1]) / np.linalg.norm(reference[1])
    return max(abs(result[0] / reference[0] - 1), gradient)


def reference() -> Result:
    return dict(torch_fem_settings())["reference"]()


def fastest(row: Row, settings: Callable[[], Iterator[tuple[str, Call]]], exact: Result) -> Row:
    """`row` with the best time of the fastest setting that is accurate enough."""
    print(f"Timing {row.name}", file=sys.stderr)
    calls = {setting: call for setting, call in settings() if setting != "reference"}
    errors = {setting: error(call(), exact) for setting, call in calls.items()}
    accurate = [setting for setting in calls if errors[setting] <= REQUIRED]
    if not accurate:
        return replace(row, setting=f"no setting reaches {REQUIRED:g}")
    rounds = [[timeit.timeit(calls[name], number=1) for name in accurate] for _ in range(ROUNDS)]
    seconds, setting = min(zip(np.min(rounds, axis=0), accurate, strict=True))
    return replace(row, setting=setting, seconds=seconds, error=errors[setting])


def with_and_without_gradient() -> tuple[float, float]:
    mesh = rd.Mesh.box(SIZE, CELLS)
    loss, young = partial(squared_displacement, mesh), moduli(len(mesh.tets))
    calls = partial(rd.value_and_grad(loss), young), partial(loss, young)
    rounds = [[timeit.timeit(call, number=1) for call in calls] for _ in range(3 * ROUNDS)]
    return tuple(np.min(rounds, axis=0))


def in_new_process(function: Callable, *args: object) -> object:
    with new_process({}) as process:
        return process.submit(function, *args).result()


def run() -> Iterator[Table]:
    both, alone = in_new_process(with_and_without_gradient)
    ours, peer = Row("Retrodict", "defaults"), Row("torch-fem", "", target=5)
    try:
        exact = in_new_process(reference)
    except ModuleNotFoundError as missing:
        peer = replace(peer, setting=f"{missing.name} is not installed")
        rows = [replace(ours, seconds=both), peer]
    else:
        rows = [
            in_new_process(fastest, ours, retrodict_settings, exact),
            in_new_process(fastest, peer, torch_fem_settings, exact),
        ]
    share = both / alone - 1
    caption = (
        "A Neo-Hookean beam of 23,040 tetrahedra and 14,580 unknowns, solved from rest. torch-fem "
        f"keeps its model between calls, and has its fastest setting that is within {REQUIRED:g} "
        f"of its own tightest solve. Best of {ROUNDS} warm calls. The equilibrium alone takes "
        f"Retrodict {duration(alone)}, so the adjoint adds {share:.0%} (target: at most 15%, "
        f"{verdict(share <= 0.15)})."
    )
    yield Table("Equilibrium and gradient", caption, rows)
