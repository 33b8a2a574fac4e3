"""Many doses or knots: the derivatives are right, and no evaluation's work grows with the table."""

import numpy as np
import pytest
from scipy import interpolate
from support import both_modes, close, differences

import retrodict as rd
from retrodict.integrate.driver.solver import Solver
from retrodict.kernels.emit import Emitter
from retrodict.kernels.fusion import vector_loops
from retrodict.kernels.interpreter import Assembler
from retrodict.kernels.native import program


def left(amounts, times, k=0.01):
    doses = rd.Event.at(times, lambda t, y, amount: y + amount, amounts)
    end = len(times)
    return rd.solve_ivp(lambda t, y: -k * y, (0, end), [0], t_eval=[end], events=doses).y[0, 0]


def driven(knots, values, k=0.5, states=1, **options):
    def rate(t, y):
        return np.interp(t, knots, values) - k * y

    return rd.solve_ivp(rate, (0, 4), np.zeros(states), t_eval=[4], **options).y[0, 0]


def exactly_driven(knots, values, k=0.5):
    slopes, weights = np.diff(values) / np.diff(knots), np.exp(k * (knots - 4))
    return (values[-1] - values[0] * weights[0]) / k - slopes @ np.diff(weights) / k**2


def table(n):
    return np.linspace(0, 4, n), np.sin(np.arange(n) ** 2)


@both_modes
def test_derivatives_by_doses(mode):
    amounts, times = 2 + np.sin(np.arange(50)), np.arange(50) + 0.5
    by_amount, by_time = rd.grad(left, (0, 1), mode=mode)(amounts, times)
    close(by_amount, np.exp(0.01 * (times - 50)))
    close(by_time, 0.01 * amounts * np.exp(0.01 * (times - 50)))


@both_modes
@pytest.mark.parametrize("options", [{}, {"method": "Radau"}, {"states": 2000}])
def test_derivatives_by_a_table(options, mode):
    """Some of the values have no derivatives, and the knots at the ends have none."""
    knots, values = table(40)

    def parts(p):
        return np.concatenate([[0], p[:38], [4]]), np.concatenate([p[38:-1], values[30:]]), p[-1]

    p = np.concatenate([knots[1:-1], values[:30], [0.5]])
    found = rd.grad(lambda p: driven(*parts(p), **options), mode=mode)(p)
    close(found, rd.grad(lambda p: exactly_driven(*parts(p)))(p), 1e-6, 1e-8)


def constrained(values):
    knots, _ = table(len(values))

    def g(t, x, z):
        return np.interp(t, knots, 2 + values) * np.sinh(z - np.interp(t, knots, values))

    return rd.solve_dae(lambda t, x, z: z - 0.5 * x, g, (0, 4), [0], [0], t_eval=[4]).x[0, 0]


def together(values):
    knots, _ = table(len(values))

    def rate(t, y, p):
        return np.interp(t, knots, values) - p[0] * y

    return rd.solve_ensemble(rate, (0, 4), [0], [[0.5]] * 20, t_eval=[4]).y.mean()


@both_modes
@pytest.mark.parametrize("solve", [constrained, together])
def test_tables_in_constraints_and_ensembles(solve, mode):
    knots, values = table(40)
    close(rd.grad(solve, mode=mode)(values), rd.grad(exactly_driven, 1)(knots, values), 1e-6, 1e-9)


@pytest.fixture
def work(monkeypatch):
    """Runs a function, and gives the most that one of its solvers' kernels does in one call."""
    sizes, building = [0], []

    def counting(owner, name, size):
        usual = getattr(owner, name)

        def counted(*arguments):
            sizes[-1] += size(*arguments) if building else 0
            return usual(*arguments)

        monkeypatch.setattr(owner, name, counted)

    def instruction(_, kind, kernel, size, start, *operands):
        return size if kind in (program.TAKE, program.SEARCH) else max(size, np.size(operands[0]))

    counting(Assembler, "add", instruction)
    counting(Emitter, "store", lambda *_: 1)
    counting(vector_loops, "_compiled", lambda loop, *_: len(loop.target.positions))
    build, checkpoint = Solver._build, Solver.checkpoint

    def watched(solver, kind, index):
        sizes.append(sum(map(len, checkpoint(solver))))
        building.append(None)
        kernel = build(solver, kind, index)
        building.pop()
        return kernel

    monkeypatch.setattr(Solver, "_build", watched)
    return lambda f: (f(), max(sizes))[1]


N = 3001
GRADIENTS = {
    "amounts": lambda: rd.grad(left)(np.ones(N), np.arange(N) + 0.5),
    "times": lambda: rd.grad(left, 1)(np.ones(N), np.arange(N) + 0.5),
    "a lag": lambda: rd.grad(lambda lag: left(np.ones(N), np.arange(N) + lag))(0.5),
    "a rate": lambda: rd.grad(driven, 2)(*table(N), 0.5),
    "a gain": lambda: rd.grad(lambda gain: driven(table(N)[0], gain * table(N)[1]))(1.0),
    "knots and values": lambda: rd.grad(driven, (0, 1))(*table(N)),
    "values in a constraint": lambda: rd.grad(constrained)(table(N)[1]),
    "values in an ensemble": lambda: rd.grad(together)(table(N)[1]),
}


@pytest.mark.parametrize("name", GRADIENTS)
def test_no_kernel_goes_through_the_table(work, name):
    assert 0 < work(GRADIENTS[name]) < N / 3


SPLINES = {
    "not-a-knot": lambda x, y: interpolate.CubicSpline(x, y),
    "mixed": lambda x, y: interpolate.CubicSpline(x, y, bc_type=("not-a-knot", (1, y[3]))),
    "natural": lambda x, y: interpolate.CubicSpline(x, y, bc_type="natural"),
    "periodic": lambda x, y: interpolate.CubicSpline(x, np.append(y[:-1], y[0]), 0, "periodic"),
    "quadratic": lambda x, y: interpolate.make_interp_spline(x, y, 2),
    "clamped": lambda x, y: interpolate.make_interp_spline(x, y, bc_type="clamped"),
    "periodic quartic": lambda x, y: interpolate.make_interp_spline(
        x, np.append(y[:-1], y[0]), 4, bc_type="periodic"
    ),
    "FITPACK": lambda x, y: interpolate.InterpolatedUnivariateSpline(x, y),
    "rows": lambda x, y: interpolate.CubicSpline(x, np.array([y, y**2]), 1),
}


@pytest.mark.parametrize("name", SPLINES)
def test_splines_through_many_values(name):
    """A dense matrix for these would take 29 GB."""
    knots, values = table(60_000)
    knots, at = knots + 2e-5 * values, np.array([1e-4, 1.234, 3.9999])
    weights = np.cos(np.arange(len(values)))

    def read(y):
        return (SPLINES[name](knots, y)(at) @ [1, 2, 3]).sum()

    value, gradient = rd.value_and_grad(read)(values)
    close(value, read(values), 1e-9)
    close(gradient @ weights, differences(lambda s: read(values + s * weights), 0.0, 1e-3), 1e-7)
