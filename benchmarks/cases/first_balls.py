"""The wait for the first gradient of 15 balls in a box, in a fresh process."""

from collections.abc import Iterator
from functools import partial

from ..first_call import diffrax_first, first_calls, retrodict_first
from ..hybrid import diffrax_gradient, retrodict_gradient
from ..report import Row, Table
from . import balls, cauer

ROUNDS = 2
TOLERANCE = 1e-8
STEP = 0.05


def run() -> Iterator[Table]:
    problem, other = balls.problem(), cauer.problem()
    ours = partial(retrodict_first, retrodict_gradient, problem, TOLERANCE)
    theirs = partial(diffrax_first, partial(diffrax_gradient, problem, "Heun", "forward"), STEP)
    contenders = {
        Row("Retrodict", f"solver loops cached, tol {TOLERANCE:.0e}"): ours,
        Row("diffrax", f"Heun, forward, step {STEP:.0e}", target=10): theirs,
    }
    ours_on_other = partial(retrodict_first, retrodict_gradient, other, TOLERANCE)
    other_model = ("the Cauer filter", ours_on_other, other.exact)
    caption = (
        "Tracing, compiling and running the loss and gradient of 15 balls, imports excluded. "
        f"Retrodict's cache has seen only the Cauer filter. Best of {ROUNDS} fresh processes."
    )
    rows = first_calls(contenders, problem.exact, other_model, ROUNDS)
    yield Table("First gradient with events", caption, rows)
