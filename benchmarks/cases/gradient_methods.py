"""The two gradient methods side by side, and the blended Cauer fit of the paper that compares them.

The paper is Matei, Zhenirovskyy and Wong, arXiv 2605.05395.
"""

import json
import timeit
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path
from time import perf_counter
from typing import Any

import numpy as np

import retrodict as rd
from tests import hybrid_problems
from tests.as_dae import solve_as_dae

from ..report import Row, Table

REFERENCES = Path(hybrid_problems.__file__).parent / "data" / "hybrid.json"
TOLERANCES = {"rtol": 1e-10, "atol": 1e-12}
STEPS = (2e-3, 1e-3, 5e-4, None)
PAPER = {"solver": 1.69e-6, "trapezoidal": 4.00e-4}  # The losses at which its fits end.


def gradient_row(problem: str, name: str, setting: str, **options: Any) -> Row:
    if options.get("method") == "IDA" and not find_spec("sksundae"):
        return Row(name, "scikit-sundae is not installed")
    posed = hybrid_problems.PROBLEMS[problem]
    call, p = rd.jit(rd.value_and_grad(posed.loss(**TOLERANCES, **options))), posed.guess
    exact = np.array(json.loads(REFERENCES.read_text())[problem]["gradient"])
    error = np.linalg.norm(p * (call(p)[1] - exact)) / np.linalg.norm(p * exact)
    repeat = 2 if options.get("method") == "IDA" else 20
    return Row(name, setting, min(timeit.repeat(lambda: call(p), number=1, repeat=repeat)), error)


def gradient_table(title: str, problem: str, **options: Any) -> Table:
    rows = [gradient_row(problem, "Solver", "", **options)]
    for name, method in ("Trapezoidal", "auto"), ("Trapezoidal on IDA", "IDA"):
        for step in STEPS:
            setting = f"adjoint_step {step:g}" if step else "default mesh"
            chosen = {"method": method, "gradient": "trapezoidal", "adjoint_step": step}
            rows.append(gradient_row(problem, name, setting, **chosen, **options))
    caption = (
        f"Warm loss and gradient at the first guess, at rtol {TOLERANCES['rtol']:g}. The error is "
        "that of the gradient by log p, relative to its norm."
    )
    return Table(f"Gradient methods: {title}", caption, rows)


def fit_row(gradient: str) -> Row:
    cauer = hybrid_problems.PROBLEMS["cauer"]
    data = cauer.solve(cauer.true, blend=150, **TOLERANCES).x

    @rd.jit
    def loss(p: np.ndarray) -> float:
        return np.mean((cauer.solve(p, blend=150, gradient=gradient).x - data) ** 2)

    start = perf_counter()
    fit = rd.minimize(
        loss, cauer.guess, method="Adam", steps=500, learning_rate=0.01, progress=False
    )
    setting = (
        f"from {fit.history[0]:.6g}, last step "
        f"{fit.history[-1]:.1e}; result {'below' if fit.fun <= PAPER[gradient] else '**above**'} "
        f"the paper's {PAPER[gradient]:.2e}"
    )
    return Row(gradient.capitalize(), setting, perf_counter() - start, fit.fun)


def run() -> Iterator[Table]:
    yield gradient_table("Cauer filter", "cauer")
    yield gradient_table("rectifier", "rectifier")
    yield gradient_table("15 balls", "balls_15", solver=solve_as_dae)
    caption = (
        "500 Adam steps of 0.01 from the paper's guess, with model and data blended at β = 150. "
        "The error is the loss of the result, which is Adam's best point."
    )
    rows = [fit_row(gradient) for gradient in PAPER]
    yield Table("Gradient methods: blended Cauer fit", caption, rows)
