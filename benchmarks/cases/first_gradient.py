"""The wait for a new small model's first gradient, in a fresh process."""

import shutil
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from ..gradients import configure_jax, diffrax_gradient, retrodict_gradient
from ..problem import Problem, reference, relative_error
from ..race import new_process
from ..report import Row, Table
from .lotka_volterra import PROBLEM

ROUNDS = 3
TOLERANCE = 1e-8


def pendulum(t, y, p):
    return [p[0] * y[1], -p[1] * np.sin(y[0]) - p[2] * y[1] + p[3]]


def retrodict_first(problem: Problem) -> tuple[float, tuple]:
    from retrodict import jit, solve_ivp, value_and_grad  # noqa: F401  (These import lazily.)

    start = time.perf_counter()
    result = retrodict_gradient(problem, TOLERANCE)()
    return time.perf_counter() - start, result


def diffrax_first(mode: str, problem: Problem) -> tuple[float, tuple]:
    configure_jax()
    import diffrax  # noqa: F401
    import jax

    jax.numpy.zeros(1).block_until_ready()  # Starts the back end, which is no part of compiling.
    start = time.perf_counter()
    result = diffrax_gradient(problem, "Tsit5", mode)(TOLERANCE)()
    return time.perf_counter() - start, tuple(map(np.asarray, result))


def measure(row: Row, first: Callable, problem: Problem, cache: Path) -> Row:
    """`row` with the time and error of `first(problem)`, run in a new process."""
    with new_process({"RETRODICT_CACHE": str(cache)}) as process:
        try:
            seconds, result = process.submit(first, problem).result()
        except ModuleNotFoundError as missing:
            return replace(row, setting=f"{missing.name} is not installed")
    return replace(row, seconds=seconds, error=relative_error(reference(problem), result))


def run() -> Iterator[Table]:
    print("Timing first gradients", file=sys.stderr)
    contenders = {
        Row("Retrodict", "solver loops cached"): retrodict_first,
        Row("diffrax", "Tsit5, forward", target=10): partial(diffrax_first, "forward"),
        Row("diffrax", "Tsit5, reverse", target=10): partial(diffrax_first, "reverse"),
    }
    with tempfile.TemporaryDirectory() as folder:
        installed = Path(folder, "installed")
        installed.mkdir()
        other_model = replace(PROBLEM, rates=pendulum)
        once = Row("Retrodict", "empty cache, once per install (a pendulum)")
        once = measure(once, retrodict_first, other_model, installed)
        rounds = []
        for i in range(ROUNDS):
            cache = shutil.copytree(installed, Path(folder, str(i)))
            rounds.append([measure(*contender, PROBLEM, cache) for contender in contenders.items()])
    rows = [min(runs, key=lambda row: row.seconds or 0) for runs in zip(*rounds, strict=True)]
    caption = (
        f"Tracing, compiling and running Lotka-Volterra's loss and gradient at tol {TOLERANCE:.0e}"
        f", imports excluded. Retrodict's cache has seen only a pendulum. Best of {ROUNDS} fresh "
        "processes."
    )
    yield Table("First gradient", caption, [*rows, once])
