"""The work of the stiff method, Rodas5P, against SciPy's Radau IIA at equal accuracy.

Both have order 5 and exact Jacobians. Work is counted, not timed, as SciPy's loop runs in Python.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.integrate

import retrodict as rd

from ..report import Listing
from . import robertson

ACCURACIES = (1e-4, 1e-8)
TOLERANCES = [scale * 10.0**power for power in range(-2, -12, -1) for scale in (3, 1)]


@dataclass(frozen=True)
class StiffProblem:
    name: str
    rates: Callable
    y0: list[float]
    times: np.ndarray
    atol_ratio: float

    def jacobian(self, t: float, y: np.ndarray) -> np.ndarray:
        return np.imag(self.rates(t, y[:, None] + 1e-30j * np.eye(len(y)))) / 1e-30

    def solve(self, solver: Callable, method: str, tolerance: float) -> Any:
        options = {"jac": self.jacobian, "rtol": tolerance, "atol": self.atol_ratio * tolerance}
        return solver(self.rates, (0, self.times[-1]), self.y0, method, self.times, **options)


def kinetics(t, y):
    return robertson.rates(t, y, robertson.PROBLEM.p)


def van_der_pol(t, y):
    return [y[1], 1e6 * ((1 - y[0] ** 2) * y[1] - y[0])]


PROBLEMS = [
    StiffProblem("Robertson", kinetics, [1, 0, 0], robertson.PROBLEM.times, 1e-4),
    StiffProblem("Van der Pol, ε = 1e-6", van_der_pol, [2, 0], np.linspace(0.1, 2, 20), 1),
]
SOLVERS = {"Rodas5P": (rd.solve_ivp, "Rodas5P"), "Radau IIA": (scipy.integrate.solve_ivp, "Radau")}


def rows(problem: StiffProblem) -> Iterator[tuple[str, ...]]:
    exact = problem.solve(scipy.integrate.solve_ivp, "LSODA", 1e-13).y
    for name, solver in SOLVERS.items():
        wanted = list(ACCURACIES)
        for tolerance in TOLERANCES:
            solution = problem.solve(*solver, tolerance)
            error = np.abs(solution.y / exact - 1).max() if solution.success else np.inf
            while wanted and error <= wanted[0]:
                work = (str(solution[count]) for count in ("nfev", "njev", "nlu"))
                yield problem.name, f"{wanted.pop(0):.0e}", name, f"{tolerance:.0e}", *work
            if not wanted:
                break
        for accuracy in wanted:
            yield problem.name, f"{accuracy:.0e}", name, "not reached", "", "", ""


def run() -> Iterator[Listing]:
    caption = (
        "Work at the loosest tolerance that meets each relative error in every state at 20 times, "
        "against LSODA at 1e-13. Half of Radau's factorisations are complex, at four times the "
        "arithmetic."
    )
    header = (
        "Problem",
        "Error",
        "Method",
        "Tolerance",
        "Evaluations",
        "Jacobians",
        "Factorisations",
    )
    found = [row for problem in PROBLEMS for row in sorted(rows(problem), key=lambda row: row[1])]
    yield Listing("Choice of stiff method", caption, header, found, numeric=range(3, 7))
