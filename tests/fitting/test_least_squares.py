"""The optimiser alone, against SciPy's linear solver and on problems with known minima."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import lsq_linear

import retrodict as rd
from retrodict.optimize.least_squares.levenberg_marquardt import least_squares
from retrodict.optimize.least_squares.linearisation import Linearisation

seeds = st.integers(0, 2**32 - 1)
seeded = settings(derandomize=True, deadline=None, database=None, max_examples=100)


def solve(evaluate, x, lower=-np.inf, upper=np.inf, data_norm=1.0):
    x = np.array(x, dtype=float)
    bounds = np.broadcast_to(lower, x.shape), np.broadcast_to(upper, x.shape)
    linear = np.zeros(len(x), dtype=bool)

    def at(x):
        r, J = evaluate(x)
        return Linearisation(r, J, r @ r, data_norm)

    return least_squares(at, x, at(x), bounds, linear, lambda *_: None)


def rosenbrock(x):
    return np.array([10 * (x[1] - x[0] ** 2), 1 - x[0]]), np.array([[-20 * x[0], 10], [-1, 0]])


@seeded
@given(seeds, st.integers(1, 7), st.sampled_from([0, 5]))
def test_bounded_linear_problems_match_scipy(seed, p, collinearity):
    rng = np.random.default_rng(seed)
    A = rng.normal(size=(12, p)) + collinearity * rng.normal(size=(12, 1))
    A *= 10 ** rng.uniform(-3, 3, p)
    b, width = 10 * rng.normal(size=12), 10 ** rng.uniform(-2, 2, p)
    lower, upper = -width * rng.integers(0, 2, p), np.where(rng.random(p) < 0.5, width, np.inf)

    def evaluate(x):
        assert np.all((lower <= x) & (x <= upper))
        return A @ x - b, A

    found = solve(evaluate, np.zeros(p), lower, upper, np.linalg.norm(b))
    known = lsq_linear(A, b, (lower, upper), method="bvls", tol=1e-14)
    assert found.status == "converged"
    assert found.at.cost == pytest.approx(2 * known.cost, rel=1e-9)
    assert np.array_equal((found.x == upper) * 1 - (found.x == lower), known.active_mask)


@seeded
@given(st.floats(-12, 12), st.floats(-12, 12), st.floats(-30, 30))
def test_units_do_not_matter(first, second, residual):
    units, scale = 10.0 ** np.array([first, second]), 10.0**residual

    def evaluate(x):
        r, J = rosenbrock(x / units)
        return scale * r, scale * J / units

    found = solve(evaluate, [-1.2, 1] * units, data_norm=scale)
    assert found.status == "converged"
    assert found.x / units == pytest.approx([1, 1], rel=1e-9)
    assert found.evaluations < 30


@seeded
@given(seeds)
def test_a_solvers_noise_costs_little_accuracy(seed):
    rng, t = np.random.default_rng(seed), np.linspace(0, 4, 15)
    y = 100 * np.exp(-t) + 3 * np.cos(5 * t)

    def noisy(level):
        def evaluate(x):
            curve = np.exp(-x[1] * t) * (1 + level * rng.normal(size=len(t)))
            return x[0] * curve - y, np.column_stack([curve, -x[0] * t * curve])

        return solve(evaluate, [50, 2], data_norm=np.linalg.norm(y))

    found = noisy(1e-8)
    assert found.status == "converged"
    assert found.x == pytest.approx(noisy(0).x, rel=1e-6)
    assert found.evaluations < 15


def test_a_wrong_jacobian_stalls():
    found = solve(lambda x: (x - 3, -np.eye(1)), [1.0])
    assert (found.status, found.steps) == ("stalled", 0)


def test_a_loose_solve_ends_the_search_sooner_at_no_visible_cost():
    t = np.linspace(0.2, 6, 20)
    data = {"t": t, "y": 4 * np.exp(-0.6 * t) + 0.5 * np.sin(7 * t)}

    def fit(rtol):
        def model(t, c=1.0, k=2.0):
            return rd.solve_ivp(lambda t, y: -k * y, (0, 6), [c], t_eval=t, rtol=rtol).y[0]

        return rd.fit(model, data)

    tight, loose = fit(1e-10), fit(1e-3)
    assert loose.success
    assert loose.nfev < tight.nfev
    assert abs(loose.params["k"] - tight.params["k"]) < 0.02 * tight.stderr["k"]
