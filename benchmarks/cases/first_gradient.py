"""The wait for a new small model's first gradient, in a fresh process."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from ..first_call import diffrax_first, first_calls, retrodict_first
from ..gradients import diffrax_gradient, retrodict_gradient
from ..problem import reference
from ..report import Row, Table
from .lotka_volterra import PROBLEM

ROUNDS = 3
TOLERANCE = 1e-8


def pendulum(t, y, p):
    return [p[0] * y[1], -p[1] * np.sin(y[0]) - p[2] * y[1] + p[3]]


def run() -> Iterator[Table]:
    other = replace(PROBLEM, rates=pendulum)
    ours, ours_on_other = (
        partial(retrodict_first, retrodict_gradient, problem, TOLERANCE, TOLERANCE)
        for problem in (PROBLEM, other)
    )
    contenders = {Row("Retrodict", "solver loops cached"): ours}
    for mode in ("forward", "reverse"):
        build = partial(diffrax_gradient, PROBLEM, "Tsit5", mode)
        row = Row("diffrax", f"Tsit5, {mode}", target=10)
        contenders[row] = partial(diffrax_first, build, TOLERANCE, TOLERANCE)
    other_model = ("a pendulum", ours_on_other, reference(other))
    caption = (
        f"Tracing, compiling and running Lotka-Volterra's loss and gradient at tol {TOLERANCE:.0e}"
        f", imports excluded. Retrodict's cache has seen only a pendulum. Best of {ROUNDS} fresh "
        "processes."
    )
    rows = first_calls(contenders, reference(PROBLEM), other_model, ROUNDS)
    yield Table("First gradient", caption, rows)
