"""The Brusselator's first gradient against diffrax's, and its growth up to 200,000 states."""

import shutil
import tempfile
import time
import tracemalloc
from collections.abc import Iterator
from functools import partial
from itertools import pairwise
from pathlib import Path

from ..brusselator import Shape, brusselator, reference
from ..first_call import diffrax_first, first_calls, retrodict_first
from ..gradients import diffrax_gradient, retrodict_gradient
from ..problem import reference as small_reference
from ..race import new_process
from ..report import Listing, Row, Table, duration, verdict
from .brusselator import STEPS
from .first_gradient import PROBLEM

TOLERANCE, ROUNDS, MOST_GROWTH = 1e-7, 2, 13
SHAPES = [(40, 25), (100, 100), (400, 250)]


def _on_small_model() -> tuple[float, tuple]:
    """An adjoint and its replay compile the solver's loops, and nothing of the Brusselator."""
    import retrodict as rd

    def loss(p):
        sol = rd.solve_ivp(PROBLEM.rates, (0, 10), PROBLEM.y0, t_eval=PROBLEM.times, args=(p,))
        return ((sol.y - 1) ** 2).sum()

    gradient = rd.jit(rd.value_and_grad(loss, mode="adjoint"))
    return retrodict_first(lambda: lambda: [gradient(PROBLEM.p) for _ in range(2)][-1])


def _first() -> Table:
    problem = brusselator(SHAPES[1])
    ours = partial(retrodict_first, retrodict_gradient, problem, TOLERANCE, TOLERANCE)
    build = partial(diffrax_gradient, problem, "Tsit5", "reverse", STEPS)
    contenders = {
        Row("Retrodict", "solver loops cached"): ours,
        Row("diffrax", "Tsit5, reverse", target=1): partial(diffrax_first, build, *[TOLERANCE] * 2),
    }
    other = "Lotka-Volterra", _on_small_model, small_reference(PROBLEM)
    caption = (
        f"Tracing, compiling and running the loss and gradient at tol {TOLERANCE:.0e}, imports "
        f"excluded. Retrodict's cache has seen only Lotka-Volterra. Best of {ROUNDS} fresh "
        "processes."
    )
    rows = first_calls(contenders, reference(SHAPES[1]), other, ROUNDS)
    return Table("First gradient, 20,000 states", caption, rows)


def measure(shape: Shape) -> tuple[float, float, float]:
    """The first call's time, a warm call's, and the most memory that both allocate."""
    import retrodict.integrate.model.system

    _on_small_model()
    problem, times = brusselator(shape), []
    call = retrodict_gradient(problem, TOLERANCE, TOLERANCE)
    for _ in range(5):
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    retrodict.integrate.model.system.system.cache_clear()  # Its loops are then built again.
    tracemalloc.start()
    call = retrodict_gradient(problem, TOLERANCE, TOLERANCE)
    call(), call()
    return times[0], min(times), tracemalloc.get_traced_memory()[1]


def _growth() -> Listing:
    with tempfile.TemporaryDirectory() as folder:
        installed, results = Path(folder, "installed"), []
        with new_process({"RETRODICT_CACHE": str(installed)}) as process:
            process.submit(_on_small_model).result()
        for i, shape in enumerate(SHAPES):
            cache = shutil.copytree(installed, Path(folder, str(i)))
            with new_process({"RETRODICT_CACHE": str(cache)}) as process:
                results.append(process.submit(measure, shape).result())
    rows = [
        [f"{2 * a * b:,}", duration(first), duration(warm), f"{memory / 1e6:,.0f} MB"]
        for (a, b), (first, warm, memory) in zip(SHAPES, results, strict=True)
    ]
    for row, (small, large) in zip(rows[1:], pairwise(results), strict=True):
        for i, (before, after) in enumerate(zip(small, large, strict=True), 1):
            growth = after / before
            row[i] += f" ({growth:.1f}×, {verdict(growth <= MOST_GROWTH)})"
    caption = (
        f"The loss and gradient at tol {TOLERANCE:.0e}, each size in a new process that has solved "
        f"a small model. The memory is the peak allocated. Each may grow {MOST_GROWTH} times a row."
    )
    header = "States", "First result", "Warm", "Memory"
    return Listing("Growth with the grid", caption, header, rows, range(4))


def run() -> Iterator[Table | Listing]:
    yield _first()
    yield _growth()
