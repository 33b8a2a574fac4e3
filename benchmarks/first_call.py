"""The wait for a model's first loss and gradient, each time in a fresh process."""

import shutil
import sys
import tempfile
import time
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np

from .gradients import configure_jax
from .problem import relative_error
from .race import Call, new_process
from .report import Row

First = Callable[[], tuple[float, tuple]]  # Gives the seconds, and the loss and gradient.


def retrodict_first(build: Callable[..., Call], *arguments: object) -> tuple[float, tuple]:
    from retrodict import jit, solve_ivp, value_and_grad  # noqa: F401  (These import lazily.)

    start = time.perf_counter()
    result = build(*arguments)()
    return time.perf_counter() - start, result


def diffrax_first(build: Callable, *setting: float) -> tuple[float, tuple]:
    configure_jax()
    import diffrax  # noqa: F401
    import jax

    jax.numpy.zeros(1).block_until_ready()  # Starts the back end, which is no part of compiling.
    start = time.perf_counter()
    result = build()(*setting)()
    return time.perf_counter() - start, tuple(map(np.asarray, result))


def measure(row: Row, first: First, exact: np.ndarray, cache: Path) -> Row:
    """`row` with the time and error of `first()`, run in a new process."""
    with new_process({"RETRODICT_CACHE": str(cache)}) as process:
        try:
            seconds, result = process.submit(first).result()
        except ModuleNotFoundError as missing:
            return replace(row, setting=f"{missing.name} is not installed")
    return replace(row, seconds=seconds, error=relative_error(exact, result))


def first_calls(
    contenders: Mapping[Row, First],
    exact: np.ndarray,
    other_model: tuple[str, First, np.ndarray],
    rounds: int,
) -> list[Row]:
    """Each contender's best time, with a cache that only `other_model` has filled; then that one's.

    `other_model` is a name, its first call and its exact result.
    """
    print("Timing first gradients", file=sys.stderr)
    name, *other = other_model
    with tempfile.TemporaryDirectory() as folder:
        installed = Path(folder, "installed")
        installed.mkdir()
        once = Row("Retrodict", f"empty cache, once per install ({name})")
        once = measure(once, *other, installed)
        results = []
        for i in range(rounds):
            cache = shutil.copytree(installed, Path(folder, str(i)))
            results.append([measure(*contender, exact, cache) for contender in contenders.items()])
    best = [min(runs, key=lambda row: row.seconds or 0) for runs in zip(*results, strict=True)]
    return [*best, once]
