"""Each method's coefficients meet its order conditions, and mean what `Tableau` says."""

import pickle
from dataclasses import replace

import numpy as np
import pytest
import scipy.integrate

from retrodict.integrate.methods import explicit
from retrodict.integrate.methods.butcher import Tableau, density, rooted_trees
from retrodict.integrate.methods.explicit import DOP853, EULER, RK4, RK23, RK45, TSIT5

METHODS = [value for value in vars(explicit).values() if isinstance(value, Tableau)]
each_method = pytest.mark.parametrize("method", METHODS, ids=lambda method: method.name)


def step(method, f, t, y, h):
    """The new state and the interpolant in θ, by the formulas in `Tableau`'s docstring."""
    slopes, states = [], []
    for c, row in zip(method.c, method.a, strict=True):
        states.append(y + h * sum(float(a) * k for a, k in zip(row, slopes, strict=True)))
        slopes.append(f(t + float(c) * h, states[-1]))
    terms = h * np.array(method.dense, dtype=float) @ np.array(slopes)

    def interpolant(theta):
        factors = np.cumprod([1 - theta if j % 2 else theta for j in range(len(terms))])
        return y + factors @ terms

    return states[method.last], interpolant


def nudged(rows, i, *columns):
    """`rows` with 1e-8 added to one entry of row i, and taken from a second if one is given."""
    row = list(rows[i])
    for column, change in zip(columns, (1e-8, -1e-8), strict=False):
        row[column] += change
    return (*rows[:i], tuple(row), *rows[i + 1 :])


def test_trees_are_counted_as_cayley_did():
    assert [len(rooted_trees(size)) for size in range(1, 10)] == [1, 1, 2, 4, 9, 20, 48, 115, 286]
    assert sorted(map(density, rooted_trees(4))) == [4, 8, 12, 24]


@each_method
def test_order_conditions_hold(method):
    method.check()


@each_method
@pytest.mark.parametrize("field", ["a", "errors", "dense"])
def test_any_wrong_coefficient_is_found(method, field):
    rows = getattr(method, field)
    for i, row in enumerate(rows):
        for j in range(len(row)):
            with pytest.raises(ValueError, match=method.name):
                replace(method, **{field: nudged(rows, i, j)}).check()


@pytest.mark.parametrize(
    ("method", "field", "row", "fault"),
    [
        (TSIT5, "a", 4, "the step has order 2"),
        (DOP853, "a", 14, "the interpolant has order"),
        (RK45, "errors", 0, "the error estimate has order 1"),
        (DOP853, "errors", 1, "the error estimate"),
        (TSIT5, "dense", 3, "the interpolant has order 1"),
        (RK4, "dense", 0, "does not end at the new state"),
    ],
)
def test_wrong_coefficients_with_the_right_sum_are_found(method, field, row, fault):
    with pytest.raises(ValueError, match=fault):
        replace(method, **{field: nudged(getattr(method, field), row, 0, 2)}).check()


@pytest.mark.parametrize(
    ("change", "fault"),
    [
        ({"order": 6}, "the step has order 5"),
        ({"order": 4}, "the step has order 5"),
        ({"error_order": 5}, "the error estimate has order 4"),
        ({"dense_order": 5}, "the interpolant has order 4"),
        ({"last": 4}, "at c = 1"),
        ({"a": RK45.a[1:]}, "7 rows"),
        ({"errors": RK23.errors}, "`errors` needs 7"),
        ({"dense": RK23.dense}, "`dense` needs 7"),
    ],
)
def test_a_wrong_statement_is_found(change, fault):
    with pytest.raises(ValueError, match=fault):
        replace(RK45, **change).check()


@pytest.mark.parametrize("method", [RK23, RK45, DOP853], ids=lambda method: method.name)
def test_step_and_interpolant_match_scipy(method):
    def f(t, y):
        return np.array([y[1], np.cos(3 * t) - np.sin(y[0])])

    t, y, h = 0.3, np.array([1.0, 0.5]), 0.4
    solver = getattr(scipy.integrate, method.name)(f, t, y, 1, first_step=h, rtol=1, atol=1)
    solver.step()
    new, interpolant = step(method, f, t, y, h)
    np.testing.assert_allclose(new, solver.y, rtol=1e-13)
    np.testing.assert_allclose(interpolant(0.3), solver.dense_output()(t + 0.3 * h), rtol=1e-13)


@each_method
def test_stability_interval_ends_where_growth_begins(method):
    rates = -method.stability * np.append(np.linspace(0.001, 0.999, 200), 1.001)
    growth, _ = step(method, lambda t, y: rates * y, 0.0, np.ones_like(rates), 1.0)
    assert np.all(abs(growth[:-1]) < 1)
    assert abs(growth[-1]) > 1


def test_known_stability_intervals():
    assert EULER.stability == pytest.approx(2)
    assert RK4.stability == pytest.approx(2.785293563)


def test_methods_are_equal_if_their_coefficients_are():
    """Kernels are kept by method, also in a worker that has been sent a copy."""
    assert len({RK4, pickle.loads(pickle.dumps(RK4)), replace(RK4, c=RK23.c)}) == 2
