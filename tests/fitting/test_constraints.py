"""`minimize` under constraints."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import LinearConstraint, NonlinearConstraint

import retrodict as rd


@pytest.mark.parametrize("method", ["SLSQP", "trust-constr"])
@pytest.mark.parametrize(("unit", "length"), [(1, 1), (1e-12, 1e-6), (1e9, 1e5)])
def test_hock_and_schittkowskis_problem_71_in_any_units(method, unit, length):
    def f(x):
        x = x / length
        return unit * (x[0] * x[3] * x[:3].sum() + x[2])

    constraints = [
        {"type": "ineq", "fun": lambda x, least: np.prod(x) - least, "args": (25 * length**4,)},
        NonlinearConstraint(lambda x: x @ x, 40 * length**2, 40 * length**2),
    ]
    x0 = length * np.array([1.0, 5, 5, 1])
    found = rd.minimize(f, x0, (), method, lower=length, upper=5 * length, constraints=constraints)
    assert found.success
    assert_allclose(found.x / length, [1, 4.74299963, 3.82114998, 1.37940829], 1e-5)
    assert_allclose(found.history[-1], found.fun)


def test_a_constraint_through_a_solve_on_a_dict():
    def miss(p):  # The ball lands at x = 10 after 1 s.
        sol = rd.solve_ivp(lambda t, y: [p["v"][0], y[2], -9.81], (0, 1), [0, 0, p["v"][1]])
        return sol.y[:2, -1] - [10, 0]

    found = rd.minimize(
        lambda p: (p["k"] - p["v"][0]) ** 2,
        {"v": np.zeros(2), "k": 0.0},
        constraints={"type": "eq", "fun": miss},
    )
    assert found.success
    assert found.maxcv < 1e-8
    assert_allclose([*found.x["v"], found.x["k"]], [10, 4.905, 10], 1e-6)


def test_a_linear_constraint_and_scipys_tolerance():
    for tol in (None, 1e-14):
        found = rd.minimize(
            lambda x: x @ x, [3.0, 0.0], constraints=LinearConstraint([[1, 2]], lb=5), tol=tol
        )
        assert found.success
        assert_allclose(found.x, [1, 2], 1e-6)


def test_a_start_at_the_constrained_maximum_is_left():
    circle = {"type": "eq", "fun": lambda x: x[0] ** 2 + x[1] ** 2 - 1}
    found = rd.minimize(lambda x: x[1], [0.0, 1.0], constraints=circle)
    assert found.success
    assert_allclose(found.x, [0, -1], atol=1e-5)


def test_contradictions_are_no_success_and_bad_input_is_named():
    apart = [{"type": "ineq", "fun": f} for f in (lambda x: x - 2, lambda x: 1 - x)]
    found = rd.minimize(lambda x: x**2, 0.5, constraints=apart)
    assert not found.success
    assert "contradict" in found.message
    with pytest.raises(rd.DataError, match="takes no constraints"):
        rd.minimize(lambda x: x**2, 0.5, method="BFGS", constraints=apart)
    with pytest.raises(rd.DataError, match="Constraint 0 must be"):
        rd.minimize(lambda x: x**2, 0.5, constraints={"type": "less", "fun": abs})
